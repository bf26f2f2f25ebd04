"""Asking a model: a template, fitted to its window."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from selfcorrect.authors.model.excerpts import Excerpt, Views
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Replied, Step
from selfcorrect.llm import Model, Models, Reply, Request
from selfcorrect_prompts import render

_CHAT_OVERHEAD = 32
_MOST_BACKGROUND = 4000
"""Tokens. A laptop reads some tens of them a second, however large the window is."""


@dataclass(frozen=True)
class Question:
    template: str
    step: str
    """What the user sees meanwhile."""
    facts: dict[str, Any]
    subject: Sequence[Views] = ()
    """Shown at least in its shortest form."""
    background: Sequence[Views] = ()
    """Shown as far as there is room, the most useful first."""
    temperature: float = 0.0
    for_analyzer: bool = False
    enough: Callable[[str], bool] | None = None


@dataclass
class Session:
    models: Callable[[], Models]
    """Called only when a model is needed, since starting one is slow."""
    emit: Emit
    seed: int | None
    _calls: "count[int]" = field(default_factory=count)

    def ask(self, question: Question) -> Reply:
        models = self.models()
        model = models.analyzer if question.for_analyzer else models.author
        system = render("system", **question.facts)
        prompt = _fit(question, model, model.window - model.reply_tokens - model.count(system) - _CHAT_OVERHEAD)
        seed = None if self.seed is None else self.seed * 1000 % 2**30 + next(self._calls)

        def enough(text: str) -> bool:
            return _is_looping(text) or bool(question.enough and question.enough(text))

        self.emit(Step(question.step))
        reply = model.complete(Request(system, prompt, model.reply_tokens, question.temperature, seed, enough))
        self.emit(
            Replied(
                question.template,
                model.name,
                prompt,
                reply.text,
                reply.prompt_tokens,
                reply.reply_tokens,
                reply.seconds,
            )
        )
        return reply


def _fit(question: Question, model: Model, room: int) -> str:
    wanted = [views for views in (*question.subject, *question.background) if views]
    essential = sum(map(bool, question.subject))
    shown: list[Excerpt | None] = [views[-1] if index < essential else None for index, views in enumerate(wanted)]

    def prompt() -> str:
        subject, background = (list(filter(None, part)) for part in (shown[:essential], shown[essential:]))
        return render(question.template, subject=subject, background=background, terse=terse, **question.facts)

    terse = False
    terse = model.count(prompt()) > room
    if (needed := model.count(prompt())) > room:
        raise UsageError(
            f"The prompt needs about {needed:,} tokens, and {model.name} has room for {room:,} beside its reply. "
            "Shorten it, or raise --context-window."
        )
    for index, views in enumerate(wanted):
        if index == essential:
            room = min(room, model.count(prompt()) + _MOST_BACKGROUND)
        fallback = shown[index]
        for shown[index] in views:
            if model.count(prompt()) <= room:
                break
        else:
            shown[index] = fallback
    return prompt()


def _is_looping(text: str) -> bool:
    """A small model that starts to repeat whole lines goes on until the output limit."""
    lines = [line for line in text[-6000:].split("\n")[:-1] if line.strip()] if text.endswith("\n") else []
    return any(
        len(lines) >= 10 * period and lines[-10 * period :] == lines[-period:] * 10 and _has_words(lines[-period:])
        for period in (1, 2, 3, 4)
    )


def _has_words(lines: list[str]) -> bool:
    """Rows of a table or a grid repeat for good reason."""
    return bool(re.search(r"[A-Za-z]{3}", "".join(lines)))
