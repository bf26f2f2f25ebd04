"""The live display of a run's progress, and of how much of its budget it has used."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import TracebackType

from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.text import Text

from selfcorrect.core.budget import format_cost
from selfcorrect.core.events import (
    Diagnosed,
    Event,
    Judged,
    Notice,
    Planned,
    Previewed,
    Progress,
    Proposed,
    Replied,
    Searched,
    Started,
    Step,
    Streamed,
    ToolCalled,
)
from selfcorrect.core.redaction import redact, sanitize
from selfcorrect.core.text import escape_invisible, plural
from selfcorrect.report.run_report import FREE_MOVE_TITLES, format_tokens
from selfcorrect.report.terminal import render_diff, render_problems

_TAIL_LINES = 8
_TAIL_CHARACTERS = 2000
_SECONDS_BETWEEN_LOG_LINES = 15


class ProgressView:
    """An event listener that shows a run's progress on a console. Use it as a context manager.

    On a terminal, finished steps scroll up, and the current step stays at the bottom with the end of the model's reply.
    Elsewhere it prints plain lines.
    """

    def __init__(self, console: Console) -> None:
        self._console = console
        self._step = self._stream = self._best_so_far = ""
        self._characters = self._reasoning_characters = 0
        self._meter = UsageMeter()
        self._transfer: Progress | None = None
        self._started = self._last_logged = time.monotonic()
        self._spinner = Spinner("line" if console.options.ascii_only else "dots")
        self._live = Live(
            console=console, get_renderable=self._render, transient=True, refresh_per_second=8, redirect_stdout=False
        )

    def __enter__(self) -> "ProgressView":
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._live.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop redrawing the display, so that the user can type."""
        self._live.stop()
        yield
        self.__enter__()

    def __call__(self, event: Event) -> None:
        self._meter.update(event)
        match event:
            case Step(text):
                self._begin_step(text)
            case Progress():
                if event.text != self._step:
                    self._begin_step(event.text)
                self._transfer = event
                self._heartbeat()
            case Streamed(text, is_reasoning=True):
                self._reasoning_characters += len(text)
                self._heartbeat()
            case Streamed(text):
                self._stream = (self._stream + text)[-_TAIL_CHARACTERS:]
                self._characters += len(text)
                self._heartbeat()
            case ToolCalled():
                self._print([Text(f"  {sanitize(str(event))}", "cyan" if event.succeeded else "yellow")])
            case Previewed():
                self._print(_render_preview(event))
            case _:
                self._print(self._render_event(event))

    def _render_event(self, event: Event) -> Iterable[Text]:
        match event:
            case Notice(text, warning):
                yield Text(sanitize(f"Warning: {text}" if warning else text), "yellow" if warning else "dim")
            case Replied(reply_tokens=tokens, seconds=seconds, recalled=recalled):
                effort = "recalled" if recalled else f"{format_tokens(tokens)}{seconds:.0f} s"
                if self._console.is_interactive:
                    yield Text(f"{self._step} ({effort})", "dim")
                else:
                    yield Text(f"  {effort}; {self._meter}", "dim")
            case Planned(files):
                yield Text.assemble(("Plan: ", "bold"), sanitize(", ".join(files)))
            case Diagnosed(cause, targets):
                yield Text.assemble(("Analysis: ", "bold magenta"), sanitize(cause) or "the model gave none.")
                if targets:
                    yield Text(sanitize(f"  At fault: {', '.join(targets)}"), "magenta")
            case Searched():
                yield Text(str(event), "dim")
            case Proposed(attempt, move, diff, refusal):
                title = f"Attempt {attempt}: {move}" if attempt else "Tests, written by the model"
                yield Text(FREE_MOVE_TITLES.get(move, title), "bold")
                yield from render_diff(diff, whole=self._meter.shows_full_diffs)
                if refusal:
                    yield Text(sanitize(f"  Refused: {refusal.splitlines()[0]}"), "yellow")
                elif not diff:
                    yield Text("  It changes nothing.", "yellow")
            case Judged():
                yield from self._render_verdict(event)

    def _render_verdict(self, event: Judged) -> Iterable[Text]:
        verdict = event.verdict
        if event.best and verdict.cases:
            self._best_so_far = f"{verdict.counts.passed} of {len(verdict.passing_ids) + verdict.unmet} passing"
        if verdict.cases or verdict.failure != "no-tests":
            label = "Checks: " if event.attempt else "Before: "
            aside = "" if event.best or verdict.passed else " Set aside: an earlier state was better."
            yield Text.assemble(
                (label, "bold"), (sanitize(verdict.summary), "green" if verdict.passed else "red"), aside
            )
            yield from render_problems(verdict.findings, verdict.violations if verdict.cases else (), limit=3)

    def _begin_step(self, step: str) -> None:
        self._step = sanitize(step)
        self._stream = ""
        self._characters = self._reasoning_characters = 0
        self._transfer = None
        self._started = self._last_logged = time.monotonic()
        if not self._console.is_interactive:
            self._print([Text(f"{self._step} ...", "dim")])

    def _heartbeat(self) -> None:
        """Print a status line now and then if the output is not a terminal, to show that the run is alive."""
        if not self._console.is_interactive and time.monotonic() - self._last_logged > _SECONDS_BETWEEN_LOG_LINES:
            self._last_logged = time.monotonic()
            self._print([Text(f"  {self._status_text()}", "dim")])

    def _status_text(self) -> str:
        sizes = (self._transfer.done, self._transfer.total) if self._transfer else ()
        done = " of ".join(decimal(size) for size in sizes if size is not None)
        streamed = plural(self._characters, "character") if self._characters else None
        if self._reasoning_characters and not streamed:
            streamed = f"thinking, {plural(self._reasoning_characters, 'character')}"
        return ", ".join(filter(None, (done, streamed, f"{time.monotonic() - self._started:.0f} s", self._best_so_far)))

    def _render(self) -> RenderableType:
        self._spinner.update(text=Text.assemble(self._step, (f"  {self._status_text()}", "dim")))
        bar = [ProgressBar(self._transfer.total, self._transfer.done, width=40)] if self._transfer else []
        tail = sanitize(self._stream).splitlines()[-_TAIL_LINES:]
        return Group(
            self._spinner,
            Text(f"  {self._meter}", "dim"),
            *bar,
            *(Text(f"  {line}", "dim", no_wrap=True, overflow="crop") for line in tail),
        )

    def _print(self, lines: Iterable[Text]) -> None:
        for line in lines:
            self._console.print(line, soft_wrap=True)


