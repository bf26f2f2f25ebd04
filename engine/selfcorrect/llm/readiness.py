"""Whether the models that a run would use are there. None is loaded, and none is asked anything."""

from collections.abc import Iterator
from dataclasses import dataclass

from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm.embedded.cache import candidate_models, ensure_default_model, ensure_downloaded, find_cached_model
from selfcorrect.llm.embedded.server import require_llama_cpp
from selfcorrect.llm.endpoint import PLACEHOLDER_API_KEY, ModelEndpoint, redact_url
from selfcorrect.llm.errors import unreachable_error
from selfcorrect.llm.litellm_loader import load_litellm
from selfcorrect.llm.local_servers import OLLAMA, find_running_servers, pick_best_model, probe_server
from selfcorrect.llm.model_spec import (
    SELF_HOSTED_PROVIDERS,
    AutoModel,
    GgufModel,
    HubModel,
    ModelSpec,
    ServedModel,
    parse_model_specs,
)
from selfcorrect.llm.routing import resolve_endpoint
from selfcorrect_sandboxes import NotPrepared


@dataclass(frozen=True)
class ModelLocation:
    description: str
    is_local: bool = True


class ModelNotReady(EnvironmentFailure):
    def __init__(self, message: str, command: str) -> None:
        super().__init__(message)
        self.command = command


def locate_models(settings: Settings, emit: Emit, *, fetch: bool) -> Iterator[ModelLocation]:
    """The author's first. Raises `NotPrepared` for one that a run would download first."""
    for choice in filter(None, parse_model_specs(settings)):
        yield _locate(choice, settings.offline, emit, fetch)


def _locate(choice: ModelSpec, offline: bool, emit: Emit, fetch: bool) -> ModelLocation:
    if isinstance(choice, ServedModel):
        return _served(resolve_endpoint(choice, offline, None, lambda _: None))
    if isinstance(choice, AutoModel) and (found := pick_best_model(find_running_servers(None), lambda _: None)):
        return _served(found)
    require_llama_cpp()
    if isinstance(choice, GgufModel):
        return ModelLocation(f"{choice.path}, on the built-in llama.cpp.")
    if model := find_cached_model(choice):
        return ModelLocation(f"{model}, on the built-in llama.cpp.")
    if fetch:
        model = choice if isinstance(choice, HubModel) else ensure_default_model(False, emit)[0]
        return ModelLocation(f"{model}, on the built-in llama.cpp ({ensure_downloaded(model, False, emit).parent}).")
    wanted = candidate_models(choice)
    raise NotPrepared(f"The model {wanted[0]} is not downloaded", needs_network=not any(map(_is_cached, wanted)))


def _is_cached(model: HubModel) -> bool:
    from selfcorrect.llm.embedded.download import list_hub_cache  # loads the hub's client

    return any(name.endswith((".gguf", ".safetensors")) for name in list_hub_cache(model.repo))


def _served(endpoint: ModelEndpoint) -> ModelLocation:
    if endpoint.base_url and endpoint.provider in SELF_HOSTED_PROVIDERS:
        return _on_server(endpoint, endpoint.base_url)
    if not endpoint.key and (missing := load_litellm().validate_environment(endpoint.litellm_model)["missing_keys"]):
        raise ModelNotReady(f"{endpoint.name} has no key.", f"export {missing[0]}=...")
    return ModelLocation(f"{endpoint.name}, hosted. No request was sent, so its key is untried.", is_local=False)


def _on_server(endpoint: ModelEndpoint, base: str) -> ModelLocation:
    server = probe_server(base, None if endpoint.key == PLACEHOLDER_API_KEY else endpoint.key)
    if server is None:
        raise unreachable_error(base, ollama=endpoint.is_ollama)
    if server.needs_key:
        raise ModelNotReady(f"The server at {redact_url(base)} wants a valid key.", "export SELFCORRECT_API_KEY=...")
    offer = server.find_model(endpoint.model)
    if not offer and server.kind == OLLAMA:
        raise ModelNotReady(
            f"Ollama at {redact_url(base)} does not have {endpoint.model}.", f"ollama pull {endpoint.model}"
        )
    if not offer and server.models and server.kind != "llama.cpp":  # that one answers to any name
        first = server.models[0].name
        raise ModelNotReady(
            f"The server at {redact_url(base)} does not list {endpoint.model}.", f"export SELFCORRECT_MODEL={first}"
        )
    is_local = is_loopback(base) and not (offer and offer.hosted)
    return ModelLocation(f"{endpoint.model}, from {server.kind} at {redact_url(base)}.", is_local)
