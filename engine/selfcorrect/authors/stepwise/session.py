"""Model calls, with the budget enforced and each reply recorded in the run's journal."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from typing import Any

from selfcorrect.authors.stepwise.batching import BatchSizer, call_together
from selfcorrect.authors.stepwise.excerpts import Excerpt
from selfcorrect.authors.stepwise.prompts import Prompt, find_shown_excerpts, render_to_fit
from selfcorrect.authors.stepwise.reply_parser import starts_with_code
from selfcorrect.authors.stepwise.stop_conditions import is_repeating, may_be_reasoning
from selfcorrect.core.budget import Budget
from selfcorrect.core.events import Emit, Notice, Replied, Step, ignore_event
from selfcorrect.core.interaction import Journal
from selfcorrect.core.verdict import format_paths
from selfcorrect.llm import Model, ModelReply, ModelRequest, ModelSet, ToolCall
from selfcorrect.project.masking import SecretMasks
from selfcorrect_prompts import render
from selfcorrect_sandboxes import cancellation

_MESSAGE_OVERHEAD_TOKENS = 16


@dataclass(frozen=True)
class PromptReply(ModelReply):
    """A model's reply, with the excerpts that its prompt showed."""

    shown: tuple[Excerpt, ...] = ()
    is_recalled: bool = False
    """Whether it came from the journal."""


@dataclass(frozen=True)
class ChatRequest:
    """A request that is fitted to one model. The session adds the reply's limit, the seed and the time limit."""

    request: ModelRequest
    message: str
    """The text that is new in this request. Reports show it as the prompt."""
    layout: Mapping[str, int] = field(default_factory=dict)
    """How it was fitted. This is journalled, since a resumed run may have no model to fit it to."""
    is_repeated: bool = False


Composer = Callable[[Model], ChatRequest]


@dataclass(frozen=True)
class _Exchange:
    """A finished call, as it is reported and as the author gets it."""

    call: Replied
    reply: ModelReply
    is_small: bool
    layout: Mapping[str, int]

    def to_record(self) -> dict[str, Any]:
        """Return the entry for the journal, which has every field of the call and of the reply."""
        details = asdict(self.reply)
        del details["text"]
        return {**details, **asdict(self.call), "is_small": self.is_small, "layout": dict(self.layout)}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "_Exchange":
        """Read an entry of the journal. One of an earlier version lacks the fields that have defaults."""

        def values(kind: type) -> dict[str, Any]:
            return {each.name: record[each.name] for each in fields(kind) if each.name in record}

        call = replace(Replied(**values(Replied)), recalled=True)
        tool_calls = tuple(ToolCall(**each) for each in record.get("tool_calls", ()))
        reply = replace(ModelReply(text=call.reply, **values(ModelReply)), tool_calls=tool_calls)
        return cls(call, reply, record["is_small"], record.get("layout", {}))


