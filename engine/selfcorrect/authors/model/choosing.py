"""The model's say on edits that pass checks too weak to show them right."""

import re
from collections.abc import Sequence

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.excerpts import Viewer
from selfcorrect.authors.model.question import Question
from selfcorrect.authors.model.replies import without_reasoning
from selfcorrect.authors.model.session import Session
from selfcorrect.core.budget import Halt
from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Notice
from selfcorrect.core.proposal import History
from selfcorrect.core.text import lines_of
from selfcorrect.core.tree import Tree
from selfcorrect_prompts import render

_ANSWER = re.compile(r"(?:\A|\bAnswer:)[\s*`]*(?:(?:change|option) )?(\d\b|none\b)", re.I)


def choose(session: Session, task: Task, history: History, options: Sequence[Tree]) -> Tree | None:
    """Only a plain refusal counts as one. The options pass, so a model that cannot be had does not fail the run."""
    try:
        reply = session.ask(_question(task, history, options))
    except (SelfcorrectError, Halt) as error:
        session.emit(Notice(f"No model could weigh the edit. {error}"))
        return options[0]
    answer = next(reversed(_ANSWER.findall(without_reasoning(reply.text))), "1")
    if answer.lower() == "none":
        return None
    return options[int(answer) - 1] if 1 <= int(answer) <= len(options) else options[0]


def _question(task: Task, history: History, options: Sequence[Tree]) -> Question:
    tree, toolchain = history.best.tree, task.toolchain
    names: dict[str, list[str | None]] = {}
    for option in options:
        for path in option.changes_from(tree):
            pairs = enumerate(zip(lines_of(tree.text(path)), lines_of(option.text(path)), strict=False), 1)
            line = next((number for number, (old, new) in pairs if old != new), len(lines_of(tree.text(path))))
            names.setdefault(path, []).append(toolchain.outline(tree.text(path)).name_at(line))
    facts = {
        "goal": render("goal", goal=task.goal, hints=task.hints),
        "language": toolchain.name,
        "findings": history.best.verdict.faults[:2],
        "changes": [_changed_lines(option.diff_from(tree)) for option in options],
    }
    code = [Viewer(tree, toolchain).around(path, list(dict.fromkeys(wanted))) for path, wanted in names.items()]
    return Question("choose", "Weighing what the search found", facts, code, for_analyzer=True, enough=_has_answered)


def _changed_lines(diff: str) -> str:
    return "".join(line for line in lines_of(diff) if line[0] in "+-" and not line.startswith(("+++ ", "--- ")))


def _has_answered(text: str) -> bool:
    return bool(_ANSWER.search(without_reasoning(text)[:-1])) or len(without_reasoning(text)) > 600
