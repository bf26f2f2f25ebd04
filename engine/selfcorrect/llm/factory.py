"""Turns the model settings into models that are ready for requests.

Most imports are inside the functions, so that commands that need no model do not load httpx or tenacity.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Emit, Step, ignore_event
from selfcorrect.llm import litellm_calls
from selfcorrect.llm.endpoint import ModelEndpoint
from selfcorrect.llm.litellm_process import litellm_process, litellm_scope
from selfcorrect.llm.masking import mask_models
from selfcorrect.llm.model import Model, ModelSet
from selfcorrect.llm.model_spec import AutoModel, ModelSpec, ServedModel, get_provider, parse_model_specs
from selfcorrect.project.masking import SecretMasks


@contextmanager
def open_models(
    settings: Settings, emit: Emit, masks: SecretMasks | None = None, *, addresses: Sequence[str] | None = None
) -> Iterator[ModelSet]:
    """Find or start the models that the settings name, and on exit stop any server that was started.

    Args:
        masks: Replaces secrets in everything that is sent to the models.
        addresses: Where to look for a running server, in place of the usual ports. `()` looks nowhere.
    """
    from selfcorrect.llm.client import ModelClient

    author_spec, analyzer_spec, escalation_spec = parse_model_specs(settings)
    with ExitStack() as stack:
        stack.enter_context(litellm_scope())

        def connect(spec: ModelSpec) -> Model:
            endpoint = _open_endpoint(spec, settings, emit, addresses, stack)
            if not endpoint.is_ollama:
                litellm_process().call(litellm_calls.wait_until_loaded)  # or the first reply's time would include it
            return ModelClient(endpoint, settings, emit)

        emit(Step("Looking for the model"))
        author = connect(author_spec)
        analyzer = connect(analyzer_spec) if analyzer_spec else author
        open_escalation_model = cache(partial(connect, escalation_spec)) if escalation_spec else None
        yield mask_models(ModelSet(author, analyzer, open_escalation_model), masks or SecretMasks())


def preload_litellm(settings: Settings) -> None:
    """Start importing litellm, if the model's name shows that it needs litellm and there is a core to spare.

    Call this inside `shared_server_scope`.
    """
    from selfcorrect.llm.hardware import has_idle_core

    spec = parse_model_specs(settings)[0]
    may_be_ollama = isinstance(spec, AutoModel) or (
        isinstance(spec, ServedModel) and get_provider(spec.name) in ("", "ollama_chat")
    )
    if not may_be_ollama and has_idle_core():
        litellm_process()


def preload_model(settings: Settings) -> None:
    """Start loading the model into the built-in server, if a run would use that server and needs no download.

    Call this inside `shared_server_scope`.
    """
    from selfcorrect.llm.embedded import find_local_model_file
    from selfcorrect.llm.embedded.server import start_server
    from selfcorrect.llm.local_servers import ModelStillLoading, find_running_servers, pick_best_model

    spec = parse_model_specs(settings)[0]
    if isinstance(spec, ServedModel):
        return
    path = find_local_model_file(spec)
    if path is None:
        return
    with suppress(ModelStillLoading):
        if isinstance(spec, AutoModel) and pick_best_model(find_running_servers(None), ignore_event):
            return
        start_server(path, settings)


def _open_endpoint(
    spec: ModelSpec, settings: Settings, emit: Emit, addresses: Sequence[str] | None, stack: ExitStack
) -> ModelEndpoint:
    from selfcorrect.llm.local_servers import find_running_servers, pick_best_model, wait_until_loaded
    from selfcorrect.llm.routing import resolve_endpoint

    if isinstance(spec, ServedModel):
        resolve = partial(resolve_endpoint, spec, offline=settings.offline, addresses=addresses, emit=emit)
        return wait_until_loaded(resolve, settings.model_timeout, emit)
    if isinstance(spec, AutoModel):
        servers = wait_until_loaded(partial(find_running_servers, addresses), settings.model_timeout, emit)
        if endpoint := pick_best_model(servers, emit):
            return endpoint
    from selfcorrect.llm.embedded import run_embedded

    return stack.enter_context(run_embedded(spec, settings, emit))
