"""The cache folder of downloaded models. A model's folder appears there only once it is complete."""

import errno
import logging
import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import platformdirs

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, Step
from selfcorrect.llm.child_process import ChildProcess
from selfcorrect.llm.model_spec import HubModel
from selfcorrect_sandboxes.cancellation import holding


class NoSpaceForModel(EnvironmentFailure):
    """The disk is too full for a model."""


def models_folder() -> Path:
    """Return the folder that holds the downloaded models."""
    return platformdirs.user_cache_path("selfcorrect", appauthor=False) / "models"


def find_cached_file(model: HubModel) -> Path | None:
    """Return the model's GGUF file (the first part of a split model), or None if it is not downloaded."""
    try:
        return min(_model_folder(model).glob("*.gguf"), default=None)
    except OSError:
        return None


def ensure_downloaded(model: HubModel, offline: bool, emit: Emit) -> Path:
    """Return the model's GGUF file, downloading it first if necessary. Concurrent runs share one download.

    Raises:
        ModelUnavailable: Hugging Face refuses the model, or `offline` forbids the download.
        EnvironmentFailure: The download failed, or the model cannot be stored.
    """
    if path := find_cached_file(model):
        return path
    from filelock import FileLock, Timeout

    folder = _model_folder(model)
    lock = FileLock(f"{folder}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
            lock.release()
        except Timeout:
            emit(Step(f"Waiting for another run to download {model.repo}"))
        with holding(lock):
            return find_cached_file(model) or _download_into(model, folder, offline, emit)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise (NoSpaceForModel if is_full else EnvironmentFailure)(
            f"Cannot store {model.repo} in {folder.parent}: {error.strerror or error}. "
            f"{'Free some space' if is_full else 'Make that folder writable'}, or set XDG_CACHE_HOME to another place."
        ) from None


def is_any_in_hub_cache(models: Sequence[HubModel]) -> bool:
    """Return whether the user's Hugging Face cache has the weights of one of the models."""
    with closing(_start_hub_process()) as process:
        return process.call(_has_cached_weights, models)


def _download_into(model: HubModel, folder: Path, offline: bool, emit: Emit) -> Path:
    partial_folder = Path(f"{folder}.partial")
    result_folder = partial_folder / "result"
    shutil.rmtree(partial_folder, ignore_errors=True)  # left by a run that was killed
    try:
        result_folder.mkdir(parents=True)
        with closing(_start_hub_process()) as process:
            for event in process.stream(_download, model, partial_folder / "downloads", result_folder, offline):
                emit(event)
        result_folder.rename(folder)
    finally:
        shutil.rmtree(partial_folder, ignore_errors=True)
    return min(folder.glob("*.gguf"))


def _start_hub_process() -> ChildProcess:
    """Start the process for the two functions below. Killing it is also the only way to stop a download at once."""
    return ChildProcess("Hugging Face", {"HF_HUB_DISABLE_TELEMETRY": "1"}, logging.disable)


def _download(emit: Emit, model: HubModel, downloads: Path, target: Path, offline: bool) -> None:
    from selfcorrect.llm.embedded.download import download_model

    folder = target.parents[1]
    download_model(model, downloads=downloads, target=target, models_folder=folder, offline=offline, emit=emit)


def _has_cached_weights(models: Sequence[HubModel]) -> bool:
    from selfcorrect.llm.embedded.hub import list_hub_cache

    return any(name.endswith((".gguf", ".safetensors")) for model in models for name in list_hub_cache(model.repo))


def _model_folder(model: HubModel) -> Path:
    return models_folder() / "--".join(filter(None, [*model.repo.split("/"), model.quantisation]))
