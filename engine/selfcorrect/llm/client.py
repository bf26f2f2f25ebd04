"""A model behind litellm."""

import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from selfcorrect.core.events import Emit, Notice, Streamed
from selfcorrect.core.settings import Settings
from selfcorrect.llm.address import bypass_proxies
from selfcorrect.llm.endpoint import Endpoint
from selfcorrect.llm.failures import BrokenStream, Failure
from selfcorrect.llm.library import load_litellm, make_known
from selfcorrect.llm.model import Reply, Request
from selfcorrect.llm.reasoning import extract_answer, sounds_like_reasoning
from selfcorrect.llm.tokens import count_tokens, reply_tokens_for, was_truncated, window_for

BACKOFF = (0.5, 2.0, 6.0)
LONGEST_WAIT = 120
_DISPENSABLE = ("temperature", "seed", "stream_options", "max_tokens", "grammar")
# In llama.cpp's GBNF: any text in which no line that ends in a colon is followed by a triple quote or a comment.
_NO_DOCSTRINGS = r"""
root ::= (plain | heading)* [^\n]*
plain ::= ([^\n]* [^:\n])? "\n"
heading ::= [^\n]* ":\n" [ \t\n]* ([^ \t\n"'#] | "\"" [^"] | "'" [^'])
"""


@dataclass(frozen=True)
class _Piece:
    text: str = ""
    reasoning: str = ""
    cut_off: bool = False
    usage: tuple[int, int] | None = None


class _RequestFailed(Exception):
    """Tells litellm's errors from those of the caller's listeners, which must pass untouched."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Client:
    def __init__(self, endpoint: Endpoint, settings: Settings, emit: Emit) -> None:
        self.name = endpoint.name
        self.price = endpoint.price
        self.is_small = endpoint.is_small
        self.window = window_for(endpoint, settings, emit)
        self.reply_tokens = reply_tokens_for(endpoint, settings, self.window)
        self._endpoint, self._settings, self._emit = endpoint, settings, emit
        self._refused: set[str] = set()
        self._starts_in_reasoning = False  # true once a reply has shown that the chat template opens the reasoning
        if endpoint.base:
            bypass_proxies(endpoint.base)

    def count(self, text: str) -> int:
        return count_tokens(text)

    def complete(self, request: Request) -> Reply:
        backoff = iter(BACKOFF)
        while True:
            try:
                return self._read(request)
            except _RequestFailed as failed:
                failure = failed.failure
            if refused := {name for name in _DISPENSABLE if failure.refuses(name)} - self._refused:
                self._refused |= refused
                continue
            pause = next(backoff, None) if failure.transient else None
            if pause is None or (pause := max(pause, failure.retry_after or 0)) > LONGEST_WAIT:
                raise failure.error
            if request.is_wanted():
                self._emit(Notice(f"{str(failure.error).rpartition('. ')[0]}. Trying again in {pause:.3g} s.", True))
                time.sleep(pause)
            if not request.is_wanted():
                raise failure.error

    def _read(self, request: Request) -> Reply:
        load_litellm()
        if self._endpoint.is_ollama:
            make_known(self._endpoint.route)
        started = time.monotonic()
        text, reasoning, cut_off, usage = "", "", False, None
        with closing(self._stream(request)) as pieces:
            for piece in pieces:
                text, reasoning = text + piece.text, reasoning + piece.reasoning
                cut_off, usage = cut_off or piece.cut_off, piece.usage or usage
                if piece.reasoning or piece.text:
                    self._emit(Streamed(piece.reasoning + piece.text))
                so_far = self._partial_answer(text, reasoning) if piece.text and request.enough else ""
                if so_far and request.enough and request.enough(so_far):
                    break
        answer = extract_answer(text, finished=not cut_off)
        self._starts_in_reasoning |= answer.reasoning == "unopened"
        sent = self.count(request.system) + self.count(request.user)
        if usage and self._endpoint.is_ollama and was_truncated(sent, usage[0], self.window):
            advice = "Raise the setting context_window, or use a model with a longer one."
            self._emit(Notice(f"Ollama read only {usage[0]:,} of about {sent:,} tokens of the prompt. {advice}", True))
        prompt_tokens, reply_tokens = usage or (sent, self.count(reasoning + text))
        text = self._partial_answer(text, reasoning) if cut_off else answer.text
        return Reply(text, cut_off, prompt_tokens, reply_tokens, time.monotonic() - started)

    def _partial_answer(self, text: str, reasoning: str) -> str:
        """The answer in an unfinished reply. Empty while the text may be reasoning that has not been closed yet."""
        answer = extract_answer(text)
        is_past_reasoning = bool(reasoning) or answer.reasoning != "none"
        return (
            answer.text if is_past_reasoning or not (self._starts_in_reasoning or sounds_like_reasoning(text)) else ""
        )

    def _stream(self, request: Request) -> Generator[_Piece, None, None]:
        try:
            with closing(load_litellm().completion(**self._arguments(request))) as stream:
                yield from map(_piece, stream)
                # For some providers, litellm makes up a "stop" when a stream merely ends.
                if not (stream.received_finish_reason or stream.intermittent_finish_reason):
                    raise BrokenStream
        except Exception as error:
            raise _RequestFailed(Failure(error, self._endpoint, self._settings.model_timeout)) from None

    def _arguments(self, request: Request) -> dict[str, Any]:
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
            "model": self._endpoint.route,
            "api_base": self._endpoint.base,
            "api_key": self._endpoint.key,
            "messages": [{"role": role, "content": _sendable(text)} for role, text in roles.items() if text],
            "stream": True,
            "timeout": self._settings.model_timeout,
            "max_retries": 0,
            "drop_params": True,
            **{name: value for name, value in wishes.items() if value is not None and name not in self._refused},
        }


def _piece(chunk: Any) -> _Piece:
    counts = getattr(chunk, "usage", None)
    usage = (counts.prompt_tokens, counts.completion_tokens) if counts and counts.prompt_tokens else None
    if not chunk.choices:
        return _Piece(usage=usage)
    choice = chunk.choices[0]
    reasoning = getattr(choice.delta, "reasoning_content", None)
    return _Piece(choice.delta.content or "", reasoning or "", choice.finish_reason == "length", usage)


def _sendable(text: str) -> str:
    """Text from undecodable files may hold lone surrogates, which UTF-8 cannot carry."""
    return text.encode(errors="replace").decode()
