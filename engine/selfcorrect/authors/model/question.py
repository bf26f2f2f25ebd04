"""A question for a model, and fitting it to the model's window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from selfcorrect.authors.model.excerpts import Excerpt, Views
from selfcorrect.core.errors import UsageError
from selfcorrect.core.redaction import redact
from selfcorrect.llm import Model
from selfcorrect_prompts import render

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
    """Given the reply so far, says that it holds what was asked for."""
    needs_no_docstrings: bool = False
    """Docstrings would be half of a small model's reply, and nobody has asked for them."""
    requested: Sequence[Views] = ()
    """What an earlier reply tried to change unseen. It comes before the background, and may fill the window."""


def excerpts_in(prompt: str, question: Question) -> tuple[Excerpt, ...]:
    """Returns the excerpts that a prompt holds. Reading its text also works for stored prompts and users' templates."""
    offered = (view for views in (*question.subject, *question.requested, *question.background) for view in views)
    return tuple(view for view in offered if view.code.rstrip() in prompt or redact(view.code.rstrip()) in prompt)


def fit(question: Question, model: Model, room: int) -> str:
    background = question.background
    if model.is_small:  # it is slow to read, and easily led astray
        background = [tuple(view for view in views if not view.is_padded) for views in background]
    wanted = [views for views in (*question.subject, *question.requested, *background) if views]
    essential = sum(map(bool, question.subject))
    shown: list[Excerpt | None] = [views[-1] if index < essential else None for index, views in enumerate(wanted)]

    def prompt(terse: bool) -> str:
        subject, background = (list(filter(None, part)) for part in (shown[:essential], shown[essential:]))
        return render(question.template, subject=subject, background=background, terse=terse, **question.facts)

    terse = model.count(prompt(terse=False)) > room
    if (needed := model.count(prompt(terse))) > room:
        raise UsageError(
            f"The prompt needs about {needed:,} tokens, and {model.name} has room for {room:,} beside its reply. "
            "Shorten it, or raise --context-window."
        )
    for index, views in enumerate(wanted):
        if index == essential + sum(map(bool, question.requested)):
            room = min(room, model.count(prompt(terse)) + _MOST_BACKGROUND)
        fallback = shown[index]
        for shown[index] in views:
            if model.count(prompt(terse)) <= room:
                break
        else:
            shown[index] = fallback
    return prompt(terse)
