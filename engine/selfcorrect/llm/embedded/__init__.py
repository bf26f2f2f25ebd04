"""The built-in model server: downloads a model once, and serves it with llama.cpp in a child process."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Emit, Notice, Step
from selfcorrect.llm.embedded.cache import find_cached_file
from selfcorrect.llm.embedded.selection import find_cached_model, obtain_models
from selfcorrect.llm.embedded.server import ModelNotLoadable, require_llama_cpp, start_server
from selfcorrect.llm.endpoint import ModelEndpoint
from selfcorrect.llm.litellm_process import litellm_process
from selfcorrect.llm.model_spec import AutoModel, GgufModel, HubModel
from selfcorrect.llm.shared_servers import shared_server_scope


@contextmanager
def run_embedded(spec: AutoModel | GgufModel | HubModel, settings: Settings, emit: Emit) -> Iterator[ModelEndpoint]:
    """Serve the model on the built-in server, downloading it first if necessary, and yield its endpoint."""
    require_llama_cpp()  # fail before gigabytes are downloaded
    with shared_server_scope():
        if isinstance(spec, GgufModel):
            yield _load(spec.path.name, spec.path, settings, emit)
        else:
            yield _load_first_that_works(spec, settings, emit)


def find_local_model_file(spec: AutoModel | GgufModel | HubModel) -> Path | None:
    """Return the file that `run_embedded` would load, or None if it would have to download one."""
    if isinstance(spec, GgufModel):
        return spec.path
    model = find_cached_model(spec)
    return find_cached_file(model) if model else None


def _load_first_that_works(spec: AutoModel | HubModel, settings: Settings, emit: Emit) -> ModelEndpoint:
    failures = []
    for model, path in obtain_models(spec, offline=settings.offline, emit=emit):
        try:
            return _load(str(model), path, settings, emit)
        except ModelNotLoadable as failure:
            failures.append(failure)
            if isinstance(spec, AutoModel):
                emit(Notice(f"{failure.problem}. Looking for another model.", warning=True))
    raise failures[0]


def _load(name: str, path: Path, settings: Settings, emit: Emit) -> ModelEndpoint:
    emit(Step(f"Loading {name}"))
    server = start_server(path, settings)
    litellm_process()  # it imports litellm while the server loads the model
    return server.endpoint(name, settings.model_timeout)
