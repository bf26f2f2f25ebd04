"""From settings to models that are ready to answer."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial

from selfcorrect.core.events import Emit, Step, ignore
from selfcorrect.core.settings import Settings
from selfcorrect.llm.choice import Automatic, Choice, Served, choose
from selfcorrect.llm.client import Client
from selfcorrect.llm.endpoint import Endpoint
from selfcorrect.llm.masking import with_masks
from selfcorrect.llm.model import Models
from selfcorrect.project.masking import Masks


@contextmanager
def open_models(
    settings: Settings, emit: Emit, masks: Masks | None = None, *, addresses: Sequence[str] | None = None
) -> Iterator[Models]:
    """Find or start the models, and stop on the way out whatever was started. No secret is sent to them.

    `addresses` are where to look for a running server, in place of the usual ports; `()` looks nowhere.
    """
    first, second, third = choose(settings)
    with ExitStack() as started:

        def connect(choice: Choice) -> Client:
            return Client(_reach(choice, settings, emit, addresses, started), settings, emit)

        emit(Step("Looking for the model"))
        author = connect(first)
        analyzer = connect(second) if second else author
        yield with_masks(Models(author, analyzer, cache(partial(connect, third)) if third else None), masks or Masks())


def _reach(
    choice: Choice, settings: Settings, emit: Emit, addresses: Sequence[str] | None, started: ExitStack
) -> Endpoint:
    # Imported here to keep httpx out of commands that need no model.
    from selfcorrect.llm.discovery import once_loaded, pick, running_servers
    from selfcorrect.llm.routing import route

    if isinstance(choice, Served):
        return once_loaded(partial(route, choice, settings.offline, addresses, emit), settings.model_timeout, emit)
    if isinstance(choice, Automatic):
        servers = once_loaded(partial(running_servers, addresses), settings.model_timeout, emit)
        if found := pick(servers, emit):
            return found
    from selfcorrect.llm.embedded import run_embedded

    return started.enter_context(run_embedded(choice, settings, emit))


def preload_model(settings: Settings) -> None:
    """Have the built-in server load the model, if that is here and would be used. For use inside `keeping_servers`."""
    from selfcorrect.llm.discovery import pick, running_servers
    from selfcorrect.llm.embedded import file_at_hand
    from selfcorrect.llm.embedded.server import start
    from selfcorrect.llm.servers import StillLoading

    choice = choose(settings)[0]
    if isinstance(choice, Served) or not (path := file_at_hand(choice)):
        return
    with suppress(StillLoading):
        if not (isinstance(choice, Automatic) and pick(running_servers(None), ignore)):
            start(path, settings)
