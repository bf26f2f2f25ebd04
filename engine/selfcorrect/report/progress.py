"""A run as it happens: finished steps scroll up, and the one at work stays at the bottom with the model's words."""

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

from selfcorrect.core.events import (
    Diagnosed,
    Event,
    Judged,
    Notice,
    Planned,
    Progress,
    Proposed,
    Replied,
    Searched,
    Step,
    Streamed,
)
from selfcorrect.core.redaction import shown
from selfcorrect.core.text import plural
from selfcorrect.report.meter import Meter
from selfcorrect.report.story import SEARCH_TITLE, in_tokens
from selfcorrect.report.terminal import diff_lines, problem_lines

_TAIL_LINES = 8
_SECONDS_BETWEEN_LOG_LINES = 15


class ProgressView:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._step = self._stream = self._standing = ""
        self._characters = 0
        self._meter = Meter()
        self._bytes: Progress | None = None
        self._started = self._logged = time.monotonic()
        self._spinner = Spinner("line" if console.options.ascii_only else "dots")
        self._live = Live(
            console=console, get_renderable=self._now, transient=True, refresh_per_second=8, redirect_stdout=False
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
        """The screen holds still while a person types."""
        self._live.stop()
        yield
        self.__enter__()

    def __call__(self, event: Event) -> None:
        self._meter.take(event)
        match event:
            case Step(text):
                self._begin(text)
            case Progress():
                if event.text != self._step:
                    self._begin(event.text)
                self._bytes = event
                self._heartbeat()
            case Streamed(text):
                self._stream, self._characters = (self._stream + text)[-2000:], self._characters + len(text)
                self._heartbeat()
            case _:
                self._print(self._lines(event))

    def _lines(self, event: Event) -> Iterable[Text]:
        match event:
            case Notice(text, warning):
                yield Text(shown(f"Warning: {text}" if warning else text), "yellow" if warning else "dim")
            case Replied(reply_tokens=tokens, seconds=seconds, recalled=recalled):
                effort = "recalled" if recalled else f"{in_tokens(tokens)}{seconds:.0f} s"
                yield Text(
                    f"{self._step} ({effort})" if self._console.is_interactive else f"  {effort}; {self._meter}", "dim"
                )
            case Planned(files):
                yield Text.assemble(("Plan: ", "bold"), shown(", ".join(files)))
            case Diagnosed(cause, targets):
                yield Text.assemble(("Analysis: ", "bold magenta"), shown(cause) or "the model gave none.")
                yield Text(shown(f"  At fault: {', '.join(targets)}"), "magenta")
            case Searched():
                yield Text(str(event), "dim")
            case Proposed(attempt, move, diff, refusal):
                title = f"Attempt {attempt}: {move}" if attempt else "Tests, written by the model"
                yield Text(SEARCH_TITLE if move == "search" else title, "bold")
                yield from (
                    diff_lines(diff, whole=self._meter.shows_all)
                    if diff or refusal
                    else [Text("  It changes nothing.", "yellow")]
                )
                yield from [Text(shown(f"  Refused: {refusal.splitlines()[0]}"), "yellow")] if refusal else []
            case Judged():
                yield from self._judged(event)

    def _judged(self, event: Judged) -> Iterable[Text]:
        verdict = event.verdict
        if event.best and verdict.cases:
            self._standing = f"{verdict.counts.passed} of {len(verdict.green) + verdict.unmet} passing"
        if verdict.cases or verdict.failure != "no-tests":
            label = "Checks: " if event.attempt else "Before: "
            aside = "" if event.best else " Set aside: an earlier state was better."
            yield Text.assemble((label, "bold"), (shown(verdict.summary), "green" if verdict.passed else "red"), aside)
            yield from problem_lines(verdict.findings, verdict.violations if verdict.cases else (), most=3)

    def _begin(self, step: str) -> None:
        self._step, self._stream, self._characters, self._bytes = shown(step), "", 0, None
        self._started = self._logged = time.monotonic()
        if not self._console.is_interactive:
            self._print([Text(f"{self._step} ...", "dim")])

    def _heartbeat(self) -> None:
        """A log has no live line, and must still show that something is happening."""
        if not self._console.is_interactive and time.monotonic() - self._logged > _SECONDS_BETWEEN_LOG_LINES:
            self._logged = time.monotonic()
            self._print([Text(f"  {self._tally()}", "dim")])

    def _tally(self) -> str:
        sizes = (self._bytes.done, self._bytes.total) if self._bytes else ()
        done = " of ".join(decimal(size) for size in sizes if size is not None)
        said = plural(self._characters, "character") if self._characters else None
        return ", ".join(filter(None, (done, said, f"{time.monotonic() - self._started:.0f} s", self._standing)))

    def _now(self) -> RenderableType:
        self._spinner.update(text=Text.assemble(self._step, (f"  {self._tally()}", "dim")))
        bar = [ProgressBar(self._bytes.total, self._bytes.done, width=40)] if self._bytes else []
        tail = shown(self._stream).splitlines()[-_TAIL_LINES:]
        return Group(
            self._spinner,
            Text(f"  {self._meter}", "dim"),
            *bar,
            *(Text(f"  {line}", "dim", no_wrap=True, overflow="crop") for line in tail),
        )

    def _print(self, lines: Iterable[Text]) -> None:
        for line in lines:
            self._console.print(line, soft_wrap=True)
