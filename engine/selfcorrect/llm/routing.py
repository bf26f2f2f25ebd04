"""Resolves a model name and base URL to an endpoint, correcting common mistakes in both."""

import os
from collections.abc import Sequence
from dataclasses import replace

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm import litellm_calls
from selfcorrect.llm.catalogue import with_catalogue_values
from selfcorrect.llm.endpoint import OLLAMA, PLACEHOLDER_API_KEY, UNKNOWN_SERVER, ModelEndpoint, redact_url, server_root
from selfcorrect.llm.errors import unreachable_error
from selfcorrect.llm.litellm_process import litellm_process
from selfcorrect.llm.local_servers import (
    InferenceServer,
    find_running_servers,
    pick_best_model,
    probe_server,
)
from selfcorrect.llm.model_spec import SELF_HOSTED_PROVIDERS, ServedModel, get_provider, not_local_error


def resolve_endpoint(spec: ServedModel, *, offline: bool, addresses: Sequence[str] | None, emit: Emit) -> ModelEndpoint:
    """Return the endpoint of a hosted model, or of a model on a running server.

    A name without a provider is looked for on the running servers first; then litellm infers its provider.

    Args:
        offline: Refuse a model that does not run on this machine.
        addresses: Where to look for running servers, or None for the usual ports.
    """
    name, provider = spec.name, get_provider(spec.name)
    if provider and provider not in SELF_HOSTED_PROVIDERS and _is_litellm_provider(provider):
        return _hosted_endpoint(spec, name, offline)
    if spec.base_url:
        server = _identify_server(spec.base_url, spec)
        return _server_endpoint(server, name, offline) if name else _default_endpoint(server, emit)
    if provider == "openai":
        return _hosted_endpoint(spec, name, offline)
    for server in find_running_servers(addresses):
        if server.find_model(name):
            return _server_endpoint(server, name, offline)
    return _hosted_endpoint(spec, _add_provider_prefix(name), offline)


def _identify_server(base_url: str, spec: ServedModel) -> InferenceServer:
    provider = get_provider(spec.name)
    variable = f"{provider.removesuffix('_chat').upper()}_API_KEY"
    key = spec.key or (os.environ.get(variable, "").strip() if provider in SELF_HOSTED_PROVIDERS else None) or None
    server = probe_server(base_url, key)
    if server is None and (is_loopback(base_url) or not spec.name):
        raise unreachable_error(base_url, ollama=provider == "ollama_chat")
    if server and (server.models or server.kind == OLLAMA):
        return server
    # A gateway may list nothing and still answer chats.
    if provider == "ollama_chat":
        return InferenceServer(OLLAMA, server_root(base_url), (), key)
    return server or InferenceServer(UNKNOWN_SERVER, base_url, (), key)


def _default_endpoint(server: InferenceServer, emit: Emit) -> ModelEndpoint:
    if endpoint := pick_best_model([server], emit):
        return endpoint
    if server.needs_key:
        raise EnvironmentFailure(
            f"The server at {redact_url(server.base_url)} wants a valid key. Set SELFCORRECT_API_KEY."
        )
    raise UsageError(
        f"The server at {redact_url(server.base_url)} lists no chat model. Load one there, or name it with --model."
    )


def _server_endpoint(server: InferenceServer, name: str, offline: bool) -> ModelEndpoint:
    provider = get_provider(name)
    # A server's own names may start like a provider: openai/gpt-oss-20b.
    model = name.partition("/")[2] if provider in SELF_HOSTED_PROVIDERS and not server.find_model(name) else name
    listed = server.find_model(model)
    is_hosted = listed.hosted if listed else model.endswith((":cloud", "-cloud"))
    if offline and is_hosted:
        raise not_local_error(name)
    endpoint = replace(server.endpoint(model), name=name)
    if provider == "openai" and not endpoint.is_ollama:
        endpoint = replace(endpoint, litellm_model=f"openai/{model}", key=server.key or PLACEHOLDER_API_KEY)
        return endpoint if endpoint.window else with_catalogue_values(endpoint)
    return endpoint


def _hosted_endpoint(spec: ServedModel, litellm_model: str, offline: bool) -> ModelEndpoint:
    if offline and not spec.base_url:
        raise not_local_error(spec.name)
    return with_catalogue_values(ModelEndpoint(spec.name, litellm_model, spec.base_url, spec.key, is_hosted=True))


def _is_litellm_provider(name: str) -> bool:
    return litellm_process().call(litellm_calls.is_provider, name)


def _add_provider_prefix(name: str) -> str:
    if prefixed := litellm_process().call(litellm_calls.add_provider_prefix, name):
        return prefixed
    raise UsageError(
        f"No running server has the model {name}, and litellm knows no provider for it. Write "
        f"ollama_chat/{name} for Ollama, add --api-base for another server, or name a .gguf file or hf:ORG/NAME."
    )
