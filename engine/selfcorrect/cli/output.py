"""Results on stdout, everything else on stderr, and the exit code. Imports are late to keep `--help` quick."""

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from selfcorrect.core.text import plain

if TYPE_CHECKING:
    from selfcorrect.core.events import Emit
    from selfcorrect.core.result import Result, Status


def run(command: Callable[["Emit"], "Result"], *, as_json: bool) -> int:
    from rich.console import Console

    from selfcorrect.report.progress import ProgressView
    from selfcorrect.report.terminal import summary_lines

    with ProgressView(Console(stderr=True)) as view:
        result = command(view)
    console = Console(stderr=as_json)
    console.line()
    for line in summary_lines(result):
        console.print(line, soft_wrap=True)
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
