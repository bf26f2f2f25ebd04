"""Chooses the model for the built-in server: the one that the user named, or a default that fits in memory."""

from pathlib import Path

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, Notice
from selfcorrect.llm.embedded.cache import ensure_downloaded, find_cached_file
from selfcorrect.llm.errors import ModelUnavailable
from selfcorrect.llm.hardware import total_memory
from selfcorrect.llm.model_spec import AutoModel, HubModel

# Best first, each with the bytes of memory it needs. The 3B is left out: its licence forbids commercial use.
DEFAULT_MODELS = (
    (HubModel("Qwen/Qwen2.5-Coder-7B-Instruct-GGUF"), 15 * 10**9),
    (HubModel("Qwen/Qwen2.5-Coder-1.5B-Instruct-GGUF"), 3 * 10**9),
    (HubModel("Qwen/Qwen2.5-Coder-0.5B-Instruct-GGUF"), 0),
)
FALLBACK_MODEL = HubModel("HuggingFaceTB/SmolLM2-1.7B-Instruct")


def ensure_model(spec: AutoModel | HubModel, *, offline: bool, emit: Emit) -> tuple[HubModel, Path]:
    """Return the model that `spec` stands for and its GGUF file, downloading it first if necessary."""
    if isinstance(spec, HubModel):
        return spec, ensure_downloaded(spec, offline, emit)
    return ensure_default_model(offline, emit)


def find_cached_model(spec: AutoModel | HubModel) -> HubModel | None:
    """Return the best model for `spec` that is already downloaded, or None."""
    return next(filter(find_cached_file, candidate_models(spec)), None)


def candidate_models(spec: AutoModel | HubModel) -> list[HubModel]:
    """Return the models that `spec` may stand for on this machine, best first."""
    if isinstance(spec, HubModel):
        return [spec]
    memory = total_memory()
    return [*(model for model, needed_memory in DEFAULT_MODELS if needed_memory <= memory), FALLBACK_MODEL]


def ensure_default_model(offline: bool, emit: Emit) -> tuple[HubModel, Path]:
    """Return the default model and its GGUF file, downloading it first if necessary.

    A default that is already downloaded is preferred, so that a second run never contacts Hugging Face.
    """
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
