"""What a session is told when its pull request fails."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from selfcorrect.authors.base import Task
from selfcorrect.authors.localize import find_suspects
from selfcorrect.authors.stepwise import ModelSession
from selfcorrect.authors.stepwise.diagnosis import parse_diagnosis
from selfcorrect.authors.stepwise.prompts import PromptBuilder
from selfcorrect.config.schema import Settings
from selfcorrect.core.proposal import AttemptHistory, Candidate, Diagnosis
from selfcorrect.core.tree import Tree
from selfcorrect.gate.decision import PullDecision
from selfcorrect.llm import open_models
from selfcorrect.report.markdown import render_result_markdown
from selfcorrect.runs.project import LoadedProject
from selfcorrect.validator.contract import Contract
from selfcorrect.validator.validate import measure_coverage
from selfcorrect.workflows.iterate.state import AgentState, StateStore
from selfcorrect_prompts import render

_REPORT_BYTES = 12_000
_MOST_SUSPECTS = 3


@dataclass(frozen=True)
class FeedbackBuilder:
    settings: Settings
    load_project: Callable[[Tree], LoadedProject]
    store: StateStore
    redact: Callable[[str], str]

    def __call__(self, agent: AgentState, decision: PullDecision) -> str:
        result, merge, diagnosis = decision.result, decision.merge, None
        assert result
        assert merge
        if self._wants_analysis(result.failure) and result.verdict.code_findings:
            try:
                diagnosis = _diagnose(self.load_project(merge.before.tree), Candidate(merge.after.tree, result.verdict))
            except Exception as error:  # the failures alone are worth sending
                self.store.log_event("warning", "The revision is asked for without the model's analysis.", error)
        report = render_result_markdown(result, _REPORT_BYTES)
        return self.redact(render("jules_revise", pr=agent.pr, base=agent.base, report=report, diagnosis=diagnosis))

    def _wants_analysis(self, failure: str | None) -> bool:
        when = self.settings.analyze
        return has_analyzer_model(self.settings) and (when == "always" or failure not in ("syntax", "import"))


def has_analyzer_model(settings: Settings) -> bool:
    """One that the user named: an unattended loop neither looks for one nor downloads one."""
    return settings.analyze != "never" and bool(settings.model or settings.analyzer_model or settings.api_base)


def _diagnose(base: LoadedProject, failing: Candidate) -> Diagnosis | None:
    settings, tree = base.settings, failing.tree
    if not settings.model:
        settings = settings.model_copy(update={"model": settings.analyzer_model, "analyzer_model": None})
    shown = Candidate(tree.without(tree.matching(settings.holdout)), failing.verdict)
    contract = Contract(shown.tree, base.build_default_policy(), {}, failing.verdict)
    with base.open_sandboxes() as sandboxes:
        task = Task(contract, False, lambda _: False, partial(measure_coverage, contract=contract, sandboxes=sandboxes))
        suspects = [each for each in find_suspects(task, shown) if each.path in shown.tree][:_MOST_SUSPECTS]
    if not suspects:
        return None
    with open_models(settings, base.emit) as models:
        session = ModelSession(lambda: models, base.emit, _NoJournal(), sandboxes.budget, settings.seed)
        reply = session.ask(PromptBuilder(task, shown.tree, AttemptHistory(shown, shown)).for_diagnosis(suspects, ()))
    diagnosis = parse_diagnosis(reply.text, suspects)
    return diagnosis if diagnosis.cause else None


class _NoJournal:
    """The message that holds the answer is stored instead."""

    def lookup(self, question: str) -> None:
        return None

    def record(self, question: str, answer: dict[str, Any]) -> None:
        pass
