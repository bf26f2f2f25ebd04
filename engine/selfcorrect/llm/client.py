"""The model client: sends a request, reads the streamed reply, and separates answer, reasoning and tool calls."""

import itertools
import re
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Emit, Notice, Streamed
from selfcorrect.llm.chat import ChatRequest, StreamChunk
from selfcorrect.llm.child_process import ChildEnded
from selfcorrect.llm.endpoint import ModelEndpoint
from selfcorrect.llm.errors import ModelFailure
from selfcorrect.llm.model import ModelReply, ModelRequest, ToolCall
from selfcorrect.llm.reasoning import extract_answer, is_looping, looks_like_reasoning
from selfcorrect.llm.request_builder import RequestBuilder
from selfcorrect.llm.retry import send_with_retries
from selfcorrect.llm.streaming import stream_chat
from selfcorrect.llm.tokens import estimate_tokens, was_truncated
from selfcorrect.llm.tool_parser import UNKNOWN_TOOL, read_call, split_tool_calls

_CONTINUATION = re.compile(r"(?:\s*<think>\s*</think>)?\s*(?=\n[ \t]+\S)")
"""The blank text before the function body that continues `reply_start`. Some servers first send empty reasoning."""
_MIN_WINDOW_FOR_TOOLS = 16_384
_LOOP_CHECK_CHARS = 400
_MARKER_CHARS = 200
"""Reasoning in a reply's text is shown as such only if it opens within this many characters."""
_MIN_REASONING_CHARS = 40  # a model that does not think may still write an empty pair of markers
_MAX_SKIPPED_CHARS = 8000
"""How much unwanted text is read to get the count of tokens, which comes last."""


@dataclass
class _RawReply:
    """What a server has sent of one reply."""

    text: str = ""
    reasoning: str = ""
    """The reasoning that came apart from the text."""
    calls: list[tuple[str, str, str]] = field(default_factory=list)
    """The id, name and JSON arguments of each native tool call."""
    reasoning_fields: dict[str, Any] = field(default_factory=dict)
    cut_off: bool = False
    is_looping: bool = False
    usage: tuple[int, int] | None = None

    def add(self, chunk: StreamChunk) -> None:
        self.text += chunk.text
        self.reasoning += chunk.reasoning
        self.calls += chunk.calls
        self.reasoning_fields |= chunk.reasoning_fields
        self.cut_off |= chunk.cut_off
        self.usage = chunk.usage or self.usage

    def count_tokens(self, chat: ChatRequest) -> tuple[int, int]:
        """Return the tokens of the prompt and of the reply: the server's counts, or else estimates."""
        text = self.text.removeprefix(chat.reply_start)
        written = self.reasoning + text + "".join(arguments for _, _, arguments in self.calls)
        return self.usage or (chat.count_tokens(), estimate_tokens(written))


