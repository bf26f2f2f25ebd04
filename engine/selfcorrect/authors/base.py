"""What the loop asks of an author."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from selfcorrect.core.proposal import AttemptHistory, AuthorExhausted, Dispute, Proposal
from selfcorrect.core.tree import Tree
from selfcorrect.execution.check import Coverage
from selfcorrect.languages import Language
from selfcorrect.validator.contract import Contract


@dataclass(frozen=True)
class Task:
    contract: Contract
    from_scratch: bool
    """Start by writing each planned file, rather than from the failures."""
    is_reserved: Callable[[str], bool]
    """Whether a path is closed to authors."""
    coverage: Callable[[Tree], Coverage]
    hints: tuple[str, ...] = ()

    @property
    def goal(self) -> str:
        return self.contract.policy.goal

    @property
    def language(self) -> Language:
        return self.contract.policy.language


class Author(Protocol):
    def plan(self, task: Task) -> tuple[str, ...]:
        """The files to write or change, in order."""

    def write_tests(self, task: Task, path: str, objection: str | None) -> str | None:
        """A test file for the goal, before there is any code. `objection` says what was wrong with the last one."""

    def propose(self, task: Task, history: AttemptHistory) -> Proposal | Dispute | AuthorExhausted: ...


@runtime_checkable
class QuickFixer(Protocol):
    """A remedy that costs no attempt. The loop asks an author that has one before each attempt, and after the last."""

    def try_fix(self, task: Task, history: AttemptHistory) -> Proposal | None:
        """Return a fix, or None. A fix with `doubts` is only a suggestion. No tree is searched twice."""