@dataclass
class ModelSession:
    """The model calls of one run. A resumed run takes its replies from the journal."""

    get_models: Callable[[], ModelSet]
    """Called only when a model is needed, since starting one is slow."""
    emit: Emit
    journal: Journal
    budget: Budget
    seed: int | None
    masks: SecretMasks = field(default_factory=SecretMasks)
    """The masks that the models' requests get."""
    model_name: str | None = None
    """The name of the model that writes the code, once it has replied."""
    is_small: bool = False
    """Whether that model is small. It is journalled, so a resumed run acts the same without starting a model."""
    is_escalated: bool = False
    """Whether the escalation model has taken over."""
    reply_tokens: int = 0
    """The tokens of all replies so far."""
    _calls: int = 0
    _cut_files: set[str] = field(default_factory=set)
    _delegate: Callable[[Prompt], PromptReply | None] | None = None
    _batches: BatchSizer = field(default_factory=BatchSizer)
    _spare_replies: dict[tuple[str, float], list[_Exchange]] = field(default_factory=dict)
    """The replies of a batch that have not been asked for yet, by their prompt and temperature."""

    def ask(self, prompt: Prompt) -> PromptReply:
        """Return the reply to `prompt`, from the journal if it is there and otherwise from a model."""
        if self._delegate and (reply := self._delegate(prompt)):
            return reply
        compose = partial(_compose_prompt, prompt)
        exchange = self._exchange(prompt.template, prompt.description, prompt.journal_key, compose, prompt.for_analyzer)
        reply = _to_reply(exchange, prompt)
        self._report_cut_files(prompt, reply)
        return reply

    def chat(
        self, purpose: str, description: str, journal_key: str, compose: Composer
    ) -> tuple[ModelReply, str, Mapping[str, int]]:
        """Take one step of a conversation. Return the reply, with the `message` and `layout` of its request."""
        exchange = self._exchange(purpose, description, journal_key, compose, for_analyzer=False)
        return _without_unfinished_reasoning(exchange.reply), exchange.call.prompt, exchange.layout

    @contextmanager
    def delegating(self, answer: Callable[[Prompt], PromptReply | None]) -> Iterator[None]:
        """Within the block, have `answer` reply to each prompt. If it returns None, the model is asked as usual."""
        self._delegate = answer
        try:
            yield
        finally:
            self._delegate = None

    def current_model(self, *, for_analyzer: bool = False) -> Model:
        """Return the model that the next request would go to, starting it if needed."""
        self.budget.check_time()
        models = self.get_models()
        if for_analyzer and models.analyzer is not models.author:
            return models.analyzer
        if self.is_escalated and models.open_escalation_model:
            return models.open_escalation_model()
        return models.author

    def _report_cut_files(self, prompt: Prompt, reply: PromptReply) -> None:
        """Warn, once for each, of the files of `--file` that a prompt did not show whole."""
        whole = {excerpt.path for excerpt in reply.shown if excerpt.whole}
        if cut := sorted(set(prompt.required_files) - whole - self._cut_files):
            self._cut_files.update(cut)
            problem = f"The model did not see all of {format_paths(cut)} (--file), for lack of room."
            self.emit(Notice(f"{problem} Name fewer or smaller files, or raise --context-window.", warning=True))

    def _exchange(
        self, purpose: str, description: str, journal_key: str, compose: Composer, for_analyzer: bool
    ) -> _Exchange:
        seed = _call_seed(self.seed, self._calls)
        self._calls += 1
        if recorded := self.journal.lookup(journal_key):
            self.emit(Step(description))
            exchange = _Exchange.from_record(recorded)
        else:
            model = self.current_model(for_analyzer=for_analyzer)
            chat = compose(model)
            # A batch's unused replies are never counted, so batches need a free model and no token budget.
            if chat.is_repeated and self.budget.max_tokens is None and self.budget.cost == 0:
                exchange = self._next_of_batch(model, chat, purpose, description, seed)
            else:
                exchange = _call_model(model, chat, purpose, description, self.budget, self.emit, seed)
            self.journal.record(journal_key, exchange.to_record())
        _record_usage(exchange.call, self.budget, self.emit)
        self.reply_tokens += exchange.call.reply_tokens
        if not (for_analyzer and self.model_name):
            self.model_name, self.is_small = exchange.call.model, exchange.is_small
        return exchange

    def _next_of_batch(
        self, model: Model, chat: ChatRequest, purpose: str, description: str, seed: int | None
    ) -> _Exchange:
        """Return a spare reply to the request, or else the first of a new batch."""

        def call(number: int) -> _Exchange:
            own = replace(chat, request=replace(chat.request, is_silent=number > 0))
            emit, own_seed = ignore_event if number else self.emit, None if seed is None else seed + number
            return _call_model(model, own, purpose, description, self.budget, emit, own_seed)

        if spares := self._spare_replies.get(key := (chat.message, chat.request.temperature)):
            self.emit(Step(description))
            return spares.pop(0)
        batch = call_together(call, self._batches.size)
        self._batches.record([exchange.reply for exchange in batch])
        self._spare_replies[key] = batch[1:]
        return batch[0]


def ask_once(model: Model, prompt: Prompt, *, budget: Budget, emit: Emit, seed: int | None) -> PromptReply:
    """Return the reply of `model` to one prompt, without a session or a journal."""
    budget.check_time()
    chat = _compose_prompt(prompt, model)
    exchange = _call_model(model, chat, prompt.template, prompt.description, budget, emit, _call_seed(seed, 0))
    _record_usage(exchange.call, budget, emit)
    return _to_reply(exchange, prompt)


def count_request_tokens(model: Model, request: ModelRequest) -> int:
    """Estimate the size of a request, with its history, its tools and the markers of the chat template."""
    texts = [text for text in (request.system, request.user) if text]
    texts += (json.dumps(asdict(tool)) for tool in request.tools)
    for message in request.history:
        texts.append(message.content)
        texts += (json.dumps([call.name, call.arguments], ensure_ascii=False) for call in message.tool_calls)
    return sum(model.count_tokens(text) + _MESSAGE_OVERHEAD_TOKENS for text in texts)


def _call_seed(seed: int | None, earlier_calls: int) -> int | None:
    """Derive a different seed for each call from the user's seed."""
    return None if seed is None else seed * 1000 % 2**30 + earlier_calls


