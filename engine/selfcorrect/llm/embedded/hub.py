"""One repository on Hugging Face, and whatever the user's own cache holds of it."""

import errno
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from tqdm import tqdm  # type: ignore[import-untyped]

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, Progress
from selfcorrect.llm.embedded.store import Unavailable


class Repository:
    def __init__(self, name: str, downloads: Path, offline: bool, emit: Emit) -> None:
        self.name, self._downloads, self._emit = name, downloads, emit
        constants.HF_HUB_DISABLE_TELEMETRY = True
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # for its native helper
        cached = cached_files(name)
        sizes = {file: path.stat().st_size for file, path in cached.items()}
        self.sizes = sizes if offline else self._list()
        """Of every file that can be had."""
        self._cached = {file: path for file, path in cached.items() if sizes[file] == self.sizes.get(file)}

    def to_download(self, files: list[str]) -> int:
        return sum(self.sizes[file] for file in files if file not in self._cached)

    def is_users(self, file: str) -> bool:
        """It was here before us, so it is only to be read."""
        return file in self._cached

    def get(self, file: str) -> Path:
        if file in self._cached:
            return self._cached[file]
        bar = _bar(lambda done: self._emit(Progress(f"Downloading {file}", done, self.sizes[file])))
        with self._asking():
            return Path(huggingface_hub.hf_hub_download(self.name, file, local_dir=self._downloads, tqdm_class=bar))

    def _list(self) -> dict[str, int]:
        with self._asking():
            entries = huggingface_hub.HfApi().list_repo_tree(self.name, recursive=True)
            return {entry.path: entry.size for entry in entries if isinstance(entry, huggingface_hub.RepoFile)}

    @contextmanager
    def _asking(self) -> Iterator[None]:
        log = logging.getLogger("huggingface_hub")
        level = log.level
        log.setLevel(logging.CRITICAL)
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:  # of its HTTP library, of its native helper, and its own
            raise self._explain(error) from None
        finally:
            log.setLevel(level)

    def _explain(self, error: Exception) -> Exception:
        if "No space left" in str(error):
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if isinstance(error, OSError) and error.errno in (errno.EDQUOT, errno.EACCES, errno.EROFS):
            return error
        responses = (getattr(each, "response", None) for each in (error, error.__cause__))
        status = next((response.status_code for response in responses if response is not None), None)
        if status in (401, 403, 404, 451):
            advice = "Check the name; a gated or private model also needs HF_TOKEN."
            return Unavailable(f"Hugging Face refuses {self.name} (HTTP {status}). {advice}")
        reason = f"HTTP {status}" if status else type(error).__name__  # its text may hold a signed address
        return EnvironmentFailure(
            f"Cannot download {self.name} from Hugging Face ({reason}). "
            "Check the connection and try again, or start Ollama, or give --model a .gguf file."
        )


def cached_files(name: str) -> dict[str, Path]:
    with suppress(errors.CacheNotFound, OSError):
        for repo in huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE).repos:
            if (repo.repo_type, repo.repo_id) == ("model", name) and (main := repo.refs.get("main")):
                return {
                    file.file_path.relative_to(main.snapshot_path).as_posix(): file.file_path for file in main.files
                }
    return {}


def _bar(report: Callable[[int], None]) -> Any:
    """The hub's client reports progress only to a tqdm class. This one draws nothing."""

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

        def update(self, n: int = 1) -> None:
            self.n += n
            report(self.n)

        def update_transfer(self, *_: object, **__: object) -> None:
            """Having this, we are not asked for a second bar that counts compressed bytes."""

        set_transfer_postfix_str = update_transfer

    return Bar
