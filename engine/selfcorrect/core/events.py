"""The one stream that the screen and the store listen to."""

from collections.abc import Callable
from dataclasses import dataclass

from selfcorrect.core.text import plural
from selfcorrect.core.verdict import Verdict


@dataclass(frozen=True)
class Started:
    run: str
    autonomy: str
    max_attempts: int
    max_time: float | None
    token_budget: int | None
    max_cost: float | None


@dataclass(frozen=True)
class Notice:
    """Something that the user should know, in one line."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Step:
    """What is being waited for now."""

    text: str


@dataclass(frozen=True)
class Progress:
    """Bytes done of a download or a conversion."""

    text: str
    done: int
    total: int | None


@dataclass(frozen=True)
class Streamed:
    """The next piece of a model's reply."""

    text: str


@dataclass(frozen=True)
class Replied:
    """A finished model call."""

    purpose: str
    model: str
    prompt: str
    reply: str
    prompt_tokens: int
    reply_tokens: int
    seconds: float
    cost: float | None
    """In US dollars. None where the price is unknown."""
    recalled: bool = False
    """It was made before the run was resumed."""


@dataclass(frozen=True)
class Planned:
    files: tuple[str, ...]


@dataclass(frozen=True)
class Diagnosed:
    cause: str
    targets: tuple[str, ...]


@dataclass(frozen=True)
class Searched:
    """A finished search for a small edit."""

    tried: int
    passing: int
    """Edits that behave alike count as one."""
    seconds: float
    complete: bool
    """No edit was left untried."""
    recalled: bool = False

    def __str__(self) -> str:
        outcome = f"{self.passing} passed" if self.passing else "none passed"
        limit = "" if self.passing or self.complete else " in the time (--search-time)"
        return f"Search: {plural(self.tried, 'small edit')} tried in {self.seconds:.1f} s, and {outcome}{limit}."


@dataclass(frozen=True)
class Proposed:
    attempt: int
    """0 is for tests that the model wrote."""
    move: str
    diff: str
    refusal: str | None
    commit: str
    """Of its tree, in the store."""
    builds_on: int = 0


@dataclass(frozen=True)
class Decided:
    attempt: int
    action: str
    """`accept` or `reject` for a change; `hint` when the loop was stuck."""
    hint: str | None


@dataclass(frozen=True)
class Judged:
    attempt: int
    """0 is the project as it was found."""
    verdict: Verdict
    best: bool
    seconds: float = 0


Event = (
    Started
    | Decided
    | Notice
    | Step
    | Progress
    | Streamed
    | Replied
    | Planned
    | Diagnosed
    | Searched
    | Proposed
    | Judged
)
Emit = Callable[[Event], None]


def event_name(event: Event) -> str:
    return type(event).__name__.lower()


def ignore_event(event: Event) -> None:
    """The listener of a caller who wants none."""
