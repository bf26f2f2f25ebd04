"""What the loop asks of an author."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from selfcorrect.core.proposal import Dispute, Exhausted, History, Proposal
from selfcorrect.core.tree import Tree
from selfcorrect.validator import Contract
from selfcorrect.validator.check import Coverage
from selfcorrect.validator.toolchains import Toolchain


@dataclass(frozen=True)
class Task:
    contract: Contract
    from_scratch: bool
    """Start by writing each planned file, rather than from the failures."""
    reserved: Callable[[str], bool]
    """Whether a path is closed to authors."""
    coverage: Callable[[Tree], Coverage]
    hints: tuple[str, ...] = ()

    @property
    def goal(self) -> str:
        return self.contract.policy.goal

    @property
    def toolchain(self) -> Toolchain:
        return self.contract.policy.toolchain


class Author(Protocol):
    def plan(self, task: Task) -> tuple[str, ...]:
        """The files to write or change, in order."""

    def write_tests(self, task: Task, path: str, objection: str | None) -> str | None:
        """A test file for the goal, before there is any code. `objection` says what was wrong with the last one."""

    def propose(self, task: Task, history: History) -> Proposal | Dispute | Exhausted: ...


@runtime_checkable
class Mender(Protocol):
    """A remedy that costs no attempt. The loop asks an author that has one before each attempt, and after the last."""

    def mend(self, task: Task, history: History) -> Proposal | None:
        """Return a fix, or None. A fix with `doubts` is only a suggestion. No tree is searched twice."""
