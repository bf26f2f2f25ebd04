"""What `operate` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from selfcorrect.core.result import Result, Status
from selfcorrect.core.verdict import EVIDENCE_LEVELS, Evidence
from selfcorrect.store.runs import StoredRun
from selfcorrect.workflows.operator.goals import Goal


@dataclass(frozen=True, kw_only=True)
class GoalResult:
    type: str
    description: str
    status: Status | Literal["pending"] = "pending"
    run: str | None = None
    evidence: Evidence | None = None
    attempts: int = 0
    changed: tuple[str, ...] = ()
    branch: str | None = None
    commit: str | None = None
    unverified: tuple[str, ...] = ()
    """Acceptance lines that are no command, so that nothing checked them."""


@dataclass(frozen=True, kw_only=True)
class OperatorResult(Result):
    """The last goal that was worked on, with the attempts of all, and on a pass their files and weakest evidence."""

    goals: tuple[GoalResult, ...] = ()


def summarize_goals(goals: Sequence[Goal], runs: Sequence[StoredRun]) -> OperatorResult:
    """From the store, so that it is the same after a `resume`."""
    ended = {run.request.series.number: run for run in runs if run.request.series and run.result}
    results = {number: OperatorResult.from_dict(run.result or {}) for number, run in ended.items()}
    last = results[reached := max(results)]
    assert isinstance(last, OperatorResult)
    rows = []
    for number, goal in enumerate(goals):
        row = GoalResult(type=goal.type, description=goal.description, unverified=goal.unverified_criteria)
        if result := results.get(number):
            commit = ended[number].branch_tips[-1] if result.branch else None
            row = replace(row, status=result.status, run=result.run, evidence=result.evidence, attempts=result.attempts)
            row = replace(row, changed=result.changed, branch=result.branch, commit=commit)
        rows.append(replace(row, status="passed") if number < reached else row)  # `clean` may have taken its run
    if len(goals) == 1:
        return replace(last, goals=tuple(rows))
    earlier = [f"Goal {number} is on {row.branch}." for number, row in enumerate(rows[:reached], 1) if row.branch]
    wishes = [f"Not verified: {wish}" for row in rows[:reached] for wish in row.unverified]
    standing = (
        f"All {len(goals)} goals are reached." if last.passed else f"Goal {reached + 1} of {len(goals)} is not reached."
    )
    evidence = max((row.evidence for row in rows if row.evidence), key=EVIDENCE_LEVELS.index, default=None)
    return replace(
        last,
        goals=tuple(rows),
        message=f"{standing} {last.message}",
        evidence=evidence if last.passed else last.evidence,
        attempts=sum(row.attempts for row in rows),
        changed=tuple(sorted({path for row in rows for path in row.changed})) if last.passed else last.changed,
        new_packages=tuple(sorted({name for result in results.values() for name in result.new_packages})),
        seconds=round(sum(result.seconds or 0 for result in results.values()), 1),
        notes=(*wishes, *last.notes, *earlier),
    )