class ModelClient:
    """A `Model` that sends its requests to one endpoint."""

    def __init__(self, endpoint: ModelEndpoint, settings: Settings, emit: Emit) -> None:
        self._builder = RequestBuilder(endpoint, settings, emit)
        self.name = endpoint.name
        self.price = endpoint.price
        self.is_small = endpoint.is_small
        self.window = self._builder.window
        self.reply_tokens = self._builder.reply_tokens
        self.can_use_tools = (
            not endpoint.is_small and endpoint.has_native_tools is not False and self.window >= _MIN_WINDOW_FOR_TOOLS
        )
        self._emit = emit
        self._new_ids = (f"call{number:05}" for number in itertools.count(1))  # Mistral demands 9 letters and digits
        self._starts_in_reasoning = False  # true once a reply has shown that the chat template opens the reasoning

    def count_tokens(self, text: str) -> int:
        return estimate_tokens(text)

    def complete(self, request: ModelRequest) -> ModelReply:
        spent: list[tuple[int, int]] = []
        reply = send_with_retries(lambda: self._send(request, spent), is_wanted=request.is_wanted, emit=self._emit)
        return replace(
            reply,
            prompt_tokens=reply.prompt_tokens + sum(prompt for prompt, _ in spent),
            reply_tokens=reply.reply_tokens + sum(written for _, written in spent),
        )

    def _send(self, request: ModelRequest, spent: list[tuple[int, int]]) -> ModelReply:
        """Send the request, again without whatever the server refuses. Add the tokens of broken replies to `spent`."""
        while True:
            started, chat, raw = time.monotonic(), self._builder.build(request), _RawReply()
            try:
                self._receive(request, chat, raw)
            except ModelFailure as failure:
                if request.tools and failure.unreadable_tool_call:
                    calls = [ToolCall("", UNKNOWN_TOOL, {}, failure.unreadable_tool_call)]
                    return self._to_reply(request, chat, raw, "", calls, started)
                if raw.text or raw.reasoning:
                    spent.append(raw.count_tokens(chat))
                if not self._builder.adapt(chat, failure):
                    raise
            else:
                self._builder.takes_reply_start &= raw.text.startswith(chat.reply_start)
                text, calls = self._separate(request, raw)
                self._report_problems(chat, raw, has_answer=bool(text.strip() or calls))
                return self._to_reply(request, chat, raw, text, calls, started)

    def _receive(self, request: ModelRequest, chat: ChatRequest, raw: _RawReply) -> None:
        """Read the reply into `raw`, until it ends, its reasoning loops, or the caller has enough."""
        in_reasoning, checked_length = False, 0
        with closing(self._stream(chat)) as chunks:
            for chunk in chunks:
                raw.add(chunk)
                # A server that repeats the start, or ignores it, does not begin with an indented line.
                if not raw.text.startswith(chat.reply_start) and (lead := _CONTINUATION.match(raw.text)):
                    raw.text = chat.reply_start + raw.text[lead.end() :]
                if chunk.text and (in_reasoning or len(raw.text) - len(chunk.text) < _MARKER_CHARS):
                    in_reasoning = self._is_in_reasoning(raw)
                if not request.is_silent:
                    self._show(chunk, text_is_reasoning=in_reasoning)
                if (length := len(raw.reasoning) + len(raw.text)) >= checked_length + _LOOP_CHECK_CHARS:
                    checked_length = length
                    raw.is_looping = is_looping(raw.reasoning + raw.text) and not self._partial_answer(raw)
                if raw.is_looping:
                    return
                answer_so_far = self._partial_answer(raw) if chunk.text and request.should_stop else ""
                if answer_so_far and request.should_stop and request.should_stop(answer_so_far):
                    raw.usage = self._wait_for_usage(request, chat, chunks) if self._may_hide_tokens() else None
                    return

    def _stream(self, chat: ChatRequest) -> Generator[StreamChunk, None, None]:
        """Yield the reply's chunks. Only the request's own errors become a `ModelFailure`, not those of listeners."""
        try:
            yield from stream_chat(self._builder.endpoint, chat)
        except ChildEnded:
            raise
        except Exception as error:
            raise ModelFailure(error, self._builder.endpoint, chat.timeout) from None

    def _show(self, chunk: StreamChunk, *, text_is_reasoning: bool) -> None:
        if chunk.reasoning:
            self._emit(Streamed(chunk.reasoning, is_reasoning=True))
        if chunk.text:
            self._emit(Streamed(chunk.text, is_reasoning=text_is_reasoning))
        if chunk.arguments:
            self._emit(Streamed(chunk.arguments))

    def _is_in_reasoning(self, raw: _RawReply) -> bool:
        answer = extract_answer(raw.text)
        if answer.reasoning == "none":
            return self._starts_in_reasoning and not raw.reasoning
        return not answer.text

    def _partial_answer(self, raw: _RawReply) -> str:
        """Return the answer in an unfinished reply, or "" while the text may be reasoning that is not closed yet."""
        answer = extract_answer(raw.text)
        is_past_reasoning = bool(raw.reasoning) or answer.reasoning != "none"
        if not is_past_reasoning and (self._starts_in_reasoning or looks_like_reasoning(raw.text)):
            return ""
        return answer.text

    def _may_hide_tokens(self) -> bool:
        """Return whether the model may have thought more than it showed, as most hosted models do."""
        endpoint = self._builder.endpoint
        if endpoint.thinks is None:
            return endpoint.is_hosted
        return self._builder.thinks and (endpoint.is_hosted or bool(endpoint.price and endpoint.price.reply))

    def _wait_for_usage(self, request: ModelRequest, chat: ChatRequest, rest: Iterator[StreamChunk]) -> tuple[int, int]:
        """Skip to the server's counts of tokens. If they are too far off, assume that the reply used its limit."""
        skipped, usage = 0, None
        limit = chat.count_tokens(), chat.max_tokens
        for chunk in rest:
            skipped += len(chunk.text) + len(chunk.reasoning)
            usage = chunk.usage or usage
            if skipped > _MAX_SKIPPED_CHARS or not request.is_wanted():
                return limit
        return usage or limit

    def _separate(self, request: ModelRequest, raw: _RawReply) -> tuple[str, list[ToolCall]]:
        """Return the answer's text and its tool calls, and note what they show about the model."""
        is_finished = not (raw.cut_off or raw.is_looping)
        answer = extract_answer(raw.text, finished=is_finished)
        text = answer.text if is_finished else self._partial_answer(raw)
        calls = [read_call(*call) for call in raw.calls]
        if calls and raw.cut_off:  # some servers close the JSON of a call that is not complete
            calls[-1] = replace(calls[-1], arguments={}, error="The call was cut off at the output limit.")
        if request.tools and not calls and (is_finished or text):
            text, calls = split_tool_calls(raw.text, request.tools, finished=is_finished)
        if answer.reasoning == "unopened" and not calls:  # in a call, the marker may be part of an argument
            self._starts_in_reasoning = True
        marked_length = 0 if calls else len(raw.text) - len(answer.text)
        self._builder.learn_from_reply(
            has_reasoning=len(raw.reasoning) + marked_length >= _MIN_REASONING_CHARS,
            calls_are_native=bool(raw.calls) if calls else None,
        )
        return text, calls

    def _report_problems(self, chat: ChatRequest, raw: _RawReply, *, has_answer: bool) -> None:
        if (
            raw.usage
            and self._builder.endpoint.is_ollama
            and was_truncated(chat.count_tokens(), raw.usage[0], self.window)
        ):
            problem = f"Ollama read only {raw.usage[0]:,} of about {chat.count_tokens():,} tokens of the prompt."
            advice = "Raise the setting context_window, or use a model with a longer one."
            self._emit(Notice(f"{problem} {advice}", warning=True))
        if has_answer or not (raw.cut_off or raw.is_looping) or self._builder.endpoint.thinks is False:
            return
        if raw.is_looping and not (self._builder.thinks or raw.reasoning or self._is_in_reasoning(raw)):
            self._emit(Notice(f"{self.name} repeated itself, and was stopped.", warning=True))
            return
        if raw.is_looping:
            problem, advice = "repeated itself while thinking, and was stopped", "Lower --thinking."
        else:
            problem = f"spent all {chat.max_tokens:,} tokens of its reply on thinking"
            advice = "Lower --thinking, or raise --reply-tokens and --context-window."
        if self._builder.stop_thinking():
            advice = "From now on it is asked not to think."
        self._emit(Notice(f"{self.name} {problem}. {advice}", warning=True))

    def _to_reply(
        self, request: ModelRequest, chat: ChatRequest, raw: _RawReply, text: str, calls: list[ToolCall], started: float
    ) -> ModelReply:
        calls = list(self._with_unique_ids(calls, request))
        if raw.calls and calls:
            plain = {"reasoning_content": raw.reasoning} if raw.reasoning else {}
            self._builder.keep_reasoning(calls[0].id, plain | raw.reasoning_fields)
        prompt_tokens, reply_tokens = raw.count_tokens(chat)
        return ModelReply(
            text=text,
            cut_off=raw.cut_off,
            prompt_tokens=prompt_tokens,
            reply_tokens=reply_tokens,
            seconds=time.monotonic() - started,
            tool_calls=tuple(calls),
        )

    def _with_unique_ids(self, calls: Iterable[ToolCall], request: ModelRequest) -> Iterator[ToolCall]:
        """Give a new id to each call that has none, or one that the conversation has used already."""
        taken = {"", *(call.id for message in request.history for call in message.tool_calls)}
        for call in calls:
            call_id = next(each for each in itertools.chain([call.id], self._new_ids) if each not in taken)
            taken.add(call_id)
            yield replace(call, id=call_id)
