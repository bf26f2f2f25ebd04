"""What comes into a run from outside: a person's answers, and the record that lets a run be taken up again."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol


@dataclass(frozen=True)
class Decision:
    action: Literal["accept", "reject", "stop"]
    hint: str | None = None


class Decider(Protocol):
    """Answers for the person, who has just seen the run's events."""

    def confirm(self) -> Decision:
        """Whether the change that was proposed may run."""

    def allow_package(self, name: str, file: str) -> Decision:
        """Whether the change may add to `file` a package that is neither well known nor named in the request."""

    def hint(self, reason: str) -> str | None:
        """The loop is stuck. None lets it give up."""


class Journal(Protocol):
    """All that a run cannot work out again. A run resumes by starting over with these answers at hand."""

    def lookup(self, question: str) -> dict[str, Any] | None:
        """The next answer on record, if it was given to this question."""

    def record(self, question: str, answer: dict[str, Any]) -> None: ...
