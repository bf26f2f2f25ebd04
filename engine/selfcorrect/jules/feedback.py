"""What a session is told when its pull request fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from selfcorrect.authors.base import Task
from selfcorrect.authors.model import Session
from selfcorrect.authors.model.analysis import parse_diagnosis
from selfcorrect.authors.model.briefs import Briefs
from selfcorrect.authors.suspects import find_suspects
from selfcorrect.core.proposal import Candidate, Diagnosis, History
from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.gate.remote.decision import Decision
from selfcorrect.jules.books import Books
from selfcorrect.jules.state import Agent
from selfcorrect.llm import open_models
from selfcorrect.report.markdown import markdown_report
from selfcorrect.validator import Contract, measure_coverage
from selfcorrect.workspace import Workspace
from selfcorrect_prompts import render

_REPORT_BYTES = 12_000
_MOST_SUSPECTS = 3


@dataclass(frozen=True)
class Feedback:
    settings: Settings
    workspace_of: Callable[[Tree], Workspace]
    books: Books
    redact: Callable[[str], str]

    def __call__(self, agent: Agent, decision: Decision) -> str:
        result, merge, diagnosis = decision.result, decision.merge, None
        assert result
        assert merge
        if self._wants_analysis(result.failure) and result.verdict.faults:
            try:
                diagnosis = _analyse(self.workspace_of(merge.before.tree), Candidate(merge.after.tree, result.verdict))
            except Exception as error:  # the failures alone are worth sending
                self.books.note("warning", "The revision is asked for without the model's analysis.", error)
        report = markdown_report(result, _REPORT_BYTES)
        return self.redact(render("jules_revise", pr=agent.pr, base=agent.base, report=report, diagnosis=diagnosis))

    def _wants_analysis(self, failure: str | None) -> bool:
        when = self.settings.analyze
        return has_model(self.settings) and (when == "always" or failure not in ("syntax", "import"))


def has_model(settings: Settings) -> bool:
    """One that the user named: an unattended loop neither looks for one nor downloads one."""
    return settings.analyze != "never" and bool(settings.model or settings.analyzer_model or settings.api_base)


def _analyse(base: Workspace, failing: Candidate) -> Diagnosis | None:
    settings, tree = base.settings, failing.tree
    if not settings.model:
        settings = settings.model_copy(update={"model": settings.analyzer_model, "analyzer_model": None})
    shown = Candidate(tree.without(tree.matching(settings.holdout)), failing.verdict)
    contract = Contract(shown.tree, base.own_policy(), {}, failing.verdict)
    with base.bench() as bench:
        task = Task(contract, False, lambda _: False, partial(measure_coverage, contract=contract, bench=bench))
        suspects = [each for each in find_suspects(task, shown) if each.path in shown.tree][:_MOST_SUSPECTS]
    if not suspects:
        return None
    with open_models(settings, base.emit) as models:
        session = Session(lambda: models, base.emit, _NoJournal(), bench.budget, settings.seed)
        reply = session.ask(Briefs(task, shown.tree, History(shown, shown)).analysis(suspects, ()))
    diagnosis = parse_diagnosis(reply.text, suspects)
    return diagnosis if diagnosis.cause else None


class _NoJournal:
    """The message that holds the answer is stored instead."""

    def recall(self, question: str) -> None:
        return None

    def note(self, question: str, answer: dict[str, Any]) -> None:
        pass
