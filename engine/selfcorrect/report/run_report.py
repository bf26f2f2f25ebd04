"""Who wrote each line.

From the stream of events to one chapter for each attempt.

A run as `runs` and `show` tell it. All of its text is redacted, and free of control characters.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby

from selfcorrect.core.budget import format_cost
from selfcorrect.core.events import Decided, Diagnosed, Event, Judged, Notice, Planned, Proposed, Replied, Searched
from selfcorrect.core.text import plural, split_lines_keepends
from selfcorrect.core.verdict import Counts, Evidence, FailureKind, Finding, Violation

AUTHOR_USER = "user"
AUTHOR_MODEL_TESTS = "model's tests"
AUTHOR_SEARCH = "search"
SEARCH_TITLE = "Found by search"


@dataclass(frozen=True, kw_only=True)
class RunSummary:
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
    def started_label(self) -> str:
        return self.started[:16].replace("T", " ")

    @property
    def facts(self) -> dict[str, str]:
        time = "" if self.seconds is None else f"{self.seconds:.0f} s, "
        facts = {
            "Run": f"{self.run} ({self.command})",
            "Started": self.started_label,
            "Evidence" if self.outcome == "passed" else "Checked by": self.evidence,
            "Model": self.model,
            "Sandbox": self.sandbox,
            "Used": f"{plural(self.attempts, 'attempt')}, {time}{self.tokens:,} tokens, {format_cost(self.cost)}",
            "Changed": ", ".join(self.changed),
            "Branch": self.branch,
        }
        return {label: value for label, value in facts.items() if value}


@dataclass(frozen=True)
class CheckSummary:
    summary: str
    passed: bool
    passing: int
    total: int
    failure: FailureKind | None
    findings: tuple[Finding, ...]
    violations: tuple[Violation, ...]
    seconds: float


@dataclass(frozen=True, kw_only=True)
class StepReport:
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
    checks: CheckSummary | None = None
    notices: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """Its name in the plot."""
        return (
            AUTHOR_SEARCH if self.author == AUTHOR_SEARCH else f"attempt {self.attempt}" if self.attempt else "as found"
        )

    @property
    def disposition(self) -> str:
        if not self.attempt:
            return ""
        return "kept" if self.kept else "set aside" if self.checks else "not run"

    @property
    def usage(self) -> str:
        tokens = sum(call.prompt_tokens + call.reply_tokens for call in self.calls)
        seconds = sum(call.seconds for call in self.calls) + (self.checks.seconds if self.checks else 0)
        return f"{format_tokens(tokens)}{seconds:.1f} s" if self.calls else ""


@dataclass(frozen=True)
class AttributedLine:
    number: int
    author: str
    text: str


@dataclass(frozen=True)
class AttributedFile:
    path: str
    written: bool
    """False if this version was only on offer, or was undone."""
    deleted: bool
    lines: tuple[AttributedLine, ...]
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
class RunReport:
    summary: RunSummary
    steps: tuple[StepReport, ...]
    files: tuple[AttributedFile, ...]

    @property
    def steps_with_tests(self) -> list[tuple[StepReport, CheckSummary]]:
        """What the plot shows."""
        return [(step, step.checks) for step in self.steps if step.checks and step.checks.total]


def format_decision(decision: Decided) -> str:
    deed = {"accept": "You accepted it", "reject": "You rejected it"}.get(decision.action, "The loop was stuck")
    return f"{deed}. Your hint: {decision.hint}" if decision.hint else f"{deed}."


def format_model_call(call: Replied) -> str:
    tokens = f"{call.prompt_tokens:,} tokens in, {call.reply_tokens:,} out, " if call.prompt_tokens else ""
    return f"{call.purpose}: {tokens}{call.seconds:.1f} s"


def format_tokens(count: int) -> str:
    """An agent's are unknown, and given as 0."""
    return f"{count:,} tokens, " if count else ""


_MAX_FINDINGS = 20
_UNFINISHED = StepReport(move="unfinished", title="Work that led to no attempt")


