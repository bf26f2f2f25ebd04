"""Printing for commands: results go to stdout, and all else to stderr. Imports are late to keep `--help` quick."""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from selfcorrect.core.errors import SelfcorrectError, UsageError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from selfcorrect.core.events import Emit, Event
    from selfcorrect.core.interaction import Decider
    from selfcorrect.core.result import Result, Status

EXIT_INTERRUPTED = 130
EXIT_INTERRUPT_REPORTED = -EXIT_INTERRUPTED
"""Returned by a command that has already reported its interruption. The program still exits with 130."""
STDOUT = Path("-")


@dataclass(frozen=True)
class ReportPaths:
    """The files that `--junit` and `--markdown` name. `-` is stdout."""

    junit: Path | None = None
    markdown: Path | None = None

    @property
    def stdout_count(self) -> int:
        return (self.junit, self.markdown).count(STDOUT)

    def write(self, result: "Result", *, files_only: bool = False) -> None:
        """Write each requested report. With `files_only`, skip one that goes to stdout."""
        result = _redact(result) if self.junit or self.markdown else result
        if self.junit and not (files_only and self.junit == STDOUT):
            from selfcorrect.report.junit import render_junit

            write_report(self.junit, render_junit(result))
        if self.markdown and not (files_only and self.markdown == STDOUT):
            from selfcorrect.report.markdown import render_result_markdown

            write_report(self.markdown, render_result_markdown(result).encode())


def run_command(
    command: Callable[["Emit", "Decider | None"], "Result"],
    *,
    as_json: bool,
    reports: ReportPaths | None = None,
    events: Path | None = None,
) -> int:
    """Run a command with live progress, print its result, and return the exit code.

    Args:
        command: Does the work. It gets the event callback, and a decider if the user can be asked questions.
        as_json: Print the result as JSON on stdout, and its readable form on stderr.
        reports: Where to write the JUnit and Markdown reports.
        events: A file for the events, as lines of JSON.
    """
    from rich.console import Console

    from selfcorrect.cli.interactive import TerminalDecider, is_interactive_terminal
    from selfcorrect.core.result import Result
    from selfcorrect.report.event_log import open_event_log
    from selfcorrect.report.progress import ProgressView
    from selfcorrect.report.terminal import render_result

    reports = reports or ReportPaths()
    if as_json + reports.stdout_count > 1:
        raise UsageError("Only one of --json, `--junit -` and `--markdown -` can have stdout. Give the others a file.")
    # Writing now finds a bad path early, and replaces an earlier run's passing report in case this run is killed.
    reports.write(Result(status="interrupted", message="The run did not finish."), files_only=True)
    try:
        screen = Console(stderr=True)
        with ProgressView(screen) as view, open_event_log(events) as log:

            def emit(event: "Event") -> None:
                log(event)
                view(event)

            decider = TerminalDecider(screen, view) if is_interactive_terminal() else None
            result = command(emit, decider)
            log(result)
    except SelfcorrectError as error:
        reports.write(Result(status="error", message=str(error)))
        raise
    console = Console(stderr=as_json or bool(reports.stdout_count))
    console.line()
    for line in render_result(result):
        console.print(line, soft_wrap=True)
    reports.write(result)
    if as_json:
        _print_json(result)
    return {"passed": 0, "interrupted": EXIT_INTERRUPT_REPORTED}.get(result.status, 1)


def print_output(data: Mapping[str, Any], lines: Iterable["RenderableType"], *, as_json: bool) -> int:
    """Print `data` as the command's JSON object, or else `lines`. A `status` in `data` replaces `done`."""
    if as_json:
        sys.stdout.write(json.dumps({"schema": 1, "status": "done", **data}) + "\n")
        return 0
    from rich.console import Console
    from rich.text import Text

    console = Console(markup=False, emoji=False, highlight=False)
    for line in lines:
        # A line stays whole, so that it can be copied; a table must fit the screen.
        console.print(line, soft_wrap=isinstance(line, str | Text))
    return 0


def print_error(status: "Status", message: str, *, as_json: bool) -> None:
    """Print a message as one line on stderr, with secrets masked. With `as_json`, also print it as a result."""
    from selfcorrect.core.redaction import sanitize
    from selfcorrect.core.result import Result

    message = " ".join(sanitize(message).split())
    sys.stderr.write(f"selfcorrect: {message}\n")
    if as_json:
        _print_json(Result(status=status, message=message))


def _print_json(result: "Result") -> None:
    sys.stdout.write(json.dumps(_redact(result).to_dict()) + "\n")


def _redact(result: "Result") -> "Result":
    from selfcorrect.core.redaction import Redactor

    return Redactor().redact_data(result)


def write_report(path: Path, data: bytes) -> None:
    """Write a report to a file, or to stdout if `path` is `-`."""
    if path == STDOUT:
        sys.stdout.buffer.write(data)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise UsageError(f"Cannot write the report {path}: {error.strerror}. Name a file that you can write.") from None
