"""The interface between the loop and an author."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from selfcorrect.core.proposal import AttemptHistory, AuthorExhausted, Diagnosis, Dispute, Proposal
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.execution.check import Coverage
from selfcorrect.languages import Language
from selfcorrect.validator.contract import Contract


@dataclass(frozen=True)
class Task:
    """What an author is given to work on."""

    contract: Contract
    from_scratch: bool
    """Whether to start by writing each planned file, rather than from the failures."""
    is_reserved: Callable[[str], bool]
    """Returns whether authors may not write to a path."""
    coverage: Callable[[Tree], Coverage]
    """Runs the tests on a tree, and returns the lines that they execute."""
    hints: tuple[str, ...] = ()
    """Advice to include in the prompt, mostly from the user."""
    validate: Callable[[Tree], Verdict] = lambda tree: Verdict()
    """Runs the checks on a tree, for an author that wants to know before it proposes."""
    review_run: Callable[[int, Tree, Tree, str], str | None] = lambda *_: "Nothing can be run here."
    """Returns None if an author may run something before it proposes, or else the refusal, worded for the author.

    It takes the attempt's number, the tree that last ran, the tree to run, and the command, or "" for the checks.
    """

    @property
    def goal(self) -> str:
        return self.contract.policy.goal

    @property
    def language(self) -> Language:
        return self.contract.policy.language


class Author(Protocol):
    """Something that plans, writes tests and proposes changes for the loop."""

    def plan(self, task: Task) -> tuple[str, ...]:
        """Return the files to write or change, in order."""

    def write_tests(self, task: Task, path: str, objection: str | None) -> str | None:
        """Return the text of a test file for the goal, or None if none could be written.

        Args:
            task: The task, for which no code has been written yet.
            path: Where the file will be saved.
            objection: What was wrong with the previous try, if there was one.
        """

    def propose(self, task: Task, history: AttemptHistory) -> Proposal | Dispute | AuthorExhausted:
        """Return the next change to try, dispute a model-written test, or give up."""


@runtime_checkable
class QuickFixer(Protocol):
    """An author that can look for a fix without using an attempt. The loop asks before each, and after the last."""

    def try_fix(self, task: Task, history: AttemptHistory) -> Proposal | None:
        """Return a fix, or None. A fix with `doubts` is only a suggestion. No tree is searched twice."""


@runtime_checkable
class Resampler(Protocol):
    """An author whose drafts are so cheap that it draws them again without looking at why one failed."""

    def can_resample(self, task: Task, history: AttemptHistory) -> bool:
        """Return whether another draft of the best attempt's code would be cheap."""

    def resample(self, task: Task, history: AttemptHistory) -> Proposal:
        """Return a draft that is written without seeing the earlier ones. Call this only if `can_resample`."""

    def explain_failure(self, task: Task, history: AttemptHistory) -> Diagnosis | None:
        """Return a diagnosis of the best attempt, or None if the attempts were already analysed."""
