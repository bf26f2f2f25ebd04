"""The inputs that reach a run from outside: the user's decisions, and the journal that replays them on resume."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, runtime_checkable


@dataclass(frozen=True)
class Decision:
    """The user's answer to a question, with an optional hint for the author."""

    action: Literal["accept", "reject", "stop"]
    hint: str | None = None


class Decider(Protocol):
    """Answers a run's questions on behalf of the user, who has seen the run's events so far."""

    def confirm(self) -> Decision:
        """Decide whether the change that was just proposed may run."""

    def allow_package(self, name: str, file: str) -> Decision:
        """Decide whether the change may add to `file` a package that is neither well known nor in the request."""

    def hint(self, reason: str) -> str | None:
        """Return a hint for a loop that is stuck for `reason`, or None to let it give up."""


@runtime_checkable
class BehaviorDecider(Protocol):
    """A `Decider` that can also be asked about changes to tests. Without this method, they need the setting."""

    def allow_behavior_change(self, changes: Sequence[str]) -> Decision:
        """Decide whether a change that passes may update the user's tests.

        Each of `changes` names a test, with the value that it expected and the one that it now expects.
        """


@runtime_checkable
class AnswerDecider(Protocol):
    """A `Decider` that can also be asked what a call should do, when drafts that pass the checks differ on it."""

    def choose_behavior(self, call: str, options: Sequence[str]) -> str | None:
        """Return one of `options`, such as "returns 5", or another text in that form. None leaves the call open."""


class Journal(Protocol):
    """A log of the answers that a run cannot compute again, such as model replies and user decisions.

    A run resumes by starting over and reading the answers from here.
    """

    def lookup(self, question: str) -> dict[str, Any] | None:
        """Return the next recorded answer if it was given to `question`, or else None."""

    def record(self, question: str, answer: dict[str, Any]) -> None:
        """Append the answer to `question`."""
