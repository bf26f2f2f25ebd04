"""Tests that no author sees. They run once, at the end, to catch code that was fitted to the visible ones."""

from dataclasses import replace

from selfcorrect.core.events import Step
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict, Violation
from selfcorrect.loop.iteration import Outcome
from selfcorrect.loop.workshop import Workshop


def held_to(holdout: Tree, outcome: Outcome, workshop: Workshop) -> Outcome:
    """The loop is over by now, so nothing that is learnt here can reach an author."""
    if not holdout or outcome.status != "passed":
        return outcome
    workshop.emit(Step("Running the holdout tests"))
    best = outcome.history.best.tree
    contract = workshop.draw_up(outcome.contract.base.with_files(holdout), outcome.contract.policy, workshop.bench)
    verdict = workshop.judge(best.with_files(holdout), contract)
    if verdict.passed and _ran(verdict) <= _ran(outcome.history.best.verdict):
        idle = Violation("missing-test", "No holdout test ran. Name and place them as the test runner expects.")
        verdict = replace(verdict, violations=(idle,))
    outcome = replace(outcome, history=replace(outcome.history, best=replace(outcome.history.best, verdict=verdict)))
    if not verdict.passed:
        return replace(outcome, status="failed", reason="The visible checks pass, but the holdout tests do not.")
    return replace(outcome, status="unverified") if verdict.gaps else outcome


def _ran(verdict: Verdict) -> set[str]:
    return {case.id for case in verdict.cases if case.outcome != "skipped"}
