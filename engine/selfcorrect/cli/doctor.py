from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from selfcorrect.cli.done import done
from selfcorrect.cli.options import MODEL, SANDBOX, Json, with_settings
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.text import visible

if TYPE_CHECKING:
    from rich.text import Text

    from selfcorrect.housekeeping.diagnosis import Diagnosis

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "bold red", "skipped": "dim"}


@with_settings(Model={name: MODEL[name] for name in ("model", "api_base", "analyzer_model")}, Sandbox=SANDBOX)
def doctor(
    dir: Annotated[Path, typer.Option(help="The project.")] = Path(),
    fetch: Annotated[bool, typer.Option("--fetch", help="Download and build all that an offline run needs.")] = False,
    json: Json = False,
    **settings: Any,
) -> int:
    """Check that a run could work here, and say how to mend what is wrong."""
    from rich.console import Console

    from selfcorrect.housekeeping.doctor import examine
    from selfcorrect.report.progress import ProgressView

    with ProgressView(Console(stderr=True)) as view:
        found = examine(dir, settings, view, fetch=fetch)
    problems = [each.name for each in found if each.state == "problem"]
    message = f"A run cannot work yet: see {', '.join(problems)}." if problems else "A run could work."
    data = {"status": "error" if problems else "done", "message": message, "checks": [asdict(each) for each in found]}
    done(data, [*_lines(found), "", message], as_json=json)
    return EnvironmentFailure.exit_code if problems else 0


def _lines(found: list["Diagnosis"]) -> Iterator["Text"]:
    from rich.text import Text

    for each in found:
        yield Text.assemble(
            (f"{each.state:9}", _COLOURS[each.state]), (f"{each.name:14}", "bold"), visible(each.detail)
        )
        if each.mend:
            yield Text(f"{'':23}$ {visible(each.mend)}", "cyan")
