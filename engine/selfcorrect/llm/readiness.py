"""Checks that the models of a run are available, without loading a model or sending it a prompt."""

from collections.abc import Iterator
from dataclasses import dataclass

from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.events import Emit, ignore_event
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm import litellm_calls
from selfcorrect.llm.embedded.cache import is_any_in_hub_cache
from selfcorrect.llm.embedded.selection import candidate_models, find_cached_model, obtain_models
from selfcorrect.llm.embedded.server import require_llama_cpp
from selfcorrect.llm.endpoint import LLAMA_CPP, OLLAMA, PLACEHOLDER_API_KEY, ModelEndpoint, redact_url
from selfcorrect.llm.errors import unreachable_error
from selfcorrect.llm.litellm_process import litellm_process, litellm_scope
from selfcorrect.llm.local_servers import find_running_servers, pick_best_model, probe_server
from selfcorrect.llm.model_spec import (
    SELF_HOSTED_PROVIDERS,
    AutoModel,
    GgufModel,
    ModelSpec,
    ServedModel,
    parse_model_specs,
)
from selfcorrect.llm.routing import resolve_endpoint
from selfcorrect_sandboxes import NotPrepared


@dataclass(frozen=True)
class ModelLocation:
    """A sentence that says where a model runs, and whether that is on this machine."""

    description: str
    is_local: bool = True
    is_built_in: bool = False


class ModelNotReady(EnvironmentFailure):
    """A model cannot be used until the user runs the shell command in `command`."""

    def __init__(self, message: str, command: str) -> None:
        super().__init__(message)
        self.command = command


def locate_models(settings: Settings, emit: Emit, *, fetch: bool) -> Iterator[ModelLocation]:
    """Yield the location of each configured model, starting with the author.

    Args:
        fetch: Download a model that is missing.

    Raises:
        NotPrepared: A model has to be downloaded, and `fetch` is false.
        ModelNotReady: A key is missing, or a server does not have the model.
    """
    with litellm_scope():
        for spec in filter(None, parse_model_specs(settings)):
            yield _locate(spec, offline=settings.offline, emit=emit, fetch=fetch)


def _locate(spec: ModelSpec, *, offline: bool, emit: Emit, fetch: bool) -> ModelLocation:
    if isinstance(spec, ServedModel):
        return _locate_endpoint(resolve_endpoint(spec, offline=offline, addresses=None, emit=ignore_event))
    if isinstance(spec, AutoModel) and (endpoint := pick_best_model(find_running_servers(None), ignore_event)):
        return _locate_endpoint(endpoint)
    require_llama_cpp()
    if isinstance(spec, GgufModel):
        return ModelLocation(f"{spec.path}, on the built-in llama.cpp.", is_built_in=True)
    if model := find_cached_model(spec):
        return ModelLocation(f"{model}, on the built-in llama.cpp.", is_built_in=True)
    if fetch:
        model, path = next(obtain_models(spec, offline=False, emit=emit))
        return ModelLocation(f"{model}, on the built-in llama.cpp ({path.parent}).", is_built_in=True)
    candidates = candidate_models(spec)
    needs_network = not is_any_in_hub_cache(candidates)
    raise NotPrepared(f"The model {candidates[0]} is not downloaded", needs_network=needs_network)


def _locate_endpoint(endpoint: ModelEndpoint) -> ModelLocation:
    if endpoint.base_url and endpoint.provider in SELF_HOSTED_PROVIDERS:
        return _locate_on_server(endpoint, endpoint.base_url)
    if not endpoint.key:
        missing_keys = litellm_process().call(litellm_calls.find_missing_keys, endpoint.litellm_model)
        if missing_keys:
            raise ModelNotReady(f"{endpoint.name} has no key.", f"export {missing_keys[0]}=...")
    return ModelLocation(f"{endpoint.name}, hosted. No request was sent, so its key is untried.", is_local=False)


def _locate_on_server(endpoint: ModelEndpoint, base_url: str) -> ModelLocation:
    server = probe_server(base_url, None if endpoint.key == PLACEHOLDER_API_KEY else endpoint.key)
    if server is None:
        raise unreachable_error(base_url, ollama=endpoint.is_ollama)
    if server.needs_key:
        raise ModelNotReady(
            f"The server at {redact_url(base_url)} wants a valid key.", "export SELFCORRECT_API_KEY=..."
        )
    listed = server.find_model(endpoint.model)
    if not listed and server.kind == OLLAMA:
        raise ModelNotReady(
            f"Ollama at {redact_url(base_url)} does not have {endpoint.model}.", f"ollama pull {endpoint.model}"
        )
    if not listed and server.models and server.kind != LLAMA_CPP:  # llama.cpp accepts any name
        suggestion = server.models[0].name
        raise ModelNotReady(
            f"The server at {redact_url(base_url)} does not list {endpoint.model}.",
            f"export SELFCORRECT_MODEL={suggestion}",
        )
    is_local = is_loopback(base_url) and not (listed and listed.hosted)
    return ModelLocation(f"{endpoint.model}, from {server.kind} at {redact_url(base_url)}.", is_local)
