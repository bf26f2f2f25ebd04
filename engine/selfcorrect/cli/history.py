"""The commands that look back: `runs`, `show`, `apply` and `undo`. Imports are late to keep `--help` quick."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from selfcorrect.cli.done import done
from selfcorrect.cli.options import Json
from selfcorrect.cli.output import STDOUT, save
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import visible

Run = Annotated[str | None, typer.Argument(help="A run's id, or a part of it. Default: the latest.")]
Dir = Annotated[Path, typer.Option(help="The project.")]


def _file(help: str) -> Any:
    return typer.Option(metavar="FILE", help=f"{help} `-` is stdout.", readable=False)


def runs(dir: Dir = Path(), json: Json = False) -> int:
    """List a project's runs, the latest first."""
    from selfcorrect.history import summaries
    from selfcorrect.report.story_terminal import runs_table

    found = summaries(dir)
    shown = runs_table(found) if found else "There is no run yet. Start one with `develop` or `fix`."
    return done({"runs": [asdict(summary) for summary in found]}, [shown], as_json=json)


def show(
    run: Run = None,
    dir: Dir = Path(),
    full: Annotated[bool, typer.Option("--full", help="Shorten no prompt, reply, diff or file.")] = False,
    markdown: Annotated[Path | None, _file("Write it as Markdown.")] = None,
    html: Annotated[Path | None, _file("Write it as one self-contained page.")] = None,
    json: Json = False,
) -> int:
    """Tell the story of a run: each attempt, and who wrote each line."""
    from selfcorrect.history import story_of
    from selfcorrect.report.html import story_html
    from selfcorrect.report.story_markdown import story_markdown
    from selfcorrect.report.story_terminal import story_lines

    if json + (markdown, html).count(STDOUT) > 1:
        raise UsageError("Only one of --json, `--markdown -` and `--html -` can have stdout. Give the others a file.")
    story = story_of(run, dir)
    wanted = [(path, render) for path, render in ((markdown, story_markdown), (html, story_html)) if path]
    for path, render in wanted:
        save(path, render(story).encode())
    if STDOUT in (markdown, html):
        return 0
    parts = asdict(story)
    data = {**parts["summary"], "steps": parts["chapters"], "files": parts["files"]}
    lines = [visible(f"Wrote {path}") for path, _ in wanted] or story_lines(story, full=full)
    return done(data, lines, as_json=json)


def apply(run: Run = None, dir: Dir = Path(), json: Json = False) -> int:
    """Write the patch that a run saved, unless you have edited its files since."""
    from selfcorrect.apply import apply as apply_patch

    applied = apply_patch(run, dir)
    done(asdict(applied), map(visible, (applied.message, *(f"  {path}" for path in applied.changed))), as_json=json)
    return int(applied.status == "conflict")


def undo(run: Run = None, dir: Dir = Path(), json: Json = False) -> int:
    """Take back what a run wrote, unless you have edited it since."""
    from selfcorrect.undo import undo as take_back

    undone = take_back(run, dir)
    files = [*(f"  restored {path}" for path in undone.restored), *(f"  removed  {path}" for path in undone.removed)]
    done(asdict(undone), map(visible, (undone.message, *files)), as_json=json)
    return int(undone.status == "conflict")
