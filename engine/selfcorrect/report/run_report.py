"""The data behind `runs` and `show`: a run's summary, its steps, and the author of each line that it changed.

The terminal, Markdown and HTML renderers share these classes, and `--json` prints them by field name. Their text must
already be redacted and free of control characters.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import groupby, pairwise

from selfcorrect.core.budget import format_cost
from selfcorrect.core.events import (
    Decided,
    Diagnosed,
    Event,
    Judged,
    Notice,
    Planned,
    Previewed,
    Proposed,
    Replied,
    Searched,
    ToolCalled,
)
from selfcorrect.core.text import plural, split_lines_keepends
from selfcorrect.core.verdict import Counts, Evidence, FailureKind, Finding, Violation

AUTHOR_USER = "user"
AUTHOR_MODEL_TESTS = "model's tests"
AUTHOR_SEARCH = "search"
FREE_MOVE_TITLES = {"search": "Found by search", "lint": "The linter's own fixes"}

_AUTHOR_FIRST_DRAFT = "first draft"
_MAX_FINDINGS = 20
_CONTEXT_LINES = 3


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """A run's outcome and totals: one row of `runs`, or the head of `show`."""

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
        """The first line of the goal, shortened to 100 characters."""
        first = next((line for line in self.goal.splitlines() if line.strip("# ")), "Make the checks pass")
        first = first.strip().lstrip("# ")
        return first if len(first) <= 100 else f"{first[:99]}…"

    @property
    def started_label(self) -> str:
        return self.started[:16].replace("T", " ")

    @property
    def facts(self) -> dict[str, str]:
        """The labelled values for the head of a report, without the empty ones."""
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
    """The verdict on one step, reduced to what a report shows."""

    summary: str
    passed: bool
    passing: int
    total: int
    failure: FailureKind | None
    findings: tuple[Finding, ...]
    violations: tuple[Violation, ...]
    seconds: float


@dataclass(frozen=True)
class CallReport(Replied):
    """A model call, with the tool calls that its reply made."""

    tool_calls: tuple[ToolCalled, ...] = ()


@dataclass(frozen=True, kw_only=True)
class StepReport:
    """One step of a run: the project as found, the model's tests, an attempt, or work that led to no attempt."""

    move: str
    title: str
    attempt: int | None = None
    author: str | None = None
    """The label for the lines that this step wrote."""
    builds_on: int | None = None
    kept: bool = False
    """True if the run's result builds on this attempt."""
    diagnosis: str | None = None
    targets: tuple[str, ...] = ()
    calls: tuple[CallReport, ...] = ()
    diff: str = ""
    refusal: str | None = None
    decisions: tuple[Decided, ...] = ()
    checks: CheckSummary | None = None
    notices: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """The step's name in the chart of passing tests."""
        if self.author in FREE_MOVE_TITLES:
            return self.author
        return f"attempt {self.attempt}" if self.attempt else "as found"

    @property
    def disposition(self) -> str:
        """What became of the attempt. Empty for a step that is not an attempt."""
        if not self.attempt:
            return ""
        if self.kept:
            return "kept"
        return "set aside" if self.checks else "not run"

    @property
    def usage(self) -> str:
        """The tokens and time that the step took. Empty if it made no model call."""
        tokens = sum(call.prompt_tokens + call.reply_tokens for call in self.calls)
        seconds = sum(call.seconds for call in self.calls) + (self.checks.seconds if self.checks else 0)
        return f"{format_tokens(tokens)}{seconds:.1f} s" if self.calls else ""


@dataclass(frozen=True)
class AttributedLine:
    """A line of a file, with its author."""

    number: int
    author: str
    text: str


@dataclass(frozen=True)
class AttributedFile:
    """A file that a run changed, with the author of each line."""

    path: str
    written: bool
    """False if this version was only proposed, or was undone."""
    deleted: bool
    lines: tuple[AttributedLine, ...]
    """Empty for a binary file or a link."""

    @property
    def remark(self) -> str:
        """The note to show beside the path, such as "deleted". Empty for a text file that was written."""
        remarks = {
            "deleted": self.deleted,
            "no text": not (self.lines or self.deleted),
            "not written": not self.written,
        }
        return ", ".join(remark for remark, applies in remarks.items() if applies)


