"""The model for someone who named none and runs no server.

The folder of downloaded models. A model's folder appears there whole or not at all.
"""

import errno
import shutil
from pathlib import Path

import platformdirs

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit, Notice, Step
from selfcorrect.llm.hardware import total_memory
from selfcorrect.llm.model_spec import AutoModel, HubModel


class ModelUnavailable(UsageError):
    """The hub will not give us this model, or we may not ask."""


def models_folder() -> Path:
    return platformdirs.user_cache_path("selfcorrect", appauthor=False) / "models"


def find_cached_file(model: HubModel) -> Path | None:
    """The file to load: of a split model, the first."""
    try:
        return min(_folder(model).glob("*.gguf"), default=None)
    except OSError:
        return None


def ensure_downloaded(model: HubModel, offline: bool, emit: Emit) -> Path:
    if path := find_cached_file(model):
        return path
    from filelock import FileLock, Timeout

    folder = _folder(model)
    lock = FileLock(f"{folder}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            emit(Step(f"Waiting for another run to download {model.repo}"))
            lock.acquire()
        return find_cached_file(model) or _install(model, folder, offline, emit)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise EnvironmentFailure(
            f"Cannot store {model.repo} in {folder.parent}: {error.strerror or error}. "
            f"{'Free some space' if full else 'Make that folder writable'}, or set XDG_CACHE_HOME to another place."
        ) from None
    finally:
        lock.release()


def _install(model: HubModel, folder: Path, offline: bool, emit: Emit) -> Path:
    from selfcorrect.llm.embedded.download import download_model  # loads the hub's client, which most runs never need

    work = Path(f"{folder}.partial")
    result = work / "result"
    shutil.rmtree(work, ignore_errors=True)  # left by a run that was killed
    try:
        result.mkdir(parents=True)
        download_model(model, work / "downloads", result, offline, emit)
        result.rename(folder)
    finally:
        shutil.rmtree(work, ignore_errors=True)
    return min(folder.glob("*.gguf"))


def _folder(model: HubModel) -> Path:
    return models_folder() / "--".join(filter(None, [*model.repo.split("/"), model.quantisation]))


# Best first, each with the memory that it asks for. The 3B is left out: its licence forbids commercial use.
DEFAULT_MODELS = (
    (HubModel("Qwen/Qwen2.5-Coder-7B-Instruct-GGUF"), 15 * 10**9),
    (HubModel("Qwen/Qwen2.5-Coder-1.5B-Instruct-GGUF"), 3 * 10**9),
    (HubModel("Qwen/Qwen2.5-Coder-0.5B-Instruct-GGUF"), 0),
)
FALLBACK_MODEL = HubModel("HuggingFaceTB/SmolLM2-1.7B-Instruct")


def candidate_models(choice: AutoModel | HubModel) -> list[HubModel]:
    """The best first."""
    return (
        [choice]
        if isinstance(choice, HubModel)
        else [*(model for model, needs in DEFAULT_MODELS if needs <= total_memory()), FALLBACK_MODEL]
    )


def find_cached_model(choice: AutoModel | HubModel) -> HubModel | None:
    """The model that it stands for, if that needs no download."""
    return next(filter(find_cached_file, candidate_models(choice)), None)


def ensure_default_model(offline: bool, emit: Emit) -> tuple[HubModel, Path]:
    """One that is already here if there is any, so that a second run never asks the hub."""
    if model := find_cached_model(AutoModel()):
        emit(Notice(f"Using {model} on the built-in llama.cpp. Choose another with --model."))
        return model, ensure_downloaded(model, offline, emit)
    best = candidate_models(AutoModel())[0]
    try:
        return best, ensure_downloaded(best, offline, emit)
    except ModelUnavailable:
        if not offline:
            emit(Notice(f"Hugging Face refuses {best.repo}, so using the weaker {FALLBACK_MODEL.repo}.", warning=True))
    try:
        return FALLBACK_MODEL, ensure_downloaded(FALLBACK_MODEL, offline, emit)
    except ModelUnavailable:
        reason = "--offline forbids a download" if offline else "Hugging Face refuses the download"
        advice = "Run once without it, start Ollama," if offline else "Start Ollama,"
        raise EnvironmentFailure(f"There is no model here, and {reason}. {advice} or name a .gguf file.") from None
