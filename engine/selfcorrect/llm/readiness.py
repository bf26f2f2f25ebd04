"""Whether the models that a run would use are there. None is loaded, and none is asked anything."""

from collections.abc import Iterator
from dataclasses import dataclass

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit
from selfcorrect.core.settings import Settings
from selfcorrect.llm.address import is_loopback, shown
from selfcorrect.llm.choice import SELF_HOSTED, Automatic, Choice, File, Hub, Served, choose
from selfcorrect.llm.discovery import pick, running_servers
from selfcorrect.llm.embedded.default import candidates, default_model, stored_choice
from selfcorrect.llm.embedded.server import require_llama_cpp
from selfcorrect.llm.embedded.store import obtain
from selfcorrect.llm.endpoint import NO_KEY, Endpoint
from selfcorrect.llm.failures import unreachable
from selfcorrect.llm.library import load_litellm
from selfcorrect.llm.routing import route
from selfcorrect.llm.servers import OLLAMA, probe
from selfcorrect_sandboxes import NotPrepared


@dataclass(frozen=True)
class Whereabouts:
    text: str
    is_local: bool = True


class Lacking(EnvironmentFailure):
    def __init__(self, message: str, command: str) -> None:
        super().__init__(message)
        self.command = command


def locate_models(settings: Settings, emit: Emit, *, fetch: bool) -> Iterator[Whereabouts]:
    """The author's first. Raises `NotPrepared` for one that a run would download first."""
    for choice in filter(None, choose(settings)):
        yield _locate(choice, settings.offline, emit, fetch)


def _locate(choice: Choice, offline: bool, emit: Emit, fetch: bool) -> Whereabouts:
    if isinstance(choice, Served):
        return _served(route(choice, offline, None, lambda _: None))
    if isinstance(choice, Automatic) and (found := pick(running_servers(None), lambda _: None)):
        return _served(found)
    require_llama_cpp()
    if isinstance(choice, File):
        return Whereabouts(f"{choice.path}, on the built-in llama.cpp.")
    if model := stored_choice(choice):
        return Whereabouts(f"{model}, on the built-in llama.cpp.")
    if fetch:
        model = choice if isinstance(choice, Hub) else default_model(False, emit)[0]
        return Whereabouts(f"{model}, on the built-in llama.cpp ({obtain(model, False, emit).parent}).")
    wanted = candidates(choice)
    raise NotPrepared(f"The model {wanted[0]} is not downloaded", needs_network=not any(map(_is_cached, wanted)))


def _is_cached(model: Hub) -> bool:
    from selfcorrect.llm.embedded.hub import cached_files  # loads the hub's client

    return any(name.endswith((".gguf", ".safetensors")) for name in cached_files(model.repo))


def _served(endpoint: Endpoint) -> Whereabouts:
    if endpoint.base and endpoint.provider in SELF_HOSTED:
        return _on_server(endpoint, endpoint.base)
    if not endpoint.key and (missing := load_litellm().validate_environment(endpoint.route)["missing_keys"]):
        raise Lacking(f"{endpoint.name} has no key.", f"export {missing[0]}=...")
    return Whereabouts(f"{endpoint.name}, hosted. No request was sent, so its key is untried.", is_local=False)


def _on_server(endpoint: Endpoint, base: str) -> Whereabouts:
    server = probe(base, None if endpoint.key == NO_KEY else endpoint.key)
    if server is None:
        raise unreachable(base, ollama=endpoint.is_ollama)
    if server.locked:
        raise Lacking(f"The server at {shown(base)} wants a valid key.", "export SELFCORRECT_API_KEY=...")
    offer = server.offer(endpoint.model)
    if not offer and server.kind == OLLAMA:
        raise Lacking(f"Ollama at {shown(base)} does not have {endpoint.model}.", f"ollama pull {endpoint.model}")
    if not offer and server.offers and server.kind != "llama.cpp":  # that one answers to any name
        first = server.offers[0].name
        raise Lacking(
            f"The server at {shown(base)} does not list {endpoint.model}.", f"export SELFCORRECT_MODEL={first}"
        )
    is_local = is_loopback(base) and not (offer and offer.hosted)
    return Whereabouts(f"{endpoint.model}, from {server.kind} at {shown(base)}.", is_local)
