"""A model with no set-up: fetched once, and served by llama.cpp in a child process."""

from collections.abc import Iterator
from contextlib import contextmanager

from selfcorrect.core.events import Emit
from selfcorrect.core.settings import Settings
from selfcorrect.llm.choice import Automatic, File, Hub
from selfcorrect.llm.embedded.default import default_model
from selfcorrect.llm.embedded.server import require_llama_cpp, serve
from selfcorrect.llm.embedded.store import obtain
from selfcorrect.llm.endpoint import Endpoint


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
    with serve(name, path, settings, emit) as endpoint:
        yield endpoint
