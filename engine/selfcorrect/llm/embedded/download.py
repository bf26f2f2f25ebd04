"""From a repository to GGUF files: downloaded if it has them, converted if not.

One repository on Hugging Face, and whatever the user's own cache holds of it.
"""

import errno
import json
import logging
import os
import re
import shutil
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

import huggingface_hub
from huggingface_hub import constants, errors
from tqdm import tqdm  # type: ignore[import-untyped]

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit, Notice, Progress
from selfcorrect.llm.embedded.cache import ModelUnavailable, models_folder
from selfcorrect.llm.embedded.gguf_conversion import LlamaConverter, UnsupportedModel
from selfcorrect.llm.model_spec import HubModel


class HubRepository:
    def __init__(self, name: str, downloads: Path, offline: bool, emit: Emit) -> None:
        self.name, self._downloads, self._emit = name, downloads, emit
        constants.HF_HUB_DISABLE_TELEMETRY = True
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # for its native helper
        cached = list_hub_cache(name)
        sizes = {file: path.stat().st_size for file, path in cached.items()}
        self.sizes = sizes if offline else self._list()
        """Of every file that can be had."""
        self._cached = {file: path for file, path in cached.items() if sizes[file] == self.sizes.get(file)}

    def download_size(self, files: list[str]) -> int:
        return sum(self.sizes[file] for file in files if file not in self._cached)

    def is_in_hub_cache(self, file: str) -> bool:
        """It was here before us, so it is only to be read."""
        return file in self._cached

    def download(self, file: str) -> Path:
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
            return ModelUnavailable(f"Hugging Face refuses {self.name} (HTTP {status}). {advice}")
        reason = f"HTTP {status}" if status else type(error).__name__  # its text may hold a signed address
        return EnvironmentFailure(
            f"Cannot download {self.name} from Hugging Face ({reason}). "
            "Check the connection and try again, or start Ollama, or give --model a .gguf file."
        )


def list_hub_cache(name: str) -> dict[str, Path]:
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


# About four bits a weight is where size and quality meet; then upward, since code suffers below that.
_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "IQ4_XS", "Q5_K_M", "Q5_K_S", "Q5_0", "Q6_K", "Q8_0", "F16", "BF16")
_SPLIT = re.compile(r"(?:-\d{5}-of-(\d{5}))?\.gguf$")
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_DESCRIPTION = ("config.json", "tokenizer.json", "tokenizer_config.json")
_TEMPLATE = "chat_template.jinja"


def download_model(model: HubModel, downloads: Path, result: Path, offline: bool, emit: Emit) -> None:
    repo = HubRepository(model.repo, downloads, offline, emit)
    weights = _complete(sorted(filter(_WEIGHTS.fullmatch, repo.sizes)))
    if files := choose_gguf(repo.sizes, model.quantisation):
        _announce(repo, files, 0, emit)
        for file in files:
            _keep(repo.download(file), result / PurePosixPath(file).name, borrowed=repo.is_in_hub_cache(file))
    elif weights and set(_DESCRIPTION) <= set(repo.sizes):
        _convert(model, repo, weights, result, emit)
    elif offline:
        raise ModelUnavailable(f"{model} is not on this machine yet. Run once without --offline to download it.")
    elif model.quantisation and (usual := choose_gguf(repo.sizes, None)):
        raise UsageError(f"{model.repo} has no {model.quantisation} file. Leave that off to get {usual[0]}.")
    else:
        raise UsageError(f"{model.repo} has no GGUF file and no safetensors model. Name a GGUF repository.")


def choose_gguf(files: Iterable[str], quantisation: str | None) -> list[str]:
    """One model's file, or all its parts in order."""
    parts = defaultdict(list)
    for file in sorted(files):
        if (split := _SPLIT.search(file)) and not re.search("mmproj|imatrix", PurePosixPath(file).name):
            parts[file[: split.start()], split[1]].append(file)
    models = sorted(filter(_complete, parts.values()), key=lambda names: (len(names), len(names[0])))
    for wanted in [quantisation] if quantisation else _PREFERRED:
        for names in models:
            if re.search(rf"(?<![A-Z0-9]){re.escape(wanted)}(?!\w)", names[0].upper()):
                return names
    return models[0] if models and not quantisation else []


def _complete(parts: list[str]) -> list[str]:
    total = re.search(r"-of-(\d+)\.\w+$", parts[0]) if parts else None
    return [] if total and int(total[1]) != len(parts) else parts


def _convert(model: HubModel, repo: HubRepository, weights: list[str], result: Path, emit: Emit) -> None:
    size = sum(repo.sizes[file] for file in weights)
    small = size < 1.5e9  # such a model has too little to spare for four bits
    quantisation = model.quantisation or ("Q8_0" if small else "Q4_0")
    try:
        config, tokenizer, options = (json.loads(repo.download(file).read_bytes()) for file in _DESCRIPTION)
        if _TEMPLATE in repo.sizes:
            options["chat_template"] = repo.download(_TEMPLATE).read_text("utf-8")
        llama = LlamaConverter(model.repo, config, tokenizer, options, quantisation)  # refuses before the long download
        _announce(repo, weights, llama.estimate_size(size), emit)
        target = result / f"{model.repo.partition('/')[2]}-{quantisation}.gguf"
        llama.write([repo.download(file) for file in weights], target, emit)
        _keep(target, target, borrowed=False)
    except UnsupportedModel as reason:
        raise UsageError(f"Cannot convert {model.repo}: {reason}. Name a GGUF repository of it instead.") from None
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UsageError(f"Cannot convert {model.repo}: its files are malformed. Name a GGUF repository.") from None


def _announce(repo: HubRepository, files: list[str], converted: int, emit: Emit) -> None:
    download, folder = repo.download_size(files), models_folder()
    needed, free = download + converted, shutil.disk_usage(folder).free
    if needed > free:
        raise OSError(errno.ENOSPC, f"it needs {_size(needed)}, and {_size(free)} is free")
    action = f"Downloading {repo.name} ({_size(download)})" if download else f"Taking {repo.name} from the hub's cache"
    conversion = f" and converting it to about {_size(converted)}" if converted else ""
    emit(Notice(f"{action}{conversion}, once, into {folder}"))


def _keep(source: Path, target: Path, *, borrowed: bool) -> None:
    with source.open("rb" if borrowed else "r+b") as stream:
        if stream.read(4) != b"GGUF":
            raise UsageError(f"{target.name} on Hugging Face is not a GGUF file. Name another model.")
        if not borrowed:
            os.fsync(stream.fileno())  # or a power cut could leave half a model under its final name
    if not borrowed:
        source.replace(target)
        return
    try:
        target.hardlink_to(source.resolve())
    except OSError:  # another file system
        shutil.copyfile(source, target)


def _size(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
