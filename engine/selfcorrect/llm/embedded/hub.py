"""Lists and downloads the files of a Hugging Face repository, reusing those in the user's Hugging Face cache."""

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from tqdm import tqdm  # type: ignore[import-untyped]

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, Progress
from selfcorrect.llm.errors import ModelUnavailable


class HubRepository:
    """A model repository on Hugging Face. Offline, it has only the files in the user's Hugging Face cache."""

    def __init__(self, name: str, downloads: Path, *, offline: bool, emit: Emit) -> None:
        self.name = name
        self._downloads = downloads
        self._emit = emit
        cached = list_hub_cache(name)
        sizes = {file: path.stat().st_size for file, path in cached.items()}
        self.sizes = sizes if offline else self._list_file_sizes()
        """The size in bytes of each available file, by name."""
        self._cached = {file: path for file, path in cached.items() if sizes[file] == self.sizes.get(file)}

    def download_size(self, files: list[str]) -> int:
        """Return the total size in bytes of those files that are not cached."""
        return sum(self.sizes[file] for file in files if file not in self._cached)

    def is_in_hub_cache(self, file: str) -> bool:
        """Return whether the file is in the user's Hugging Face cache, where it must not be moved or changed."""
        return file in self._cached

    def download(self, file: str) -> Path:
        """Return the file's local path, downloading it with progress events unless it is cached."""
        if file in self._cached:
            return self._cached[file]
        bar_class = _progress_bar_class(
            lambda done: self._emit(Progress(f"Downloading {file}", done, self.sizes[file]))
        )
        with self._translate_errors():
            return Path(
                huggingface_hub.hf_hub_download(self.name, file, local_dir=self._downloads, tqdm_class=bar_class)
            )

    def _list_file_sizes(self) -> dict[str, int]:
        with self._translate_errors():
            entries = huggingface_hub.HfApi().list_repo_tree(self.name, recursive=True)
            return {entry.path: entry.size for entry in entries if isinstance(entry, huggingface_hub.RepoFile)}

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn huggingface_hub's errors into ours."""
        try:
            yield
        except Exception as error:  # huggingface_hub, its HTTP library and its native extension share no base class
            raise self._translate(error) from None

    def _translate(self, error: Exception) -> Exception:
        if "No space left" in str(error):
            return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if isinstance(error, OSError) and error.errno in (errno.EDQUOT, errno.EACCES, errno.EROFS):
            return error
        responses = (getattr(candidate, "response", None) for candidate in (error, error.__cause__))
        status = next((response.status_code for response in responses if response is not None), None)
        if status in (401, 403, 404, 451):
            advice = "Check the name; a gated or private model also needs HF_TOKEN."
            return ModelUnavailable(f"Hugging Face refuses {self.name} (HTTP {status}). {advice}")
        reason = f"HTTP {status}" if status else type(error).__name__  # the message may hold a signed URL
        return EnvironmentFailure(
            f"Cannot download {self.name} from Hugging Face ({reason}). "
            "Check the connection and try again, or start Ollama, or give --model a .gguf file."
        )


def list_hub_cache(name: str) -> dict[str, Path]:
    """Return the path of each file of the repository that is in the user's Hugging Face cache, by file name."""
    with suppress(errors.CacheNotFound, OSError):
        for repo in huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE).repos:
            if (repo.repo_type, repo.repo_id) == ("model", name) and (main := repo.refs.get("main")):
                return {
                    file.file_path.relative_to(main.snapshot_path).as_posix(): file.file_path for file in main.files
                }
    return {}


def _progress_bar_class(report: Callable[[int], None]) -> Any:
    """Return a tqdm class that draws nothing and calls `report`. huggingface_hub reports progress in no other way."""

    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

        def update(self, n: int = 1) -> None:
            self.n += n
            report(self.n)

        def update_transfer(self, *_: object, **__: object) -> None:
            """Do nothing. Without this method, huggingface_hub creates a second bar for compressed bytes."""

        set_transfer_postfix_str = update_transfer

    return Bar
