"""Model calls, with the budget enforced and each reply recorded in the run's journal."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import asdict, dataclass, replace

from selfcorrect.authors.stepwise.excerpts import Excerpt
from selfcorrect.authors.stepwise.prompts import Prompt, find_shown_excerpts, render_to_fit
from selfcorrect.authors.stepwise.reply_parser import starts_with_code
from selfcorrect.authors.stepwise.stop_conditions import is_repeating, may_be_reasoning
from selfcorrect.core.budget import Budget
from selfcorrect.core.events import Emit, Replied, Step
from selfcorrect.core.interaction import Journal
from selfcorrect.llm import Model, ModelReply, ModelRequest, ModelSet
from selfcorrect_prompts import render

_CHAT_OVERHEAD_TOKENS = 32


@dataclass(frozen=True)
class PromptReply(ModelReply):
    """A model's reply, with the excerpts that its prompt showed."""

    shown: tuple[Excerpt, ...]


@dataclass
class ModelSession:
    """The model calls of one run. A resumed run takes its replies from the journal."""

    get_models: Callable[[], ModelSet]
    """Called only when a model is needed, since starting one is slow."""
    emit: Emit
    journal: Journal
    budget: Budget
    seed: int | None
    model_name: str | None = None
    """The name of the model that writes the code, once it has replied."""
    is_small: bool = False
    """Whether that model is small. It is journalled, so a resumed run acts the same without starting a model."""
    is_escalated: bool = False
    """Whether the escalation model has taken over."""
    _calls: int = 0

    def ask(self, prompt: Prompt) -> PromptReply:
        """Return the reply to `prompt`, from the journal if it is there and otherwise from a model."""
        seed = _call_seed(self.seed, self._calls)
        self._calls += 1
        if recorded := self.journal.lookup(prompt.journal_key):
            self.emit(Step(prompt.description))
            cut_off, is_small = recorded.pop("cut_off"), recorded.pop("is_small")
            call = replace(Replied(**recorded), recalled=True)
        else:
            self.budget.check_time()
            model = self._model_for(prompt)
            call, cut_off = _call_model(model, prompt, budget=self.budget, emit=self.emit, seed=seed)
            is_small = model.is_small
            self.journal.record(prompt.journal_key, {**asdict(call), "cut_off": cut_off, "is_small": is_small})
        _record_usage(call, self.budget, self.emit)
        if not (prompt.for_analyzer and self.model_name):
            self.model_name, self.is_small = call.model, is_small
        return _to_reply(call, prompt, cut_off=cut_off)

    def _model_for(self, prompt: Prompt) -> Model:
        models = self.get_models()
        if prompt.for_analyzer and models.analyzer is not models.author:
            return models.analyzer
        if self.is_escalated and models.open_escalation_model:
            return models.open_escalation_model()
        return models.author


def ask_once(model: Model, prompt: Prompt, *, budget: Budget, emit: Emit, seed: int | None) -> PromptReply:
    """Return the reply of `model` to one prompt, without a session or a journal."""
    budget.check_time()
    call, cut_off = _call_model(model, prompt, budget=budget, emit=emit, seed=_call_seed(seed, 0))
    _record_usage(call, budget, emit)
    return _to_reply(call, prompt, cut_off=cut_off)


def _call_seed(seed: int | None, earlier_calls: int) -> int | None:
    """Derive a different seed for each call from the user's seed."""
    return None if seed is None else seed * 1000 % 2**30 + earlier_calls


def _call_model(model: Model, prompt: Prompt, *, budget: Budget, emit: Emit, seed: int | None) -> tuple[Replied, bool]:
    """Render and send `prompt`. Return the finished call, and whether its reply hit the output limit."""
    system = render("system", **prompt.variables)
    overhead = model.count_tokens(system) + _CHAT_OVERHEAD_TOKENS
    user = render_to_fit(prompt, model, model.window - model.reply_tokens - overhead)
    affordable_tokens, budget_error = budget.reply_limit(model.name, model.price, model.count_tokens(user) + overhead)

    def has_time_left() -> bool:
        return budget.seconds_left > 0

    def should_stop(text: str) -> bool:
        if is_repeating(text) or not has_time_left():
            return True
        # A large model stops by itself, and its prose may be reasoning whose closing marker is still to come.
        may_stop = model.is_small or starts_with_code(text)
        return bool(may_stop and prompt.should_stop and prompt.should_stop(text))

    emit(Step(prompt.description))
    request = ModelRequest(
        system=system,
        user=user,
        max_tokens=int(min(model.reply_tokens, affordable_tokens)),
        temperature=prompt.temperature,
        seed=seed,
        should_stop=should_stop,
        no_docstrings=prompt.omit_docstrings and model.is_small,
        is_wanted=has_time_left,
    )
    reply = _complete_before_deadline(model, request, budget)
    call = Replied(
        purpose=prompt.template,
        model=model.name,
        prompt=user,
        reply=reply.text,
        prompt_tokens=reply.prompt_tokens,
        reply_tokens=reply.reply_tokens,
        seconds=reply.seconds,
        cost=model.price.cost(reply.prompt_tokens, reply.reply_tokens) if model.price else None,
    )
    if reply.cut_off and affordable_tokens < model.reply_tokens:
        # The call is charged but not journalled, so a run resumed with more budget asks again.
        _record_usage(call, budget, emit)
        raise budget_error
    return call, reply.cut_off


def _complete_before_deadline(model: Model, request: ModelRequest, budget: Budget) -> ModelReply:
    """Wait for the reply until the time limit. A blocked request cannot be interrupted, so its thread is abandoned."""
    if budget.max_time is None:
        return model.complete(request)
    future: Future[ModelReply] = Future()

    def complete() -> None:
        try:
            future.set_result(model.complete(request))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=complete, daemon=True).start()
    while not future.done():
        wait([future], budget.seconds_left)
        budget.check_time()
    return future.result()


def _record_usage(call: Replied, budget: Budget, emit: Emit) -> None:
    budget.charge(call.prompt_tokens + call.reply_tokens, call.cost)
    emit(call)


def _to_reply(call: Replied, prompt: Prompt, *, cut_off: bool) -> PromptReply:
    """Convert a finished call. Unfinished text that may be reasoning is dropped, so its code is never applied."""
    text = call.reply
    is_unfinished = cut_off or ("```" in text and is_repeating(text))
    if is_unfinished and may_be_reasoning(text):
        text, cut_off = "", True
    return PromptReply(
        text=text,
        cut_off=cut_off,
        prompt_tokens=call.prompt_tokens,
        reply_tokens=call.reply_tokens,
        seconds=call.seconds,
        shown=find_shown_excerpts(call.prompt, prompt),
    )
