"""The conversation with a model that has tools, and how it is fitted into the model's window.

When the window is full, the oldest steps first lose their code and output, and are then dropped. The task and the last
verdict always stay. Room is made for several steps at once, so that the server's cache of the prompt mostly holds.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from selfcorrect.authors.stepwise.prompts import Prompt, find_shown_excerpts, render_to_fit
from selfcorrect.authors.stepwise.session import ChatRequest, ModelSession, count_request_tokens
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import truncate
from selfcorrect.llm import Message, Model, ModelReply, ModelRequest, ToolCall

SeenLines = Mapping[str, Collection[str]]
"""The lines of each file that the model has read or written."""

REMOVED = "[removed to save room]"

_TASK_SHARE = 0.55
"""The share of the room that the task and its code may take. The rest is for the work."""
_MAX_TASK_TOKENS = 12_000
"""Every step sends the task again, and the model can read what it lacks."""
_SHARE_AFTER_SHORTENING = 0.7
_MAX_RESULT_BYTES = 24_000
_SHORT_TEXT = 400  # characters
_MAX_LISTED_CALLS = 15
_TOKENS_FOR_DROPPED_STEPS = 500


@dataclass(frozen=True)
class ToolResult:
    """The answer to a tool call. Its first line says what happened."""

    text: str
    succeeded: bool = True
    seen: SeenLines = field(default_factory=dict)


@dataclass(frozen=True)
class _Turn:
    """A message to the model, or a reply with the results of its calls."""

    kind: Literal["task", "verdict", "note", "reply"] = "note"
    text: str = ""
    shown: SeenLines = field(default_factory=dict)
    """The code in `text`."""
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()

    def messages(self) -> Iterator[Message]:
        if self.text or self.calls:
            yield Message("assistant" if self.kind == "reply" else "user", self.text, self.calls)
        for call, result in zip(self.calls, self.results, strict=True):
            yield Message("tool", result.text, tool_call_id=call.id)


@dataclass
class Conversation:
    """The turns so far, and the message that the next step starts with."""

    session: ModelSession
    _turns: list[_Turn] = field(default_factory=list)
    _next: _Turn = field(default_factory=_Turn)
    _task: Prompt | None = None
    _instructions: Callable[..., str] | None = None
    # The next three depend on the model. They are journalled, so that a resumed run acts the same without one.
    _shortened: int = 0
    """The number of turns, from the start, that have lost their code and output."""
    _dropped: int = 0
    _room: int = 0

    def set_task(self, prompt: Prompt, instructions: Callable[..., str]) -> None:
        """Start the next step with `prompt`, which replaces the earlier task and its code.

        `instructions` returns the text to follow the prompt. Its keyword `small` says whether the model is small.
        """
        earlier = _Turn("note", f"An earlier request {REMOVED}")
        self._turns = [earlier if turn.kind == "task" else turn for turn in self._turns]
        self._task, self._instructions, self._next = prompt, instructions, _Turn("task", self._next.text)

    def tell(self, text: str, *, is_verdict: bool = False) -> None:
        """Add `text` to the next message. The last verdict stays in the window for as long as the task does."""
        kind = "verdict" if is_verdict and self._next.kind == "note" else self._next.kind
        self._next = _Turn(kind, _join(self._next.text, text))

    def ask(self, purpose: str, description: str, journal_key: str, request: ModelRequest) -> ModelReply:
        """Return the model's next reply. `request` gives the system prompt, the tools and the temperature."""
        reply, message, layout = self.session.chat(purpose, description, journal_key, partial(self._compose, request))
        self._shortened, self._dropped, self._room = layout["shortened"], layout["dropped"], layout["room"]
        excerpts = find_shown_excerpts(message, self._task) if self._task and self._next.kind == "task" else ()
        shown = {excerpt.path: excerpt.code.split("\n") for excerpt in excerpts}
        text = reply.text.strip() or ("" if reply.tool_calls else "(no answer)")  # providers refuse an empty message
        self._turns += _Turn(self._next.kind, message, shown), _Turn("reply", text, calls=reply.tool_calls)
        self._next = _Turn()
        return reply

    def answer(self, results: Sequence[ToolResult]) -> None:
        """Give the result of each call in the last reply."""
        self._turns[-1] = replace(self._turns[-1], results=results)

    def mark_seen(self, lines: SeenLines) -> None:
        """Count `lines` as seen, because the last reply has written them."""
        self._turns[-1] = replace(self._turns[-1], shown=lines)

    @property
    def seen(self) -> SeenLines:
        """The lines that are still in the model's window."""
        seen = defaultdict[str, set[str]](set)
        for turn in self._turns[self._shortened :]:
            for part in (turn.shown, *(result.seen for result in turn.results)):
                for path, lines in part.items():
                    seen[path].update(lines)
        return dict(seen)

    @property
    def max_result_bytes(self) -> int:
        """The size of the results of one reply. At some three bytes a token, that is a third of the room."""
        return min(self._room, _MAX_RESULT_BYTES)

    def _compose(self, request: ModelRequest, model: Model) -> ChatRequest:
        """Add the conversation to `request`, shortened until it fits the window of `model`."""
        room = model.window - model.reply_tokens - count_request_tokens(model, request)
        message = self._next.text
        if self._next.kind == "task":
            message = _join(self._render_task(model, room), message)
        turns = [*self._turns, replace(self._next, text=message)]
        pinned = _pinned_turns(turns)
        shortened, dropped, last_reply = self._shortened, self._dropped, len(self._turns) - 1

        def form(index: int) -> _Turn:
            turn = turns[index]
            if index >= shortened or (index in pinned and turn.kind == "verdict"):
                return turn
            if index in pinned:
                return replace(turn, text=self._render_task(model, room, with_code=False))
            return _Turn() if index < dropped else _shorten(turn)

        def size(index: int) -> int:
            return count_request_tokens(model, ModelRequest("", "", 0, history=list(form(index).messages())))

        sizes = list(map(size, range(len(turns))))
        limit = room - _TOKENS_FOR_DROPPED_STEPS * bool(self._turns)
        goal = limit if sum(sizes) <= limit else limit * _SHARE_AFTER_SHORTENING
        while sum(sizes) > goal and shortened < last_reply:
            shortened += 1
            sizes[shortened - 1] = size(shortened - 1)
        while sum(sizes) > goal and dropped < last_reply:
            dropped += 1
            sizes[dropped - 1] = size(dropped - 1)
        if sum(sizes) > limit and shortened == last_reply:
            shortened += 1
            sizes[last_reply] = size(last_reply)
        if sum(sizes) > room:
            raise _window_too_small(model)

        forms = list(map(form, range(len(turns))))
        forms.insert(dropped, _Turn("note", _describe_dropped(turns[:dropped])))
        first, *history = _merge_user_messages(each for turn in forms for each in turn.messages())
        layout = {"shortened": shortened, "dropped": dropped, "room": room}
        return ChatRequest(replace(request, user=first.content, history=history), message, layout)

    def _render_task(self, model: Model, room: int, *, with_code: bool = True) -> str:
        assert self._task
        assert self._instructions
        prompt = self._task if with_code else replace(self._task, passages=())
        instructions = _join("" if with_code else f"The code was {REMOVED}.", self._instructions(small=model.is_small))
        room -= model.count_tokens(f"{instructions}\n\n{self._next.text}")
        for max_tokens in (min(int(room * _TASK_SHARE), _MAX_TASK_TOKENS), room * 9 // 10):
            try:
                return _join(render_to_fit(prompt, model, max_tokens), instructions)
            except UsageError:  # the request itself is long
                continue
        raise _window_too_small(model)


def _window_too_small(model: Model) -> UsageError:
    return UsageError(
        f"The {model.window:,} tokens of {model.name} do not hold the request beside the tools and a reply. "
        "Raise --context-window, or use --author stepwise."
    )


def _pinned_turns(turns: Sequence[_Turn]) -> set[int]:
    """Return the index of the task, and of the last verdict since."""
    last = {turn.kind: index for index, turn in enumerate(turns)}
    return {last["task"], max(last["task"], last.get("verdict", 0))}


def _shorten(turn: _Turn) -> _Turn:
    """Return a turn without its code and output. The model's own words are its notes, so more of those are kept."""

    def short(text: str) -> str:
        first_line = truncate(text.partition("\n")[0], _SHORT_TEXT)
        return text if len(text) <= _SHORT_TEXT else f"{first_line}\n{REMOVED}"

    def without_text(call: ToolCall) -> ToolCall:
        arguments = {key: REMOVED if len(str(value)) > _SHORT_TEXT else value for key, value in call.arguments.items()}
        return replace(call, arguments=arguments)

    return _Turn(
        turn.kind,
        truncate(turn.text, 2 * _SHORT_TEXT) if turn.kind == "reply" else short(turn.text),
        calls=[without_text(call) for call in turn.calls],
        results=[ToolResult(short(result.text)) for result in turn.results],
    )


def _describe_dropped(turns: Sequence[_Turn]) -> str:
    """List the last of the calls that were dropped, so that the model does not repeat them."""
    if not turns:
        return ""
    results = [pair for turn in turns for pair in zip(turn.calls, turn.results, strict=True)][-_MAX_LISTED_CALLS:]
    lines = (truncate(f"- {call.name}: {result.text}".partition("\n")[0], 70) for call, result in results)
    return "\n".join([f"Earlier steps were {REMOVED}. Your changes to files are in place.", *lines])


def _merge_user_messages(messages: Iterable[Message]) -> list[Message]:
    """Join user messages that follow each other, which some chat templates refuse."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role == "user":
            message = Message("user", _join(merged.pop().content, message.content))
        merged.append(message)
    return merged


def _join(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
