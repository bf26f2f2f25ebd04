"""Sends one chat request and streams the reply: directly from Ollama, and through litellm from any other provider.

Ollama's `/api/chat` is called directly because litellm removes `<think>` tags from its stream and passes on their
contents as the answer. Ollama's OpenAI-compatible route is no alternative, because it has no `num_ctx`.
"""

import json
import os
import ssl
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing
from queue import Empty, SimpleQueue
from typing import Any

import httpx

from selfcorrect.core.urls import is_loopback
from selfcorrect.llm import litellm_calls
from selfcorrect.llm.chat import ChatRequest, StreamChunk
from selfcorrect.llm.endpoint import ModelEndpoint, ollama_address
from selfcorrect.llm.errors import BrokenStream, StalledStream
from selfcorrect.llm.litellm_process import litellm_process

# Ollama's option for each OpenAI-style parameter that it has one for.
_OLLAMA_OPTIONS = {
    "temperature": "temperature",
    "seed": "seed",
    "max_tokens": "num_predict",
    "max_completion_tokens": "num_predict",
    "num_ctx": "num_ctx",
}


_Chunks = Generator[StreamChunk, None, None]


class OllamaStreamError(Exception):
    """An error that Ollama reported in the middle of a reply, such as a crash of its model runner."""


def stream_chat(endpoint: ModelEndpoint, request: ChatRequest) -> _Chunks:
    """Send the request once and yield the reply's chunks. Closing the generator closes the connection.

    Errors of httpx pass through, and those of litellm come as `RequestFailed`. `ModelFailure` explains them.

    Raises:
        BrokenStream: The stream ended before the server said that the reply was complete.
        StalledStream: No part of the reply came within the request's timeout.
    """
    if endpoint.is_ollama:
        return _until_stalled(_stream_from_ollama(endpoint, request), request)
    process = litellm_process()
    process.call(litellm_calls.wait_until_loaded)  # the import does not count towards the request's timeout
    return _until_stalled(process.stream(litellm_calls.send_chat, endpoint, request), request)


def _until_stalled(chunks: _Chunks, request: ChatRequest) -> _Chunks:
    """Yield the chunks that hold something. Raise `StalledStream` if none comes in time.

    Keep-alives reset the HTTP client's timeout and never reach us, so the stream is read on another thread. That reads
    only on demand, which leaves it free to close the connection when the caller has enough.
    """
    results: SimpleQueue[StreamChunk | Exception | None] = SimpleQueue()
    demand, is_closed = threading.Semaphore(0), threading.Event()

    def read() -> None:
        try:
            with closing(chunks):
                for chunk in chunks:
                    if chunk != StreamChunk():
                        results.put(chunk)
                        demand.acquire()
                    if is_closed.is_set():
                        break
            results.put(None)
        except Exception as error:
            results.put(error)

    threading.Thread(target=read, daemon=True).start()
    timeout = request.timeout + request.reading_time
    try:
        while result := results.get(timeout=timeout):
            if isinstance(result, Exception):
                raise result
            yield result
            timeout = request.timeout
            demand.release()
    except Empty:
        raise StalledStream from None
    finally:
        is_closed.set()
        demand.release()


def _stream_from_ollama(endpoint: ModelEndpoint, request: ChatRequest) -> _Chunks:
    base_url = endpoint.base_url or ollama_address()
    key = endpoint.key or os.environ.get("OLLAMA_API_KEY", "").strip()
    parameters = request.parameters
    body = {
        "model": endpoint.model,
        "messages": list(_to_ollama_messages(request.messages)),
        "options": {_OLLAMA_OPTIONS[name]: value for name, value in parameters.items() if name in _OLLAMA_OPTIONS},
        "stream": True,
        **{name: parameters[name] for name in ("tools", "think") if name in parameters},
    }
    if "response_format" in parameters:
        body["format"] = parameters["response_format"]["json_schema"]["schema"]
    connection = httpx.stream(
        "POST",
        f"{base_url}/api/chat",
        json=body,
        headers={"Authorization": f"Bearer {key}"} if key else {},
        timeout=request.timeout,
        follow_redirects=True,
        trust_env=not is_loopback(base_url),
        verify=_tls_context(),
    )
    with ExitStack() as stack:
        response = stack.enter_context(connection)
        if not response.is_success:
            response.read()
            message = response.text or response.reason_phrase
            raise httpx.HTTPStatusError(message, request=response.request, response=response)
        return _read_ollama_stream(response, stack.pop_all())


def _read_ollama_stream(response: httpx.Response, connection: ExitStack) -> _Chunks:
    with connection:
        for event in _read_json_lines(response.iter_bytes()):
            if "error" in event:
                raise OllamaStreamError(event["error"])
            yield _parse_ollama_event(event)
            if event.get("done"):
                return
    raise BrokenStream


def _to_ollama_messages(messages: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    """Convert messages from OpenAI's format. Ollama takes arguments as objects, and a result with its tool's name."""
    names = {}
    for message in messages:
        converted = {"role": message["role"], "content": message["content"]}
        for call in message.get("tool_calls", ()):
            names[call["id"]] = call["function"]["name"]
            function = {"name": names[call["id"]], "arguments": json.loads(call["function"]["arguments"])}
            converted.setdefault("tool_calls", []).append({"id": call["id"], "function": function})
        if call_id := message.get("tool_call_id"):
            converted |= {"tool_call_id": call_id, "tool_name": names.get(call_id, "")}
        if thinking := message.get("reasoning_content"):
            converted["thinking"] = thinking
        yield converted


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
    calls = tuple(map(_parse_ollama_call, message.get("tool_calls") or ()))
    return StreamChunk(
        text=message.get("content") or "",
        reasoning=message.get("thinking") or "",
        arguments="".join(arguments for _, _, arguments in calls),
        calls=calls,
        cut_off=event.get("done_reason") == "length",
        usage=(event["prompt_eval_count"], event["eval_count"]) if has_usage else None,
    )


def _parse_ollama_call(call: Mapping[str, Any]) -> tuple[str, str, str]:
    arguments = call["function"].get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return call.get("id") or "", call["function"]["name"], text
