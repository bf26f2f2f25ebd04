from pathlib import Path
from typing import Annotated, Any

import typer

import selfcorrect
from selfcorrect.cli.options import CHECKS, OWN_PROMPT, SANDBOX, Json, with_settings
from selfcorrect.cli.output import run


@with_settings(Checks=CHECKS | OWN_PROMPT, Sandbox=SANDBOX)
def validate(
    dir: Annotated[Path, typer.Argument(help="The project.")] = Path(),
    json: Json = False,
    **settings: Any,
) -> int:
    """Run a project's checks in the sandbox. It uses no model and changes nothing."""
    return run(lambda emit: selfcorrect.validate(dir, on_event=emit, **settings), as_json=json)
