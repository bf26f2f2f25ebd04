"""Results on stdout, everything else on stderr, and the exit code. Imports are late to keep `--help` quick."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from selfcorrect.core.errors import SelfcorrectError, UsageError
from selfcorrect.core.text import plain

if TYPE_CHECKING:
    from rich.text import Text

    from selfcorrect.core.events import Emit
    from selfcorrect.core.result import Result, Status

STDOUT = Path("-")
_MOST_LISTED = 10


@dataclass(frozen=True)
class Reports:
    """Where each kind of report goes, if it is wanted."""

    junit: Path | None = None
    markdown: Path | None = None

    @property
    def on_stdout(self) -> int:
        return (self.junit, self.markdown).count(STDOUT)

    def write(self, result: "Result", *, files_only: bool = False) -> None:
        if self.junit and not (files_only and self.junit == STDOUT):
            from selfcorrect.report.junit import junit_report

            _save(self.junit, junit_report(result))
        if self.markdown and not (files_only and self.markdown == STDOUT):
            from selfcorrect.report.markdown import markdown_report

            _save(self.markdown, markdown_report(result).encode())


def run(command: Callable[["Emit"], "Result"], *, as_json: bool, reports: Reports | None = None) -> int:
    from rich.console import Console

    from selfcorrect.core.result import Result
    from selfcorrect.report.progress import ProgressView
    from selfcorrect.report.terminal import summary_lines

    reports = reports or Reports()
    if as_json + reports.on_stdout > 1:
        raise UsageError("Only one of --json, `--junit -` and `--markdown -` can have stdout. Give the others a file.")
    # A bad path shows now, and a run that is killed leaves no earlier run's pass behind.
    reports.write(Result(status="interrupted", message="The run did not finish."), files_only=True)
    try:
        with ProgressView(Console(stderr=True)) as view:
            result = command(view)
    except SelfcorrectError as error:
        reports.write(Result(status="error", message=str(error)))
        raise
    console = Console(stderr=as_json or bool(reports.on_stdout))
    console.line()
    for line in (*summary_lines(result), *_merge_lines(result)):
        console.print(line, soft_wrap=True)
    reports.write(result)
    if as_json:
        _print_json(result)
    return 0 if result.passed else 3 if result.failure == "environment" else 1


def give_up(status: "Status", message: str, *, as_json: bool) -> None:
    from selfcorrect.core.result import Result

    message = " ".join(plain(message).split())
    sys.stderr.write(f"selfcorrect: {message}\n")
    if as_json:
        _print_json(Result(status=status, message=message))


def _print_json(result: "Result") -> None:
    sys.stdout.write(json.dumps(result.to_dict()) + "\n")


def _merge_lines(result: "Result") -> Iterator["Text"]:
    from rich.text import Text

    facts = {
        "Merge": [f"{result.head[:12]} onto {result.base[:12]}"] if result.head and result.base else [],
        "Conflict": result.conflicts,
        "Preexisting": result.preexisting_failures,
        "Note": result.notes,
    }
    for label, values in facts.items():
        more = [f"... and {len(values) - _MOST_LISTED:,} more"] if len(values) > _MOST_LISTED else []
        for value in (*values[:_MOST_LISTED], *more):
            yield Text.assemble((f"{label:<12}", "dim"), " ".join(plain(value).split()))


def _save(path: Path, data: bytes) -> None:
    if path == STDOUT:
        sys.stdout.buffer.write(data)
        return
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    except OSError as error:
        raise UsageError(f"Cannot write the report {path}: {error.strerror}. Name a file that you can write.") from None
