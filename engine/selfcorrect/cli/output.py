"""Results on stdout, everything else on stderr, and the exit code. Imports are late to keep `--help` quick."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from selfcorrect.core.errors import SelfcorrectError, UsageError

if TYPE_CHECKING:
    from selfcorrect.core.events import Emit, Event
    from selfcorrect.core.result import Result, Status
    from selfcorrect.core.steering import Decider

INTERRUPTED = 130
STOPPED = -INTERRUPTED
"""For a run that has said so itself: typer gives 130 for Ctrl-C, which is yet to be reported."""
STDOUT = Path("-")


@dataclass(frozen=True)
class Reports:
    """Where each kind of report goes, if it is wanted."""

    junit: Path | None = None
    markdown: Path | None = None

    @property
    def on_stdout(self) -> int:
        return (self.junit, self.markdown).count(STDOUT)

    def write(self, result: "Result", *, files_only: bool = False) -> None:
        result = _masked(result) if self.junit or self.markdown else result
        if self.junit and not (files_only and self.junit == STDOUT):
            from selfcorrect.report.junit import junit_report

            save(self.junit, junit_report(result))
        if self.markdown and not (files_only and self.markdown == STDOUT):
            from selfcorrect.report.markdown import markdown_report

            save(self.markdown, markdown_report(result).encode())


def run(
    command: Callable[["Emit", "Decider | None"], "Result"],
    *,
    as_json: bool,
    reports: Reports | None = None,
    events: Path | None = None,
) -> int:
    from rich.console import Console

    from selfcorrect.cli.asking import TerminalDecider, is_attended
    from selfcorrect.core.result import Result
    from selfcorrect.report.event_log import event_log
    from selfcorrect.report.progress import ProgressView
    from selfcorrect.report.terminal import summary_lines

    reports = reports or Reports()
    if as_json + reports.on_stdout > 1:
        raise UsageError("Only one of --json, `--junit -` and `--markdown -` can have stdout. Give the others a file.")
    # A bad path shows now, and a run that is killed leaves no earlier run's pass behind.
    reports.write(Result(status="interrupted", message="The run did not finish."), files_only=True)
    try:
        screen = Console(stderr=True)
        with ProgressView(screen) as view, event_log(events) as log:

            def emit(event: "Event") -> None:
                log(event)
                view(event)

            result = command(emit, TerminalDecider(screen, view) if is_attended() else None)
            log(result)
    except SelfcorrectError as error:
        reports.write(Result(status="error", message=str(error)))
        raise
    console = Console(stderr=as_json or bool(reports.on_stdout))
    console.line()
    for line in summary_lines(result):
        console.print(line, soft_wrap=True)
    reports.write(result)
    if as_json:
        _print_json(result)
    return {"passed": 0, "interrupted": STOPPED}.get(result.status, 1)


def give_up(status: "Status", message: str, *, as_json: bool) -> None:
    from selfcorrect.core.redaction import shown
    from selfcorrect.core.result import Result

    message = " ".join(shown(message).split())
    sys.stderr.write(f"selfcorrect: {message}\n")
    if as_json:
        _print_json(Result(status=status, message=message))


def _print_json(result: "Result") -> None:
    sys.stdout.write(json.dumps(_masked(result).to_dict()) + "\n")


def _masked(result: "Result") -> "Result":
    from selfcorrect.core.redaction import Redactor

    return Redactor().data(result)


def save(path: Path, data: bytes) -> None:
    if path == STDOUT:
        sys.stdout.buffer.write(data)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise UsageError(f"Cannot write the report {path}: {error.strerror}. Name a file that you can write.") from None
