"""A model behind litellm."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Emit, Notice, Streamed
from selfcorrect.llm.endpoint import ModelEndpoint, bypass_proxies
from selfcorrect.llm.errors import BrokenStream, ModelFailure
from selfcorrect.llm.litellm_loader import load_litellm, register_model
from selfcorrect.llm.model import ModelReply, ModelRequest
from selfcorrect.llm.reasoning import extract_answer, looks_like_reasoning
from selfcorrect.llm.tokens import choose_context_window, choose_reply_tokens, estimate_tokens, was_truncated

BACKOFF = (0.5, 2.0, 6.0)
MAX_RETRY_WAIT = 120
_OPTIONAL_PARAMETERS = ("temperature", "seed", "stream_options", "max_tokens", "grammar")
# In llama.cpp's GBNF: any text in which no line that ends in a colon is followed by a triple quote or a comment.
_NO_DOCSTRINGS = r"""
root ::= (plain | heading)* [^\n]*
plain ::= ([^\n]* [^:\n])? "\n"
heading ::= [^\n]* ":\n" [ \t\n]* ([^ \t\n"'#] | "\"" [^"] | "'" [^'])
"""


@dataclass(frozen=True)
class _StreamChunk:
    text: str = ""
    reasoning: str = ""
    cut_off: bool = False
    usage: tuple[int, int] | None = None


class _RequestFailed(Exception):
    """Tells litellm's errors from those of the caller's listeners, which must pass untouched."""

    def __init__(self, failure: ModelFailure) -> None:
        self.failure = failure


class LiteLLMClient:
    def __init__(self, endpoint: ModelEndpoint, settings: Settings, emit: Emit) -> None:
        self.name = endpoint.name
        self.price = endpoint.price
        self.is_small = endpoint.is_small
        self.window = choose_context_window(endpoint, settings, emit)
        self.reply_tokens = choose_reply_tokens(endpoint, settings, self.window)
        self._endpoint, self._settings, self._emit = endpoint, settings, emit
        self._refused: set[str] = set()
        self._starts_in_reasoning = False  # true once a reply has shown that the chat template opens the reasoning
        if endpoint.base_url:
            bypass_proxies(endpoint.base_url)

    def count_tokens(self, text: str) -> int:
        return estimate_tokens(text)

    def complete(self, request: ModelRequest) -> ModelReply:
        backoff = iter(BACKOFF)
        while True:
            try:
                return self._read(request)
            except _RequestFailed as failed:
                failure = failed.failure
            if refused := {name for name in _OPTIONAL_PARAMETERS if failure.rejects_parameter(name)} - self._refused:
                self._refused |= refused
                continue
            pause = next(backoff, None) if failure.is_transient else None
            if pause is None or (pause := max(pause, failure.retry_after or 0)) > MAX_RETRY_WAIT:
                raise failure.error
            if request.is_wanted():
                self._emit(Notice(f"{str(failure.error).rpartition('. ')[0]}. Trying again in {pause:.3g} s.", True))
                time.sleep(pause)
            if not request.is_wanted():
                raise failure.error

    def _read(self, request: ModelRequest) -> ModelReply:
        load_litellm()
        if self._endpoint.is_ollama:
            register_model(self._endpoint.litellm_model)
        started = time.monotonic()
        text, reasoning, cut_off, usage = "", "", False, None
        with closing(self._stream(request)) as pieces:
            for piece in pieces:
                text, reasoning = text + piece.text, reasoning + piece.reasoning
                cut_off, usage = cut_off or piece.cut_off, piece.usage or usage
                if piece.reasoning or piece.text:
                    self._emit(Streamed(piece.reasoning + piece.text))
                so_far = self._partial_answer(text, reasoning) if piece.text and request.should_stop else ""
                if so_far and request.should_stop and request.should_stop(so_far):
                    break
        answer = extract_answer(text, finished=not cut_off)
        self._starts_in_reasoning |= answer.reasoning == "unopened"
        sent = self.count_tokens(request.system) + self.count_tokens(request.user)
        if usage and self._endpoint.is_ollama and was_truncated(sent, usage[0], self.window):
            advice = "Raise the setting context_window, or use a model with a longer one."
            self._emit(Notice(f"Ollama read only {usage[0]:,} of about {sent:,} tokens of the prompt. {advice}", True))
        prompt_tokens, reply_tokens = usage or (sent, self.count_tokens(reasoning + text))
        text = self._partial_answer(text, reasoning) if cut_off else answer.text
        return ModelReply(text, cut_off, prompt_tokens, reply_tokens, time.monotonic() - started)

    def _partial_answer(self, text: str, reasoning: str) -> str:
        """The answer in an unfinished reply. Empty while the text may be reasoning that has not been closed yet."""
        answer = extract_answer(text)
        is_past_reasoning = bool(reasoning) or answer.reasoning != "none"
        return answer.text if is_past_reasoning or not (self._starts_in_reasoning or looks_like_reasoning(text)) else ""

    def _stream(self, request: ModelRequest) -> Generator[_StreamChunk, None, None]:
        try:
            with closing(load_litellm().completion(**self._arguments(request))) as stream:
                yield from map(_parse_chunk, stream)
                # For some providers, litellm makes up a "stop" when a stream merely ends.
                if not (stream.received_finish_reason or stream.intermittent_finish_reason):
                    raise BrokenStream
        except Exception as error:
            raise _RequestFailed(ModelFailure(error, self._endpoint, self._settings.model_timeout)) from None

    def _arguments(self, request: ModelRequest) -> dict[str, Any]:
        roles = {"system": request.system, "user": request.user}
        wishes = {
            "temperature": request.temperature,
            "seed": self._settings.seed if request.seed is None else request.seed,
            "stream_options": {"include_usage": True},
            "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens": request.max_tokens,
            # Always the same value: Ollama loads the model again whenever it changes.
            "num_ctx": self.window if self._endpoint.is_ollama else None,
            "grammar": _NO_DOCSTRINGS if request.no_docstrings and self._endpoint.is_llama_cpp else None,
        }
        return {
            "model": self._endpoint.litellm_model,
            "api_base": self._endpoint.base_url,
            "api_key": self._endpoint.key,
            "messages": [{"role": role, "content": _sendable(text)} for role, text in roles.items() if text],
            "stream": True,
            "timeout": self._settings.model_timeout,
            "max_retries": 0,
            "drop_params": True,
            **{name: value for name, value in wishes.items() if value is not None and name not in self._refused},
        }


def _parse_chunk(chunk: Any) -> _StreamChunk:
    counts = getattr(chunk, "usage", None)
    usage = (counts.prompt_tokens, counts.completion_tokens) if counts and counts.prompt_tokens else None
    if not chunk.choices:
        return _StreamChunk(usage=usage)
    choice = chunk.choices[0]
    reasoning = getattr(choice.delta, "reasoning_content", None)
    return _StreamChunk(choice.delta.content or "", reasoning or "", choice.finish_reason == "length", usage)


def _sendable(text: str) -> str:
    """Text from undecodable files may hold lone surrogates, which UTF-8 cannot carry."""
    return text.encode(errors="replace").decode()
