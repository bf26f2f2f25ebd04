"""From settings to models that are ready to answer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Emit, Step, ignore_event
from selfcorrect.llm.client import LiteLLMClient
from selfcorrect.llm.endpoint import ModelEndpoint
from selfcorrect.llm.masking import mask_models
from selfcorrect.llm.model import ModelSet
from selfcorrect.llm.model_spec import AutoModel, ModelSpec, ServedModel, parse_model_specs
from selfcorrect.project.masking import SecretMasks


@contextmanager
def open_models(
    settings: Settings, emit: Emit, masks: SecretMasks | None = None, *, addresses: Sequence[str] | None = None
) -> Iterator[ModelSet]:
    """Find or start the models, and stop on the way out whatever was started. No secret is sent to them.

    `addresses` are where to look for a running server, in place of the usual ports; `()` looks nowhere.
    """
    first, second, third = parse_model_specs(settings)
    with ExitStack() as started:

        def connect(choice: ModelSpec) -> LiteLLMClient:
            return LiteLLMClient(_open_endpoint(choice, settings, emit, addresses, started), settings, emit)

        emit(Step("Looking for the model"))
        author = connect(first)
        analyzer = connect(second) if second else author
        yield mask_models(
            ModelSet(author, analyzer, cache(partial(connect, third)) if third else None), masks or SecretMasks()
        )


def _open_endpoint(
    choice: ModelSpec, settings: Settings, emit: Emit, addresses: Sequence[str] | None, started: ExitStack
) -> ModelEndpoint:
    # Imported here to keep httpx out of commands that need no model.
    from selfcorrect.llm.local_servers import find_running_servers, pick_best_model, wait_until_loaded
    from selfcorrect.llm.routing import resolve_endpoint

    if isinstance(choice, ServedModel):
        return wait_until_loaded(
            partial(resolve_endpoint, choice, settings.offline, addresses, emit), settings.model_timeout, emit
        )
    if isinstance(choice, AutoModel):
        servers = wait_until_loaded(partial(find_running_servers, addresses), settings.model_timeout, emit)
        if found := pick_best_model(servers, emit):
            return found
    from selfcorrect.llm.embedded import run_embedded

    return started.enter_context(run_embedded(choice, settings, emit))


def preload_model(settings: Settings) -> None:
    """Have the built-in server load the model, if that is here and would be used. For use inside `keeping_servers`."""
    from selfcorrect.llm.embedded import find_local_model_file
    from selfcorrect.llm.embedded.server import start_server
    from selfcorrect.llm.local_servers import ModelStillLoading, find_running_servers, pick_best_model

    choice = parse_model_specs(settings)[0]
    if isinstance(choice, ServedModel) or not (path := find_local_model_file(choice)):
        return
    with suppress(ModelStillLoading):
        if not (isinstance(choice, AutoModel) and pick_best_model(find_running_servers(None), ignore_event)):
            start_server(path, settings)
