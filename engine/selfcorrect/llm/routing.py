"""From a name and an address, however they were typed, to the way that litellm reaches the model."""

import os
from collections.abc import Sequence
from dataclasses import replace

from selfcorrect.core.budget import Price
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.events import Emit
from selfcorrect.llm import failures
from selfcorrect.llm.address import is_loopback, root_of, shown
from selfcorrect.llm.choice import SELF_HOSTED, Served, off_this_machine, provider_of
from selfcorrect.llm.discovery import pick, running_servers
from selfcorrect.llm.endpoint import NO_KEY, Endpoint
from selfcorrect.llm.library import load_litellm
from selfcorrect.llm.servers import OLLAMA, Server, probe


def route(choice: Served, offline: bool, addresses: Sequence[str] | None, emit: Emit) -> Endpoint:
    name, provider = choice.name, provider_of(choice.name)
    if provider and provider not in SELF_HOSTED and provider in load_litellm().provider_list:
        return _hosted(choice, name, offline)
    if choice.base:
        server = _server(choice.base, choice)
        return _on_server(server, name, offline) if name else _whatever_is_served(server, emit)
    if provider == "openai":
        return _hosted(choice, name, offline)
    for server in running_servers(addresses):
        if server.offer(name):
            return _on_server(server, name, offline)
    return _hosted(choice, _with_provider(name), offline)


def _server(base: str, choice: Served) -> Server:
    provider = provider_of(choice.name)
    variable = f"{provider.removesuffix('_chat').upper()}_API_KEY"
    key = choice.key or (os.environ.get(variable) if provider in SELF_HOSTED else None)
    server = probe(base, key)
    if server is None and (is_loopback(base) or not choice.name):
        raise failures.unreachable(base, ollama=provider == "ollama_chat")
    if server and (server.offers or server.kind == OLLAMA):
        return server
    # A gateway may list nothing and still answer chats.
    if provider == "ollama_chat":
        return Server(OLLAMA, root_of(base), (), key)
    return server or Server("a server", base, (), key)


def _whatever_is_served(server: Server, emit: Emit) -> Endpoint:
    if endpoint := pick([server], emit):
        return endpoint
    if server.locked:
        raise EnvironmentFailure(f"The server at {shown(server.base)} wants a valid key. Set SELFCORRECT_API_KEY.")
    raise UsageError(
        f"The server at {shown(server.base)} lists no chat model. Load one there, or name it with --model."
    )


def _on_server(server: Server, name: str, offline: bool) -> Endpoint:
    provider = provider_of(name)
    # A server's own names may start like a provider: openai/gpt-oss-20b.
    model = name.partition("/")[2] if provider in SELF_HOSTED and not server.offer(name) else name
    offer = server.offer(model)
    if offline and (offer.hosted if offer else model.endswith((":cloud", "-cloud"))):
        raise off_this_machine(name)
    endpoint = replace(server.endpoint(model), name=name)
    if provider == "openai" and not endpoint.is_ollama:
        endpoint = replace(endpoint, route=f"openai/{model}", key=server.key or NO_KEY)
        return endpoint if endpoint.window else _with_limits(endpoint)
    return endpoint


def _hosted(choice: Served, route: str, offline: bool) -> Endpoint:
    if offline and not choice.base:
        raise off_this_machine(choice.name)
    return _with_limits(Endpoint(choice.name, route, choice.base, choice.key))


def _with_provider(name: str) -> str:
    try:
        model, provider, _, _ = load_litellm().get_llm_provider(name)
    except Exception:
        raise UsageError(
            f"No running server has the model {name}, and litellm knows no provider for it. Write "
            f"ollama_chat/{name} for Ollama, add --api-base for another server, or name a .gguf file or hf:ORG/NAME."
        ) from None
    return f"{provider}/{model}"


def _with_limits(endpoint: Endpoint) -> Endpoint:
    """Read from litellm's table itself, since `get_model_info` goes to the network for some providers."""
    table = load_litellm().model_cost
    entry = table.get(endpoint.route) or table.get(endpoint.model) or {}
    prices = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
    return replace(
        endpoint,
        window=entry.get("max_input_tokens"),
        longest_reply=entry.get("max_output_tokens"),
        # The table has zeros for prices that nobody filled in.
        price=endpoint.price or (Price(prices[0] or 0, prices[1] or 0) if any(prices) else None),
    )
