"""The model for someone who named none and runs no server."""

from pathlib import Path

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, Notice
from selfcorrect.llm.choice import Automatic, Hub
from selfcorrect.llm.embedded.store import Unavailable, obtain, stored
from selfcorrect.llm.machine import memory

# Best first, each with the memory that it asks for. The 3B is left out: its licence forbids commercial use.
CODERS = (
    (Hub("Qwen/Qwen2.5-Coder-7B-Instruct-GGUF"), 15 * 10**9),
    (Hub("Qwen/Qwen2.5-Coder-1.5B-Instruct-GGUF"), 3 * 10**9),
    (Hub("Qwen/Qwen2.5-Coder-0.5B-Instruct-GGUF"), 0),
)
FALLBACK = Hub("HuggingFaceTB/SmolLM2-1.7B-Instruct")


def candidates(choice: Automatic | Hub) -> list[Hub]:
    """The best first."""
    return [choice] if isinstance(choice, Hub) else [*(model for model, needs in CODERS if needs <= memory()), FALLBACK]


def stored_choice(choice: Automatic | Hub) -> Hub | None:
    """The model that it stands for, if that needs no download."""
    return next(filter(stored, candidates(choice)), None)


def default_model(offline: bool, emit: Emit) -> tuple[Hub, Path]:
    """One that is already here if there is any, so that a second run never asks the hub."""
    if model := stored_choice(Automatic()):
        emit(Notice(f"Using {model} on the built-in llama.cpp. Choose another with --model."))
        return model, obtain(model, offline, emit)
    best = candidates(Automatic())[0]
    try:
        return best, obtain(best, offline, emit)
    except Unavailable:
        if not offline:
            emit(Notice(f"Hugging Face refuses {best.repo}, so using the weaker {FALLBACK.repo}.", warning=True))
    try:
        return FALLBACK, obtain(FALLBACK, offline, emit)
    except Unavailable:
        reason = "--offline forbids a download" if offline else "Hugging Face refuses the download"
        advice = "Run once without it, start Ollama," if offline else "Start Ollama,"
        raise EnvironmentFailure(f"There is no model here, and {reason}. {advice} or name a .gguf file.") from None
