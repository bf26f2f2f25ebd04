"""Looks up a hosted model's limits, price and abilities: in litellm's table, or in OpenRouter's list of models."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import httpx

from selfcorrect.core.budget import TokenPrice
from selfcorrect.core.urls import is_loopback
from selfcorrect.llm import litellm_calls
from selfcorrect.llm.endpoint import ModelEndpoint
from selfcorrect.llm.litellm_process import litellm_process

_OPENROUTER_URL = "https://openrouter.ai/api/v1"


def with_catalogue_values(endpoint: ModelEndpoint) -> ModelEndpoint:
    """Return the endpoint with what is known of its model filled in."""
    entry = _table_entry(endpoint.litellm_model)
    if not entry and endpoint.provider == "openrouter":  # the table has few of its models
        entry = _fetch_openrouter_entry(endpoint)
    entry = entry or _table_entry(endpoint.model) or _declare_new_model(endpoint)
    prices = entry.get("input_cost_per_token"), entry.get("output_cost_per_token")
    return replace(
        endpoint,
        window=entry.get("max_input_tokens"),
        max_reply_tokens=entry.get("max_output_tokens"),
        # The table has zeros for prices that nobody filled in.
        price=endpoint.price or (TokenPrice(prices[0] or 0, prices[1] or 0) if any(prices) else None),
        thinks=entry.get("supports_reasoning", endpoint.thinks),
        always_thinks=entry.get("supports_none_reasoning_effort") is False or "gpt-oss" in endpoint.model,
        has_native_tools=entry.get("supports_function_calling", endpoint.has_native_tools),
    )


def _table_entry(name: str) -> Mapping[str, Any]:
    return litellm_process().call(litellm_calls.get_table_entry, name)


def _declare_new_model(endpoint: ModelEndpoint) -> Mapping[str, Any]:
    """Return the entry for a model that is newer than litellm's table, or {} if nothing can be assumed of it.

    Every new Claude and Gemini thinks, but litellm silently drops the thinking level unless its table says so.
    """
    if endpoint.server or not re.search("claude|gemini", endpoint.model):
        return {}
    entry = {"supports_reasoning": True, "supports_adaptive_thinking": "claude" in endpoint.model}
    whole_entry = {"litellm_provider": endpoint.provider, "mode": "chat", **entry}
    litellm_process().call(litellm_calls.set_table_entry, endpoint.litellm_model, whole_entry)
    return entry


def _fetch_openrouter_entry(endpoint: ModelEndpoint) -> Mapping[str, Any]:
    """Return OpenRouter's description of the model in the terms of litellm's table, or {} if there is none."""
    url = (endpoint.base_url or os.environ.get("OPENROUTER_API_BASE") or _OPENROUTER_URL).rstrip("/")
    try:
        listing = httpx.get(f"{url}/models", timeout=10, trust_env=not is_loopback(url)).json()["data"]
        models = {model["id"]: model for model in listing}
        model = models.get(endpoint.model) or models[endpoint.model.partition(":")[0]]  # such as `:nitro`
        return {
            "max_input_tokens": int(model["context_length"]),
            "max_output_tokens": int((model.get("top_provider") or {}).get("max_completion_tokens") or 0) or None,
            # A router among several models has the price -1.
            "input_cost_per_token": max(0, float(model["pricing"]["prompt"])),
            "output_cost_per_token": max(0, float(model["pricing"]["completion"])),
            "supports_reasoning": "reasoning" in model["supported_parameters"],
            "supports_function_calling": "tools" in model["supported_parameters"],
        }
    except (httpx.HTTPError, httpx.InvalidURL, OSError, LookupError, TypeError, ValueError, AttributeError):
        return {}
