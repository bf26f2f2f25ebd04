"""A run as `runs` and `show` tell it. All of its text is redacted, and free of control characters."""

from dataclasses import dataclass

from selfcorrect.core.budget import format_cost
from selfcorrect.core.events import Decided, Replied
from selfcorrect.core.text import plural
from selfcorrect.core.verdict import Counts, Evidence, Failure, Finding, Violation

USER = "user"
MODEL_TESTS = "model's tests"
SEARCH = "search"
SEARCH_TITLE = "Found by search"


@dataclass(frozen=True, kw_only=True)
class Summary:
    run: str
    command: str
    goal: str
    outcome: str
    """The status that it ended with, or else `running` or `killed`."""
    undone: bool
    message: str
    started: str
    """ISO 8601, in the reader's time zone."""
    seconds: float | None
    attempts: int
    tokens: int
    cost: float | None
    evidence: Evidence | None
    tests: Counts | None
    model: str | None
    sandbox: str | None
    changed: tuple[str, ...]
    branch: str | None
    notes: tuple[str, ...]

    @property
    def state(self) -> str:
        return f"{self.outcome}, undone" if self.undone else self.outcome

    @property
    def title(self) -> str:
        first = next((line for line in self.goal.splitlines() if line.strip("# ")), "Make the checks pass")
        first = first.strip().lstrip("# ")
        return first if len(first) <= 100 else f"{first[:99]}…"

    @property
    def when(self) -> str:
        return self.started[:16].replace("T", " ")

    @property
    def facts(self) -> dict[str, str]:
        time = "" if self.seconds is None else f"{self.seconds:.0f} s, "
        facts = {
            "Run": f"{self.run} ({self.command})",
            "Started": self.when,
            "Evidence" if self.outcome == "passed" else "Checked by": self.evidence,
            "Model": self.model,
            "Sandbox": self.sandbox,
            "Used": f"{plural(self.attempts, 'attempt')}, {time}{self.tokens:,} tokens, {format_cost(self.cost)}",
            "Changed": ", ".join(self.changed),
            "Branch": self.branch,
        }
        return {label: value for label, value in facts.items() if value}


@dataclass(frozen=True)
class Checks:
    summary: str
    passed: bool
    passing: int
    total: int
    failure: Failure | None
    findings: tuple[Finding, ...]
    violations: tuple[Violation, ...]
    seconds: float


@dataclass(frozen=True, kw_only=True)
class Chapter:
    """The project as found, the model's tests, an attempt, or the calls that led to none."""

    move: str
    title: str
    attempt: int | None = None
    author: str | None = None
    """As the lines that it wrote are labelled."""
    builds_on: int | None = None
    kept: bool = False
    """The result builds on it."""
    diagnosis: str | None = None
    targets: tuple[str, ...] = ()
    calls: tuple[Replied, ...] = ()
    diff: str = ""
    refusal: str | None = None
    decisions: tuple[Decided, ...] = ()
    checks: Checks | None = None
    notices: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """Its name in the plot."""
        return SEARCH if self.author == SEARCH else f"attempt {self.attempt}" if self.attempt else "as found"

    @property
    def standing(self) -> str:
        if not self.attempt:
            return ""
        return "kept" if self.kept else "set aside" if self.checks else "not run"

    @property
    def effort(self) -> str:
        tokens = sum(call.prompt_tokens + call.reply_tokens for call in self.calls)
        seconds = sum(call.seconds for call in self.calls) + (self.checks.seconds if self.checks else 0)
        return f"{in_tokens(tokens)}{seconds:.1f} s" if self.calls else ""


@dataclass(frozen=True)
class Line:
    number: int
    author: str
    text: str


@dataclass(frozen=True)
class AuthoredFile:
    path: str
    written: bool
    """False if this version was only on offer, or was undone."""
    deleted: bool
    lines: tuple[Line, ...]
    """Empty for a binary file or a link."""

    @property
    def remark(self) -> str:
        remarks = {
            "deleted": self.deleted,
            "no text": not (self.lines or self.deleted),
            "not written": not self.written,
        }
        return ", ".join(remark for remark, holds in remarks.items() if holds)


@dataclass(frozen=True)
class Story:
    summary: Summary
    chapters: tuple[Chapter, ...]
    files: tuple[AuthoredFile, ...]

    @property
    def measured(self) -> list[tuple[Chapter, Checks]]:
        """What the plot shows."""
        return [(chapter, chapter.checks) for chapter in self.chapters if chapter.checks and chapter.checks.total]


def decision_in_words(decision: Decided) -> str:
    deed = {"accept": "You accepted it", "reject": "You rejected it"}.get(decision.action, "The loop was stuck")
    return f"{deed}. Your hint: {decision.hint}" if decision.hint else f"{deed}."


def call_in_words(call: Replied) -> str:
    tokens = f"{call.prompt_tokens:,} tokens in, {call.reply_tokens:,} out, " if call.prompt_tokens else ""
    return f"{call.purpose}: {tokens}{call.seconds:.1f} s"


def in_tokens(count: int) -> str:
    """An agent's are unknown, and given as 0."""
    return f"{count:,} tokens, " if count else ""