def build_steps(events: Iterable[Event], kept: Collection[int]) -> tuple[StepReport, ...]:
    """Calls, diagnoses and notices come before the proposal that they lead to; verdicts and decisions after it."""
    steps, ahead = [StepReport(move="found", title="The project as found", attempt=0)], _UNFINISHED
    for event in events:
        match event:
            case Replied():
                ahead = replace(ahead, calls=(*ahead.calls, event))
            case Diagnosed(cause, targets):
                ahead = replace(ahead, diagnosis=cause or None, targets=targets)
            case Planned(files):
                ahead = replace(ahead, notices=(*ahead.notices, f"Plan: {', '.join(files)}"))
            case Searched():
                ahead = replace(ahead, notices=(*ahead.notices, str(event)), move=AUTHOR_SEARCH)
            case Notice(text) if ahead.calls or ahead.move == AUTHOR_SEARCH:
                ahead = replace(ahead, notices=(*ahead.notices, text))
            case Notice(text):
                steps[-1] = replace(steps[-1], notices=(*steps[-1].notices, text))
            case Proposed():
                steps.append(_proposal_step(ahead, event, steps, event.attempt in kept))
                ahead = _UNFINISHED
            case Decided():
                steps[-1] = replace(steps[-1], decisions=(*steps[-1].decisions, event))
            case Judged(attempt):  # an earlier attempt is judged again when a model's test is revised
                steps = [
                    replace(each, checks=_summarize_checks(event)) if each.attempt == attempt else each
                    for each in steps
                ]
    return (*steps, replace(ahead, move=_UNFINISHED.move)) if ahead != _UNFINISHED else tuple(steps)


def _proposal_step(ahead: StepReport, event: Proposed, earlier: list[StepReport], kept: bool) -> StepReport:
    step = replace(ahead, move=event.move, diff=event.diff, refusal=event.refusal)
    if not event.attempt:
        return replace(step, title="The model's tests", author=AUTHOR_MODEL_TESTS)
    step = replace(step, attempt=event.attempt, builds_on=event.builds_on, kept=kept)
    if event.move == "search":
        return replace(step, title=SEARCH_TITLE, author=AUTHOR_SEARCH)
    drafted = any(each.author == "first draft" for each in earlier)
    author = "first draft" if event.attempt == 1 and event.move == "draft" else f"fix {event.attempt - drafted}"
    title = f"Attempt {event.attempt}: {author}" + ("" if author == "first draft" else f" ({event.move})")
    return replace(step, title=title, author=author)


def _summarize_checks(event: Judged) -> CheckSummary:
    verdict = event.verdict
    counts = verdict.counts
    return CheckSummary(
        verdict.summary,
        verdict.passed,
        counts.passed,
        counts.passed + (verdict.unmet or counts.failed + counts.errors),
        verdict.failure,
        tuple(finding for finding in verdict.findings if finding.kind != "no-tests")[:_MAX_FINDINGS],
        verdict.violations[:_MAX_FINDINGS],
        round(event.seconds, 3),
    )


_CONTEXT_LINES = 3


def attribute_lines(found: str, versions: Iterable[tuple[str, str]]) -> list[str]:
    """For each line of the last version, the author of the one that brought it in. A version is (author, text)."""
    lines = split_lines(found)
    authors = [AUTHOR_USER] * len(lines)
    for author, text in versions:
        if (changed := split_lines(text)) == lines:
            continue
        inherited = [author] * len(changed)
        # `autojunk` gives up some exactness on common lines, which only a huge file needs for speed.
        matcher = SequenceMatcher(None, lines, changed, autojunk=len(changed) > 5000)
        for was, now, size in matcher.get_matching_blocks():
            inherited[now : now + size] = authors[was : was + size]
        lines, authors = changed, inherited
    return authors


def split_lines(text: str) -> list[str]:
    return [line.removesuffix("\n") for line in split_lines_keepends(text)]


def fold_unchanged_lines(lines: Sequence[AttributedLine]) -> Iterator[tuple[bool, Sequence[AttributedLine]]]:
    """Stretches of a file, and whether each is the user's own and so far from any change that it can be folded."""
    near = {
        line.number + step
        for line in lines
        if line.author != AUTHOR_USER
        for step in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    }
    stretches = ((is_near, list(group)) for is_near, group in groupby(lines, lambda line: line.number in near))
    for is_folded, parts in groupby(stretches, lambda stretch: not stretch[0] and len(stretch[1]) > _CONTEXT_LINES):
        yield is_folded, [line for _, part in parts for line in part]
