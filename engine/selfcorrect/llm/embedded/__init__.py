"""A model with no set-up: fetched once, and served by llama.cpp in a child process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Emit, Step
from selfcorrect.llm.embedded.cache import ensure_default_model, ensure_downloaded, find_cached_file, find_cached_model
from selfcorrect.llm.embedded.server import require_llama_cpp, start_server
from selfcorrect.llm.endpoint import ModelEndpoint
from selfcorrect.llm.litellm_loader import load_litellm
from selfcorrect.llm.model_spec import AutoModel, GgufModel, HubModel
from selfcorrect.llm.shared_servers import shared_server_scope


@contextmanager
def run_embedded(choice: AutoModel | GgufModel | HubModel, settings: Settings, emit: Emit) -> Iterator[ModelEndpoint]:
    require_llama_cpp()  # before gigabytes are downloaded for it
    match choice:
        case GgufModel(path):
            name = path.name
        case HubModel():
            name, path = str(choice), ensure_downloaded(choice, settings.offline, emit)
        case AutoModel():
            model, path = ensure_default_model(settings.offline, emit)
            name = str(model)
    emit(Step(f"Loading {name}"))
    with shared_server_scope():
        server = start_server(path, settings)
        load_litellm()  # takes about as long as the model does
        yield server.endpoint(name, settings.model_timeout)


def find_local_model_file(choice: AutoModel | GgufModel | HubModel) -> Path | None:
    """What `run_embedded` would load, if it needs no download."""
    if isinstance(choice, GgufModel):
        return choice.path
    return find_cached_file(model) if (model := find_cached_model(choice)) else None
