"""The result of `operate`, put together from the stored runs of its goals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from selfcorrect.core.result import Result, Status
from selfcorrect.core.verdict import EVIDENCE_LEVELS, Evidence
from selfcorrect.store.runs import StoredRun
from selfcorrect.workflows.operator.goals import Goal


@dataclass(frozen=True, kw_only=True)
class GoalResult:
    """How one goal ended. A goal that was not begun is `pending`."""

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
    """The acceptance lines that are not commands, and so were not checked."""


@dataclass(frozen=True, kw_only=True)
class OperatorResult(Result):
    """The result of the last goal that was worked on, with a `GoalResult` for every goal.

    Attempts, time and new packages cover all goals. On a pass, so do the changed files,
    and the evidence is the weakest of any goal.
    """

    goals: tuple[GoalResult, ...] = ()


def summarize_goals(goals: Sequence[Goal], runs: Sequence[StoredRun]) -> OperatorResult:
    """Return the result of an `operate`. It is built from the stored runs, so that it is the same after `resume`."""
    ended = {run.request.series.number: run for run in runs if run.request.series and run.result}
    results = {number: OperatorResult.from_dict(run.result or {}) for number, run in ended.items()}
    last_number = max(results)
    last = results[last_number]
    assert isinstance(last, OperatorResult)
    rows = []
    for number, goal in enumerate(goals):
        row = GoalResult(type=goal.type, description=goal.description, unverified=goal.unverified_criteria)
        if result := results.get(number):
            row = replace(
                row,
                status=result.status,
                run=result.run,
                evidence=result.evidence,
                attempts=result.attempts,
                changed=result.changed,
                branch=result.branch,
                commit=ended[number].branch_tips[-1] if result.branch else None,
            )
        if number < last_number:  # it passed, even if `clean` has since removed its run
            row = replace(row, status="passed")
        rows.append(row)
    if len(goals) == 1:
        return replace(last, goals=tuple(rows))
    branch_notes = [
        f"Goal {number} is on {row.branch}." for number, row in enumerate(rows[:last_number], 1) if row.branch
    ]
    unverified_notes = [f"Not verified: {criterion}" for row in rows[:last_number] for criterion in row.unverified]
    if last.passed:
        headline = f"All {len(goals)} goals are reached."
    else:
        headline = f"Goal {last_number + 1} of {len(goals)} is not reached."
    evidence = max((row.evidence for row in rows if row.evidence), key=EVIDENCE_LEVELS.index, default=None)
    return replace(
        last,
        goals=tuple(rows),
        message=f"{headline} {last.message}",
        evidence=evidence if last.passed else last.evidence,
        attempts=sum(row.attempts for row in rows),
        changed=tuple(sorted({path for row in rows for path in row.changed})) if last.passed else last.changed,
        new_packages=tuple(sorted({name for result in results.values() for name in result.new_packages})),
        seconds=round(sum(result.seconds or 0 for result in results.values()), 1),
        notes=(*unverified_notes, *last.notes, *branch_notes),
    )