def _compose_prompt(prompt: Prompt, model: Model) -> ChatRequest:
    """Render `prompt` as a request of its own, which fills the model's window as far as it can."""
    system = render("system", **prompt.variables)
    fits = model.count_tokens(prompt.reply_start) < model.reply_tokens // 2
    reply_start = prompt.reply_start if model.is_small and fits else ""
    overhead = model.count_tokens(system + reply_start) + 2 * _MESSAGE_OVERHEAD_TOKENS
    user = render_to_fit(prompt, model, model.window - model.reply_tokens - overhead)

    def should_stop(text: str) -> bool:
        # A large model stops by itself, and its prose may be reasoning whose closing marker is still to come.
        may_stop = model.is_small or starts_with_code(text)
        is_complete = may_stop and prompt.should_stop and prompt.should_stop(text)
        return bool(is_complete or (model.is_small and prompt.cut_short(text)))

    request = ModelRequest(
        system=system,
        user=user,
        max_tokens=model.reply_tokens,
        max_answer_tokens=prompt.small_model_reply_tokens if model.is_small else None,
        temperature=prompt.temperature,
        should_stop=should_stop,
        no_docstrings=prompt.omit_docstrings and model.is_small,
        reply_start=reply_start,
    )
    return ChatRequest(request, user, is_repeated=prompt.is_repeated)


def _call_model(
    model: Model, chat: ChatRequest, purpose: str, description: str, budget: Budget, emit: Emit, seed: int | None
) -> _Exchange:
    """Send a request, with its reply limited to what the budget has left."""
    prompt_tokens, is_complete = count_request_tokens(model, chat.request), chat.request.should_stop
    affordable_tokens, budget_error = budget.reply_limit(model.name, model.price, prompt_tokens)

    def has_time_left() -> bool:
        return budget.seconds_left > 0

    def should_stop(text: str) -> bool:
        return is_repeating(text) or not has_time_left() or bool(is_complete and is_complete(text))

    emit(Step(description))
    max_tokens = int(min(model.reply_tokens, affordable_tokens))
    request = replace(chat.request, max_tokens=max_tokens, seed=seed, should_stop=should_stop, is_wanted=has_time_left)
    reply = _complete_before_deadline(model, request, budget)
    call = Replied(
        purpose=purpose,
        model=model.name,
        prompt=chat.message,
        reply=reply.text,
        prompt_tokens=reply.prompt_tokens,
        reply_tokens=reply.reply_tokens,
        seconds=reply.seconds,
        cost=model.price.cost(reply.prompt_tokens, reply.reply_tokens) if model.price else None,
    )
    if reply.cut_off and affordable_tokens < min(model.reply_tokens, request.max_answer_tokens or model.reply_tokens):
        # The call is charged but not journalled, so a run resumed with more budget asks again.
        _record_usage(call, budget, emit)
        raise budget_error
    return _Exchange(call, reply, model.is_small, chat.layout)


def _complete_before_deadline(model: Model, request: ModelRequest, budget: Budget) -> ModelReply:
    """Wait for the reply until the time is up or the run is cancelled. A blocked request's thread is then abandoned."""
    if budget.max_time is None and not cancellation.is_cancellable():
        return model.complete(request)
    future: Future[ModelReply] = Future()

    def complete() -> None:
        try:
            future.set_result(model.complete(request))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(complete,), daemon=True).start()
    cancellation.wait_for(future, budget.seconds_left)
    budget.check_time()
    return future.result()


def _record_usage(call: Replied, budget: Budget, emit: Emit) -> None:
    budget.charge(call.prompt_tokens + call.reply_tokens, call.cost)
    emit(call)


def _to_reply(exchange: _Exchange, prompt: Prompt) -> PromptReply:
    shown = find_shown_excerpts(exchange.call.prompt, prompt)
    reply = _without_unfinished_reasoning(exchange.reply)
    if exchange.is_small and (text := prompt.cut_short(reply.text)):
        reply = replace(reply, text=text, cut_off=False)
    is_open = prompt.reply_start and reply.text.startswith(prompt.reply_start) and reply.text.count("```") == 1
    if exchange.is_small and is_open and not (reply.cut_off or is_repeating(reply.text)):
        reply = replace(reply, text=f"{reply.text.rstrip()}\n```\n")  # it may not close a block that it did not open
    return PromptReply(**vars(reply), shown=shown, is_recalled=exchange.call.recalled)


def _without_unfinished_reasoning(reply: ModelReply) -> ModelReply:
    """Drop unfinished text that may be reasoning, so that its code is never applied."""
    is_unfinished = reply.cut_off or ("```" in reply.text and is_repeating(reply.text))
    return replace(reply, text="", cut_off=True) if is_unfinished and may_be_reasoning(reply.text) else reply
