"""The commands for past runs: `runs`, `show`, `apply` and `undo`. Imports are late to keep `--help` quick."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from selfcorrect.cli.options import DirOption, JsonOption, RunArgument
from selfcorrect.cli.output import STDOUT, print_output, write_report
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import make_printable


def _file_option(help: str) -> Any:
    return typer.Option(metavar="FILE", help=f"{help} `-` is stdout.", readable=False)


def runs(dir: DirOption = Path(), json: JsonOption = False) -> int:
    """List a project's runs, the latest first."""
    from selfcorrect.report.terminal import render_runs_table
    from selfcorrect.runs.history import list_runs

    summaries = list_runs(dir)
    listing = render_runs_table(summaries) if summaries else "There is no run yet. Start one with `develop` or `fix`."
    return print_output({"runs": [asdict(summary) for summary in summaries]}, [listing], as_json=json)


def show(
    run: RunArgument = None,
    dir: DirOption = Path(),
    full: Annotated[bool, typer.Option("--full", help="Shorten no prompt, reply, diff or file.")] = False,
    markdown: Annotated[Path | None, _file_option("Write it as Markdown.")] = None,
    html: Annotated[Path | None, _file_option("Write it as one self-contained page.")] = None,
    json: JsonOption = False,
) -> int:
    """Show a run: each attempt, and who wrote each line."""
    from selfcorrect.report.html import render_run_html
    from selfcorrect.report.markdown import render_run_markdown
    from selfcorrect.report.terminal import render_run_report
    from selfcorrect.runs.history import load_run_report

    if json + (markdown, html).count(STDOUT) > 1:
        raise UsageError("Only one of --json, `--markdown -` and `--html -` can have stdout. Give the others a file.")
    report = load_run_report(run, dir)
    outputs = [(path, render) for path, render in ((markdown, render_run_markdown), (html, render_run_html)) if path]
    for path, render in outputs:
        write_report(path, render(report).encode())
    if STDOUT in (markdown, html):
        return 0
    report_data = asdict(report)
    data = {**report_data["summary"], "steps": report_data["steps"], "files": report_data["files"]}
    lines = [make_printable(f"Wrote {path}") for path, _ in outputs] or render_run_report(report, full=full)
    return print_output(data, lines, as_json=json)


def apply(run: RunArgument = None, dir: DirOption = Path(), json: JsonOption = False) -> int:
    """Write the patch that a run saved, unless you have edited its files since."""
    from selfcorrect.runs.apply import apply_run

    applied = apply_run(run, dir)
    lines = [applied.message, *(f"  {path}" for path in applied.changed)]
    print_output(asdict(applied), map(make_printable, lines), as_json=json)
    return 1 if applied.status == "conflict" else 0


def undo(run: RunArgument = None, dir: DirOption = Path(), json: JsonOption = False) -> int:
    """Take back what a run wrote, unless you have edited it since."""
    from selfcorrect.runs.undo import undo_run

    undone = undo_run(run, dir)
    files = [*(f"  restored {path}" for path in undone.restored), *(f"  removed  {path}" for path in undone.removed)]
    print_output(asdict(undone), map(make_printable, (undone.message, *files)), as_json=json)
    return 1 if undone.status == "conflict" else 0
