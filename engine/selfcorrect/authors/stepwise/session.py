"""Asking a model, within the budget, and never twice for what the journal holds."""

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

_CHAT_OVERHEAD = 32


@dataclass(frozen=True)
class PromptReply(ModelReply):
    shown: tuple[Excerpt, ...]
    """The excerpts that its request held."""


@dataclass
class ModelSession:
    get_models: Callable[[], ModelSet]
    """Called only when a model is needed, since starting one is slow."""
    emit: Emit
    journal: Journal
    budget: Budget
    seed: int | None
    model_name: str | None = None
    """The name of the one that wrote code."""
    is_small: bool = False
    """Of that one too. It is journalled, so that a resumed run takes the same course without starting a model."""
    is_escalated: bool = False
    _calls: int = 0

    def ask(self, question: Prompt) -> PromptReply:
        self._calls += 1
        key = question.journal_key
        if recorded := self.journal.lookup(key):
            self.emit(Step(question.description))
            cut_off, is_small = recorded.pop("cut_off"), recorded.pop("is_small")
            call = replace(Replied(**recorded), recalled=True)
        else:
            self.budget.check_time()
            model = self._model_for(question)
            (call, cut_off), is_small = self._call(model, question), model.is_small
            self.journal.record(key, {**asdict(call), "cut_off": cut_off, "is_small": is_small})
        self._record_usage(call)
        if not (question.for_analyzer and self.model_name):
            self.model_name, self.is_small = call.model, is_small
        text, shown = call.reply, find_shown_excerpts(call.prompt, question)
        if (cut_off or ("```" in text and is_repeating(text))) and may_be_reasoning(text):
            text, cut_off = "", True
        return PromptReply(text, cut_off, call.prompt_tokens, call.reply_tokens, call.seconds, shown)

    def _model_for(self, question: Prompt) -> Model:
        models = self.get_models()
        if question.for_analyzer and models.analyzer is not models.author:
            return models.analyzer
        return models.open_escalation_model() if self.is_escalated and models.open_escalation_model else models.author

    def _call(self, model: Model, question: Prompt) -> tuple[Replied, bool]:
        system = render("system", **question.variables)
        overhead = model.count_tokens(system) + _CHAT_OVERHEAD
        prompt = render_to_fit(question, model, model.window - model.reply_tokens - overhead)
        affordable, out_of_budget = self.budget.reply_limit(
            model.name, model.price, model.count_tokens(prompt) + overhead
        )
        seed = None if self.seed is None else self.seed * 1000 % 2**30 + self._calls - 1

        def is_wanted() -> bool:
            return self.budget.seconds_left > 0

        def enough(text: str) -> bool:
            # A large model stops by itself, and its prose may be reasoning whose closing marker is still to come.
            may_stop = model.is_small or starts_with_code(text)
            return (
                is_repeating(text)
                or bool(may_stop and question.should_stop and question.should_stop(text))
                or not is_wanted()
            )

        self.emit(Step(question.description))
        longest = int(min(model.reply_tokens, affordable))
        no_docstrings = question.omit_docstrings and model.is_small
        request = ModelRequest(system, prompt, longest, question.temperature, seed, enough, no_docstrings, is_wanted)
        reply = self._call_with_deadline(lambda: model.complete(request))
        tokens = reply.prompt_tokens, reply.reply_tokens
        cost = model.price.cost(*tokens) if model.price else None
        call = Replied(question.template, model.name, prompt, reply.text, *tokens, reply.seconds, cost)
        if reply.cut_off and affordable < model.reply_tokens:
            self._record_usage(call)  # paid for, but no answer: with more budget it is asked again
            raise out_of_budget
        return call, reply.cut_off

    def _call_with_deadline(self, complete: Callable[[], ModelReply]) -> ModelReply:
        """A silent server cannot be interrupted, only left behind."""
        if self.budget.max_time is None:
            return complete()
        future: Future[ModelReply] = Future()

        def work() -> None:
            try:
                future.set_result(complete())
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        while not future.done():
            wait([future], self.budget.seconds_left)
            self.budget.check_time()
        return future.result()

    def _record_usage(self, call: Replied) -> None:
        self.budget.charge(call.prompt_tokens + call.reply_tokens, call.cost)
        self.emit(call)
