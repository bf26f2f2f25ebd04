"""A model with no set-up: fetched once, and served by llama.cpp in a child process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selfcorrect.core.events import Emit, Step
from selfcorrect.core.settings import Settings
from selfcorrect.llm.choice import Automatic, File, Hub
from selfcorrect.llm.embedded.default import default_model, stored_choice
from selfcorrect.llm.embedded.server import require_llama_cpp, start
from selfcorrect.llm.embedded.store import obtain, stored
from selfcorrect.llm.endpoint import Endpoint
from selfcorrect.llm.library import load_litellm
from selfcorrect.llm.sharing import keeping_servers


@contextmanager
def run_embedded(choice: Automatic | File | Hub, settings: Settings, emit: Emit) -> Iterator[Endpoint]:
    require_llama_cpp()  # before gigabytes are downloaded for it
    match choice:
        case File(path):
            name = path.name
        case Hub():
            name, path = str(choice), obtain(choice, settings.offline, emit)
        case Automatic():
            model, path = default_model(settings.offline, emit)
            name = str(model)
    emit(Step(f"Loading {name}"))
    with keeping_servers():
        server = start(path, settings)
        load_litellm()  # takes about as long as the model does
        yield server.endpoint(name, settings.model_timeout)


def file_at_hand(choice: Automatic | File | Hub) -> Path | None:
    """What `run_embedded` would load, if it needs no download."""
    if isinstance(choice, File):
        return choice.path
    return stored(model) if (model := stored_choice(choice)) else None
