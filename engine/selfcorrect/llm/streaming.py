"""Sends one chat request and streams the reply: directly from Ollama, and through litellm from any other provider.

Ollama's `/api/chat` is called directly because litellm removes `<think>` tags from its stream and passes on their
contents as the answer. Ollama's OpenAI-compatible route is no alternative, because it has no `num_ctx`.
"""

import json
import os
import ssl
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import httpx

from selfcorrect.core.urls import is_loopback
from selfcorrect.llm.endpoint import ModelEndpoint, ollama_address
from selfcorrect.llm.errors import BrokenStream
from selfcorrect.llm.litellm_loader import load_litellm

# Ollama's option for each OpenAI-style parameter that it has one for.
_OLLAMA_OPTIONS = {
    "temperature": "temperature",
    "seed": "seed",
    "max_tokens": "num_predict",
    "max_completion_tokens": "num_predict",
    "num_ctx": "num_ctx",
}


@dataclass(frozen=True, kw_only=True)
class ChatRequest:
    """A chat request in OpenAI's terms."""

    messages: list[dict[str, str]]
    parameters: Mapping[str, Any]
    timeout: float
    """The longest that the server may stay silent, in seconds."""


@dataclass(frozen=True, kw_only=True)
class StreamChunk:
    """One part of a streamed reply."""

    text: str = ""
    reasoning: str = ""
    cut_off: bool = False
    """The server stopped the reply at the output limit."""
    usage: tuple[int, int] | None = None
    """The server's counts of prompt tokens and of reply tokens."""


class OllamaStreamError(Exception):
    """An error that Ollama reported in the middle of a reply, such as a crash of its model runner."""


def stream_chat(endpoint: ModelEndpoint, request: ChatRequest) -> Generator[StreamChunk, None, None]:
    """Send the request once and yield the reply's chunks. Closing the generator closes the connection.

    Errors of httpx and litellm pass through; `ModelFailure` explains them.

    Raises:
        BrokenStream: The stream ended before the server said that the reply was complete.
    """
    if endpoint.is_ollama:
        return _stream_from_ollama(endpoint, request)
    return _stream_from_litellm(endpoint, request)


def has_finish_reason(stream: object) -> bool:
    """Return whether the server itself ended an exhausted litellm stream.

    For some providers, litellm makes up the finish reason "stop" when the connection merely closes. Only two
    undocumented attributes of the stream show the difference. If a version of litellm has neither, the reply counts
    as complete.
    """
    names = ("received_finish_reason", "intermittent_finish_reason")
    reasons = [getattr(stream, name) for name in names if hasattr(stream, name)]
    return not reasons or any(reasons)


def _stream_from_litellm(endpoint: ModelEndpoint, request: ChatRequest) -> Generator[StreamChunk, None, None]:
    stream = load_litellm().completion(
        model=endpoint.litellm_model,
        api_base=endpoint.base_url,
        api_key=endpoint.key,
        messages=request.messages,
        stream=True,
        timeout=request.timeout,
        max_retries=0,
        drop_params=True,
        **request.parameters,
    )
    with closing(stream):
        yield from map(_parse_litellm_chunk, stream)
        if not has_finish_reason(stream):
            raise BrokenStream


def _parse_litellm_chunk(chunk: Any) -> StreamChunk:
    counts = getattr(chunk, "usage", None)
    usage = (counts.prompt_tokens, counts.completion_tokens) if counts and counts.prompt_tokens else None
    if not chunk.choices:
        return StreamChunk(usage=usage)
    choice = chunk.choices[0]
    return StreamChunk(
        text=choice.delta.content or "",
        reasoning=getattr(choice.delta, "reasoning_content", None) or "",
        cut_off=choice.finish_reason == "length",
        usage=usage,
    )


def _stream_from_ollama(endpoint: ModelEndpoint, request: ChatRequest) -> Generator[StreamChunk, None, None]:
    base_url = endpoint.base_url or ollama_address()
    key = endpoint.key or os.environ.get("OLLAMA_API_KEY", "").strip()
    options = {_OLLAMA_OPTIONS[name]: value for name, value in request.parameters.items() if name in _OLLAMA_OPTIONS}
    with httpx.stream(
        "POST",
        f"{base_url}/api/chat",
        json={"model": endpoint.model, "messages": request.messages, "options": options, "stream": True},
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=request.timeout,
        follow_redirects=True,
        trust_env=not is_loopback(base_url),
        verify=_tls_context(),
    ) as response:
        if not response.is_success:
            response.read()
            message = response.text or response.reason_phrase
            raise httpx.HTTPStatusError(message, request=response.request, response=response)
        for event in _read_json_lines(response.iter_bytes()):
            if "error" in event:
                raise OllamaStreamError(event["error"])
            yield _parse_ollama_event(event)
            if event.get("done"):
                return
    raise BrokenStream


def _tls_context() -> ssl.SSLContext:
    """Return the TLS settings from the variables that litellm reads for every other provider."""
    verify = os.environ.get("SSL_VERIFY", "")
    authorities = next(filter(os.path.isfile, (verify, os.environ.get("SSL_CERT_FILE", ""))), None)
    if authorities and verify.lower() != "false":
        context = ssl.create_default_context(cafile=authorities)
    else:
        context = httpx.create_ssl_context(verify=verify.lower() != "false", trust_env=False)
    if client_certificate := os.environ.get("SSL_CERTIFICATE"):
        context.load_cert_chain(client_certificate)
    return context


def _read_json_lines(blocks: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    """Parse newline-delimited JSON. httpx's `iter_lines` would also split at Unicode line breaks inside a string."""
    pending = b""
    for block in blocks:
        *lines, pending = (pending + block).split(b"\n")
        yield from (_parse_json_line(line) for line in lines if line.strip())
    if pending.strip():
        yield _parse_json_line(pending)


def _parse_json_line(line: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError):
        raise BrokenStream from None


def _parse_ollama_event(event: Mapping[str, Any]) -> StreamChunk:
    message = event.get("message") or {}
    has_usage = event.get("prompt_eval_count") and "eval_count" in event
    return StreamChunk(
        text=message.get("content") or "",
        reasoning=message.get("thinking") or "",
        cut_off=event.get("done_reason") == "length",
        usage=(event["prompt_eval_count"], event["eval_count"]) if has_usage else None,
    )