@dataclass(frozen=True)
class RunReport:
    """Everything that `show` displays about one run."""

    summary: RunSummary
    steps: tuple[StepReport, ...]
    files: tuple[AttributedFile, ...]

    @property
    def steps_with_tests(self) -> list[tuple[StepReport, CheckSummary]]:
        """The steps that have test results, each with those results."""
        return [(step, step.checks) for step in self.steps if step.checks and step.checks.total]


def format_decision(decision: Decided) -> str:
    """Describe the user's decision in a sentence or two."""
    action = {"accept": "You accepted it", "reject": "You rejected it"}.get(decision.action, "The loop was stuck")
    return f"{action}. Your hint: {decision.hint}" if decision.hint else f"{action}."


def format_model_call(call: Replied) -> str:
    """Describe a model call's purpose, tokens and duration in one line."""
    tokens = f"{call.prompt_tokens:,} tokens in, {call.reply_tokens:,} out, " if call.prompt_tokens else ""
    return f"{call.purpose}: {tokens}{call.seconds:.1f} s"


def format_arguments(call: ToolCalled) -> str:
    """List a tool call's arguments. A value of several lines starts below its name."""
    return "\n".join(f"{name}:{chr(10) if chr(10) in value else ' '}{value}" for name, value in call.arguments.items())


def format_tokens(count: int) -> str:
    """Return "N tokens, ", or "" for a count of 0, which is what an external agent reports."""
    return f"{count:,} tokens, " if count else ""


def build_steps(events: Iterable[Event], kept: Collection[int]) -> tuple[StepReport, ...]:
    """Group a run's events into steps.

    Model calls, tool calls, diagnoses and notices belong to the proposal that follows them. Verdicts and decisions
    belong to the one before them, except for a decision on a tool call.

    Args:
        events: The run's events, in order.
        kept: The numbers of the attempts that the result builds on.
    """
    steps = [StepReport(move="found", title="The project as found", attempt=0)]
    unfinished = StepReport(move="unfinished", title="Work that led to no attempt")
    pending = unfinished  # collects the events that lead up to the next proposal
    for previous, event in pairwise([None, *events]):
        match event:
            case Replied(purpose="review"):  # it judges the attempt before it
                steps[-1] = _with_event(steps[-1], event)
            case Replied() | ToolCalled() | Diagnosed() | Planned() | Searched():
                pending = _with_event(pending, event)
            case Decided() if isinstance(previous, Previewed):
                pending = replace(pending, decisions=(*pending.decisions, event))
            case Notice(text) if pending.calls or pending.move == AUTHOR_SEARCH:
                pending = replace(pending, notices=(*pending.notices, text))
            case Notice(text):
                steps[-1] = replace(steps[-1], notices=(*steps[-1].notices, text))
            case Proposed():
                steps.append(_proposal_step(pending, event, steps, event.attempt in kept))
                pending = unfinished
            case Decided():
                steps[-1] = replace(steps[-1], decisions=(*steps[-1].decisions, event))
            case Judged(attempt):  # an earlier attempt is judged again when a model's test is revised
                steps = [
                    replace(step, checks=_summarize_checks(event)) if step.attempt == attempt else step
                    for step in steps
                ]
    if pending != unfinished:
        steps.append(replace(pending, move=unfinished.move))
    return tuple(steps)


