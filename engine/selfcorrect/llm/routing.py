"""From a name and an address, however they were typed, to the way that litellm reaches the model."""

import os
from collections.abc import Sequence
from dataclasses import replace

from selfcorrect.core.budget import TokenPrice
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm import errors
from selfcorrect.llm.endpoint import PLACEHOLDER_API_KEY, ModelEndpoint, redact_url, server_root
from selfcorrect.llm.litellm_loader import load_litellm
from selfcorrect.llm.local_servers import OLLAMA, InferenceServer, find_running_servers, pick_best_model, probe_server
from selfcorrect.llm.model_spec import SELF_HOSTED_PROVIDERS, ServedModel, get_provider, not_local_error


def resolve_endpoint(choice: ServedModel, offline: bool, addresses: Sequence[str] | None, emit: Emit) -> ModelEndpoint:
    name, provider = choice.name, get_provider(choice.name)
    if provider and provider not in SELF_HOSTED_PROVIDERS and provider in load_litellm().provider_list:
        return _hosted(choice, name, offline)
    if choice.base_url:
        server = _server(choice.base_url, choice)
        return _on_server(server, name, offline) if name else _default_endpoint(server, emit)
    if provider == "openai":
        return _hosted(choice, name, offline)
    for server in find_running_servers(addresses):
        if server.find_model(name):
            return _on_server(server, name, offline)
    return _hosted(choice, _with_provider(name), offline)


def _server(base: str, choice: ServedModel) -> InferenceServer:
    provider = get_provider(choice.name)
    variable = f"{provider.removesuffix('_chat').upper()}_API_KEY"
    key = choice.key or (os.environ.get(variable) if provider in SELF_HOSTED_PROVIDERS else None)
    server = probe_server(base, key)
    if server is None and (is_loopback(base) or not choice.name):
        raise errors.unreachable_error(base, ollama=provider == "ollama_chat")
    if server and (server.models or server.kind == OLLAMA):
        return server
    # A gateway may list nothing and still answer chats.
    if provider == "ollama_chat":
        return InferenceServer(OLLAMA, server_root(base), (), key)
    return server or InferenceServer("a server", base, (), key)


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


def _on_server(server: InferenceServer, name: str, offline: bool) -> ModelEndpoint:
    provider = get_provider(name)
    # A server's own names may start like a provider: openai/gpt-oss-20b.
    model = name.partition("/")[2] if provider in SELF_HOSTED_PROVIDERS and not server.find_model(name) else name
    offer = server.find_model(model)
    if offline and (offer.hosted if offer else model.endswith((":cloud", "-cloud"))):
        raise not_local_error(name)
    endpoint = replace(server.endpoint(model), name=name)
    if provider == "openai" and not endpoint.is_ollama:
        endpoint = replace(endpoint, litellm_model=f"openai/{model}", key=server.key or PLACEHOLDER_API_KEY)
        return endpoint if endpoint.window else _with_limits(endpoint)
    return endpoint


def _hosted(choice: ServedModel, route: str, offline: bool) -> ModelEndpoint:
    if offline and not choice.base_url:
        raise not_local_error(choice.name)
    return _with_limits(ModelEndpoint(choice.name, route, choice.base_url, choice.key))


def _with_provider(name: str) -> str:
    try:
        model, provider, _, _ = load_litellm().get_llm_provider(name)
    except Exception:
        raise UsageError(
            f"No running server has the model {name}, and litellm knows no provider for it. Write "
            f"ollama_chat/{name} for Ollama, add --api-base for another server, or name a .gguf file or hf:ORG/NAME."
        ) from None
    return f"{provider}/{model}"


def _with_limits(endpoint: ModelEndpoint) -> ModelEndpoint:
    """Read from litellm's table itself, since `get_model_info` goes to the network for some providers."""
    table = load_litellm().model_cost
    entry = table.get(endpoint.litellm_model) or table.get(endpoint.model) or {}
    prices = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
    return replace(
        endpoint,
        window=entry.get("max_input_tokens"),
        max_reply_tokens=entry.get("max_output_tokens"),
        # The table has zeros for prices that nobody filled in.
        price=endpoint.price or (TokenPrice(prices[0] or 0, prices[1] or 0) if any(prices) else None),
    )