class UsageMeter:
    """Adds up a run's attempts, time, tokens and cost from its events. `str()` gives them beside their limits."""

    def __init__(self) -> None:
        self._limits: Started | None = None
        self._started = time.monotonic()
        self._attempts = self._tokens = 0
        self._costs: list[float | None] = []

    @property
    def shows_full_diffs(self) -> bool:
        """Whether diffs are shown in full, which they are if the user may be asked to approve a change."""
        return self._limits is not None and self._limits.autonomy != "auto"

    def update(self, event: Event) -> None:
        """Add an event to the totals."""
        match event:
            case Started():  # each goal of an `operate` is a run, with attempts of its own
                self._limits, self._started, self._attempts = event, time.monotonic(), 0
            case Proposed(attempt, move) if attempt and move not in FREE_MOVE_TITLES:
                self._attempts += 1
            case Replied():
                self._tokens += event.prompt_tokens + event.reply_tokens
                self._costs.append(event.cost)

    def __str__(self) -> str:
        limits = self._limits
        if not limits:
            return ""
        most = f" of {limits.max_attempts}" if self._attempts <= limits.max_attempts else ""  # --max-time goes on
        parts = [
            f"{self._attempts}{most} attempts",
            f"{time.monotonic() - self._started:.0f}{_format_limit(limits.max_time)} s",
        ]
        if self._tokens or limits.token_budget:
            parts.append(f"{self._tokens:,}{_format_limit(limits.token_budget)} tokens")
        if self._costs:
            cost = None if None in self._costs else sum(filter(None, self._costs))
            parts.append(format_cost(cost) + (f" of {format_cost(limits.max_cost)}" if limits.max_cost else ""))
        return f"used so far: {', '.join(parts)}"


def _render_preview(event: Previewed) -> Iterator[Text]:
    """Yield all that the user is asked to allow. As in a diff, colour codes are part of it, so they are shown."""
    yield Text(f"The model wants to run {'this command:' if event.command else 'the checks.'}", "bold")
    yield from (Text(f"  {line}") for line in redact(escape_invisible(event.command)).splitlines())
    if event.diff:
        yield Text("These changes have not run yet:", "bold")
        yield from render_diff(event.diff, whole=True)


def _format_limit(limit: float | None) -> str:
    return f" of {limit:,.0f}" if limit else ""
