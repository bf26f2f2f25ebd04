"""Showing a batch on a terminal: a line for each finished job, a progress bar, and the final summary."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.filesize import decimal
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.progress import Progress as Bar
from rich.text import Text

from selfcorrect.core.budget import format_cost
from selfcorrect.core.events import Event, Notice, Progress, Step
from selfcorrect.core.redaction import sanitize
from selfcorrect.core.text import plural, truncate
from selfcorrect.report.terminal import EVIDENCE_DESCRIPTIONS, status_colour
from selfcorrect.workflows.batch.jobs import BatchJob, BatchSummary, JobResult

_MAX_RUNNING_SHOWN = 8
_MAX_LISTED = 20


class BatchProgressView:
    """A `BatchListener` that prints finished jobs above a progress bar and a line for each running job."""

    def __init__(self, console: Console, jobs: int) -> None:
        self._console = console
        self._jobs = jobs
        self._done = 0
        self._lock = threading.Lock()
        self._steps: dict[BatchJob, str] = {}
        self._printed_notices: set[str] = set()
        columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
        self._bar = Bar(*columns, console=console, speed_estimate_period=3600)
        self._task = self._bar.add_task("", total=jobs)

    @contextmanager
    def live(self) -> Iterator["BatchProgressView"]:
        """Show the progress bar for the duration of the block, if the terminal is interactive."""
        live = Live(console=self._console, get_renderable=self._render, transient=True, redirect_stdout=False)
        if self._console.is_interactive:
            live.start()
        try:
            yield self
        finally:
            live.stop()

    def __call__(self, job: BatchJob, event: Event | JobResult) -> None:
        with self._lock:
            match event:
                case Step(text):
                    self._steps[job] = text
                case Progress(text, done, total):
                    of_total = f" of {decimal(total)}" if total else ""
                    self._steps[job] = f"{text}: {decimal(done)}{of_total}"
                # A notice that is no warning is mostly the same for every job, so it is printed once.
                case Notice(text, warning) if warning or text not in self._printed_notices:
                    self._printed_notices.add(text)
                    line = Text(_one_line(f"{job.name}: {text}"), "yellow" if warning else "dim")
                    self._console.print(line, soft_wrap=True)
                case JobResult():
                    self._steps.pop(job, None)
                    self._done += 1
                    self._bar.advance(self._task)
                    count = (f"[{self._done}/{self._jobs}] ", "dim")
                    self._console.print(Text.assemble(count, _job_line(event)), soft_wrap=True)

    def _render(self) -> RenderableType:
        steps = list(self._steps.copy().items())[:_MAX_RUNNING_SHOWN]
        lines = (
            Text(_one_line(f"{job.name}: {step}"), "dim", no_wrap=True, overflow="ellipsis") for job, step in steps
        )
        return Group(self._bar, *lines)


def render_batch_summary(summary: BatchSummary) -> Iterator[Text]:
    """Yield the lines that close a batch: the jobs that did not pass, then the totals."""
    total = summary.total
    failed = [entry for entry in summary.job_results if entry.result.status not in ("passed", "interrupted")]
    yield from map(_job_line, failed[:_MAX_LISTED])
    if len(failed) > _MAX_LISTED:
        yield Text(f"... and {len(failed) - _MAX_LISTED:,} more; --json lists all", "dim")
    yield Text.assemble((f"{total.status.upper()} ", "bold green" if total.passed else "bold red"), total.message)
    recalled = sum(entry.recalled for entry in summary.job_results)
    facts = {
        "Evidence": total.evidence and f"at least {total.evidence} ({EVIDENCE_DESCRIPTIONS[total.evidence]})",
        "Sandbox": total.sandbox,
        "Used": total.tokens and f"{total.seconds:.0f} s, {total.tokens:,} tokens, {format_cost(total.cost)}",
        "Recalled": recalled and f"{plural(recalled, 'job')}, finished earlier and unchanged; --again runs all again",
        "Details": failed and "selfcorrect show --dir PROJECT",
        "Resume with": total.status in ("interrupted", "error") and "the same command",
    }
    for label, value in facts.items():
        if value:
            yield Text.assemble((f"{label:<12}", "dim"), str(value))


def _job_line(job_result: JobResult) -> Text:
    result = job_result.result
    facts = (
        result.evidence,
        result.attempts and plural(result.attempts, "attempt"),
        result.weak_checks and "weak checks",
    )
    detail = (
        ", ".join(str(fact) for fact in facts if fact) if result.passed else truncate(_one_line(result.message), 300)
    )
    return Text.assemble(
        (f"{result.status:<8} ", status_colour(result.status)),
        (_one_line(job_result.job.name), "bold"),
        f"  {detail}",
        _one_line(f"; on the branch {result.branch}") if result.branch else "",
        (f" Patch: {_one_line(result.patch)}" if result.patch else "", "dim"),
        (" (recalled)" if job_result.recalled else "", "dim"),
    )


def _one_line(text: str) -> str:
    return " ".join(sanitize(text).split())
