"""What the gate makes of a pull request."""

from dataclasses import dataclass
from typing import Literal

from selfcorrect.core.result import Result
from selfcorrect.gate.merge import Merge

PullStatus = Literal["merged", "mismatch", "passed", "failed", "held", "conflict", "closed"]


@dataclass(frozen=True)
class ApprovedMerge:
    """The one merge that has passed. It is all that is needed to finish the job after a crash."""

    head: str
    base: str
    tree: str
    report: str


@dataclass(frozen=True)
class PullDecision:
    status: PullStatus
    """`mismatch`: merged, but not as the tree that passed. `held`: a person must decide."""
    reason: str
    result: Result | None = None
    merge: Merge | None = None
    commit: str | None = None
    """The one on the base branch."""


@dataclass(frozen=True, kw_only=True)
class PullResult(Result):
    repo: str
    pr: int
    merged: bool = False
    merge_commit: str | None = None
