"""Everything that uses litellm. These functions run only in the child process that `litellm_process` returns."""

import functools
import gc
import json
import logging
import os
import sys
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import closing
from typing import Any

from selfcorrect.llm.chat import ChatRequest, StreamChunk
from selfcorrect.llm.endpoint import ModelEndpoint, proxy_bypass_variables
from selfcorrect.llm.errors import BrokenStream, RequestFailed, summarize_error

_REASONING_FIELDS = ("thinking_blocks", "reasoning_items", "reasoning_details")  # Anthropic, OpenAI, OpenRouter


@functools.cache
def load_litellm() -> Any:
    """Import and configure litellm, which takes seconds."""
    logging.disable()  # its logs would hold the prompts
    gc.disable()  # the import creates many lasting objects and little garbage
    import litellm

    gc.freeze()
    gc.enable()
    litellm.suppress_debug_info = True  # otherwise each error prints a banner
    litellm.disable_hf_tokenizer_download = True
    # Code may repeat a line many times, which litellm would report as a server error.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # type: ignore[attr-defined]
    return litellm


def wait_until_loaded() -> None:
    """Do nothing. The child answers no call before it has imported litellm."""


def is_provider(name: str) -> bool:
    """Return whether litellm has a provider of this name."""
    return name in load_litellm().provider_list


def add_provider_prefix(name: str) -> str | None:
    """Return a model's name in the form `provider/model`, or None if litellm knows no provider for it."""
    try:
        model, provider, _, _ = load_litellm().get_llm_provider(name)
    except Exception:
        return None
    return f"{provider}/{model}"


def find_missing_keys(model: str) -> list[str]:
    """Return the variables that the model's provider needs, and that are not set."""
    return list(load_litellm().validate_environment(model)["missing_keys"])


def get_table_entry(name: str) -> dict[str, Any]:
    """Return the model's entry in litellm's table, or {}. `get_model_info` would use the network for some providers."""
    return dict(load_litellm().model_cost.get(name) or {})


def set_table_entry(name: str, entry: dict[str, Any]) -> None:
    """Add a model to litellm's table."""
    load_litellm().model_cost[name] = entry


def send_chat(send: Callable[[StreamChunk], None], endpoint: ModelEndpoint, request: ChatRequest) -> None:
    """Send the request once, and pass each chunk of the reply to `send`. Any failure raises `RequestFailed`."""
    if endpoint.base_url:
        os.environ.update(proxy_bypass_variables(endpoint.base_url))
    try:
        with closing(_start_stream(endpoint, request)) as chunks:
            for chunk in chunks:
                send(chunk)
    except Exception as error:
        raise RequestFailed(summarize_error(error)) from None


def has_finish_reason(stream: object) -> bool:
    """Return whether the server itself ended an exhausted litellm stream.

    For some providers, litellm makes up the finish reason "stop" when the connection merely closes. Only two
    undocumented attributes of the stream show the difference. If a version of litellm has neither, the reply counts
    as complete.
    """
    names = ("received_finish_reason", "intermittent_finish_reason")
    reasons = [getattr(stream, name) for name in names if hasattr(stream, name)]
    return not reasons or any(reasons)


def _start_stream(endpoint: ModelEndpoint, request: ChatRequest) -> Generator[StreamChunk, None, None]:
    stream = load_litellm().completion(
        model=endpoint.litellm_model,
        api_base=endpoint.base_url,
        api_key=endpoint.key,
        messages=request.messages,
        stream=True,
        timeout=request.timeout,
        max_retries=0,
        drop_params=True,
        # litellm would silently drop these for a model that it does not know.
        allowed_openai_params=[name for name in _passed_on_parameters(endpoint) if name in request.parameters],
        **request.parameters,
    )
    return _read_litellm_stream(stream)


def _passed_on_parameters(endpoint: ModelEndpoint) -> tuple[str, ...]:
    is_openai_format = endpoint.provider in ("openai", "azure", *load_litellm().openai_compatible_providers)
    is_unknown = endpoint.server or endpoint.thinks is None or not endpoint.window
    return ("tools", "reasoning_effort") if is_openai_format and is_unknown else ()


def _read_litellm_stream(stream: Any) -> Generator[StreamChunk, None, None]:
    """Yield the stream's chunks, and then one with the tool calls and the reasoning, which arrive in fragments."""
    calls: dict[int, tuple[str, str, str]] = {}
    reasoning_chunks = []
    with closing(stream):
        for chunk in stream:
            counts = getattr(chunk, "usage", None)
            usage = (counts.prompt_tokens, counts.completion_tokens) if counts and counts.prompt_tokens else None
            if not chunk.choices:
                yield StreamChunk(usage=usage)
                continue
            delta, arguments = chunk.choices[0].delta, ""
            for part in delta.tool_calls or ():
                call_id, name, earlier = calls.get(part.index, ("", "", ""))
                arguments += (more := part.function.arguments or "")
                calls[part.index] = (call_id or part.id or "", name or part.function.name or "", earlier + more)
            if any(getattr(delta, name, None) for name in _REASONING_FIELDS):
                reasoning_chunks.append(chunk)
            yield StreamChunk(
                text=delta.content or "",
                reasoning=getattr(delta, "reasoning_content", None) or "",
                arguments=arguments,
                cut_off=chunk.choices[0].finish_reason == "length",
                usage=usage,
            )
        if not has_finish_reason(stream):
            raise BrokenStream
    if calls:
        yield StreamChunk(calls=tuple(calls.values()), reasoning_fields=_join_reasoning(reasoning_chunks))


def _join_reasoning(chunks: list[Any]) -> dict[str, Any]:
    """Return the signed or encrypted reasoning in the chunks, as fields of an assistant's message."""
    fields = {
        name: [part for chunk in chunks for part in getattr(chunk.choices[0].delta, name, None) or ()]
        for name in _REASONING_FIELDS
    }
    if fields["thinking_blocks"]:
        message = load_litellm().stream_chunk_builder(chunks).choices[0].message
        fields["thinking_blocks"] = getattr(message, "thinking_blocks", None) or []
    fields["reasoning_details"] = _join_reasoning_details(fields["reasoning_details"])
    # The parts may be litellm's own objects, which the parent could not unpickle without importing it.
    text = json.dumps({name: parts for name, parts in fields.items() if parts}, default=lambda part: part.model_dump())
    return dict(json.loads(text))


def _join_reasoning_details(fragments: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Join the fragments of OpenRouter's reasoning. A signature comes last, and is valid only for the whole text."""
    details: list[dict[str, Any]] = []
    for fragment in fragments:
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(fragment.get("type", ""))
        if key and details and details[-1].get("type") == fragment["type"] and not details[-1].get("signature"):
            text = (details[-1].get(key) or "") + (fragment.get(key) or "")
            details[-1] |= {name: value for name, value in fragment.items() if value} | {key: text}
        else:
            details.append(dict(fragment))
    return details