def _with_event(step: StepReport, event: Replied | ToolCalled | Diagnosed | Planned | Searched) -> StepReport:
    """Add a call, or what came of one, to a step."""
    match event:
        case Replied():
            return replace(step, calls=(*step.calls, CallReport(**vars(event))))
        case ToolCalled():
            last = [replace(call, tool_calls=(*call.tool_calls, event)) for call in step.calls[-1:]]
            return replace(step, calls=(*step.calls[:-1], *last))
        case Diagnosed(cause, targets):
            return replace(step, diagnosis=cause or None, targets=targets)
        case Planned(files):
            return replace(step, notices=(*step.notices, f"Plan: {', '.join(files)}"))
        case Searched():
            return replace(step, notices=(*step.notices, str(event)), move=AUTHOR_SEARCH)


def _proposal_step(pending: StepReport, event: Proposed, earlier: list[StepReport], kept: bool) -> StepReport:
    step = replace(pending, move=event.move, diff=event.diff, refusal=event.refusal)
    if not event.attempt:
        return replace(step, title="The model's tests", author=AUTHOR_MODEL_TESTS)
    step = replace(step, attempt=event.attempt, builds_on=event.builds_on, kept=kept)
    if title := FREE_MOVE_TITLES.get(event.move):
        return replace(step, title=title, author=event.move)
    if event.attempt == 1 and event.move == "draft":
        return replace(step, title=f"Attempt 1: {_AUTHOR_FIRST_DRAFT}", author=_AUTHOR_FIRST_DRAFT)
    has_draft = any(previous.author == _AUTHOR_FIRST_DRAFT for previous in earlier)
    author = f"fix {event.attempt - 1 if has_draft else event.attempt}"
    return replace(step, title=f"Attempt {event.attempt}: {author} ({event.move})", author=author)


def _summarize_checks(event: Judged) -> CheckSummary:
    verdict = event.verdict
    counts, unmet = verdict.counts, 0 if verdict.is_partial else verdict.unmet
    return CheckSummary(
        summary=verdict.summary,
        passed=verdict.passed,
        passing=counts.passed,
        total=counts.passed + (unmet or counts.failed + counts.errors),
        failure=verdict.failure,
        findings=tuple(finding for finding in verdict.findings if finding.kind != "no-tests")[:_MAX_FINDINGS],
        violations=verdict.violations[:_MAX_FINDINGS],
        seconds=round(event.seconds, 3),
    )


def attribute_lines(original: str, versions: Iterable[tuple[str, str]]) -> list[str]:
    """Return the author of each line in the last version of a file, like `git blame`.

    Args:
        original: The file's text before the run, which counts as the user's.
        versions: The author and the text of each later version, in order.
    """
    lines = split_lines(original)
    authors = [AUTHOR_USER] * len(lines)
    for author, text in versions:
        changed = split_lines(text)
        if changed == lines:
            continue
        inherited = [author] * len(changed)
        # `autojunk` gives up some exactness on common lines, which only a huge file needs for speed.
        matcher = SequenceMatcher(None, lines, changed, autojunk=len(changed) > 5000)
        for old_start, new_start, size in matcher.get_matching_blocks():
            inherited[new_start : new_start + size] = authors[old_start : old_start + size]
        lines, authors = changed, inherited
    return authors


def split_lines(text: str) -> list[str]:
    """Split text into lines without their final newline characters."""
    return [line.removesuffix("\n") for line in split_lines_keepends(text)]


def fold_unchanged_lines(lines: Sequence[AttributedLine]) -> Iterator[tuple[bool, Sequence[AttributedLine]]]:
    """Split a file into runs of lines, and yield each as (is_folded, lines).

    A run is folded if it is longer than `_CONTEXT_LINES`, and not within that many lines of a change.
    """
    near_change = {
        line.number + offset
        for line in lines
        if line.author != AUTHOR_USER
        for offset in range(-_CONTEXT_LINES, _CONTEXT_LINES + 1)
    }
    visible: list[AttributedLine] = []
    for is_near, group in groupby(lines, lambda line: line.number in near_change):
        stretch = list(group)
        if is_near or len(stretch) <= _CONTEXT_LINES:
            visible += stretch
            continue
        if visible:
            yield False, visible
            visible = []
        yield True, stretch
    if visible:
        yield False, visible
