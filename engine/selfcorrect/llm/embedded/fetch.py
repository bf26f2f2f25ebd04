"""From a repository to GGUF files: downloaded if it has them, converted if not."""

import errno
import json
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Notice
from selfcorrect.llm.choice import Hub
from selfcorrect.llm.embedded.convert import Llama
from selfcorrect.llm.embedded.hub import Repository
from selfcorrect.llm.embedded.store import Unavailable, models_folder
from selfcorrect.llm.embedded.vocabulary import Unsupported

# About four bits a weight is where size and quality meet; then upward, since code suffers below that.
_PREFERRED = ("Q4_K_M", "Q4_K_S", "Q4_0", "IQ4_XS", "Q5_K_M", "Q5_K_S", "Q5_0", "Q6_K", "Q8_0", "F16", "BF16")
_SPLIT = re.compile(r"(?:-\d{5}-of-(\d{5}))?\.gguf$")
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_DESCRIPTION = ("config.json", "tokenizer.json", "tokenizer_config.json")
_TEMPLATE = "chat_template.jinja"


def fetch(model: Hub, downloads: Path, result: Path, offline: bool, emit: Emit) -> None:
    repo = Repository(model.repo, downloads, offline, emit)
    weights = _complete(sorted(filter(_WEIGHTS.fullmatch, repo.sizes)))
    if files := choose_gguf(repo.sizes, model.quantisation):
        _announce(repo, files, 0, emit)
        for file in files:
            _keep(repo.get(file), result / PurePosixPath(file).name, borrowed=repo.is_users(file))
    elif weights and set(_DESCRIPTION) <= set(repo.sizes):
        _convert(model, repo, weights, result, emit)
    elif offline:
        raise Unavailable(f"{model} is not on this machine yet. Run once without --offline to download it.")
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


def _convert(model: Hub, repo: Repository, weights: list[str], result: Path, emit: Emit) -> None:
    size = sum(repo.sizes[file] for file in weights)
    small = size < 1.5e9  # such a model has too little to spare for four bits
    quantisation = model.quantisation or ("Q8_0" if small else "Q4_0")
    try:
        config, tokenizer, options = (json.loads(repo.get(file).read_bytes()) for file in _DESCRIPTION)
        if _TEMPLATE in repo.sizes:
            options["chat_template"] = repo.get(_TEMPLATE).read_text("utf-8")
        llama = Llama(model.repo, config, tokenizer, options, quantisation)  # refuses before the long download
        _announce(repo, weights, llama.size_from(size), emit)
        target = result / f"{model.repo.partition('/')[2]}-{quantisation}.gguf"
        llama.write([repo.get(file) for file in weights], target, emit)
        _keep(target, target, borrowed=False)
    except Unsupported as reason:
        raise UsageError(f"Cannot convert {model.repo}: {reason}. Name a GGUF repository of it instead.") from None
    except (KeyError, TypeError, ValueError, AttributeError):
        raise UsageError(f"Cannot convert {model.repo}: its files are malformed. Name a GGUF repository.") from None


def _announce(repo: Repository, files: list[str], converted: int, emit: Emit) -> None:
    download, folder = repo.to_download(files), models_folder()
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
