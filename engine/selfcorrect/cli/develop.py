from pathlib import Path
from typing import Annotated, Any

import typer

import selfcorrect
from selfcorrect.cli.options import BUDGETS, CHECKS, LOOP, MODEL, SANDBOX, Events, Json, with_settings
from selfcorrect.cli.output import run


@with_settings(Model=MODEL, Loop=LOOP, Budgets=BUDGETS, Checks=CHECKS, Sandbox=SANDBOX)
def develop(
    prompt: Annotated[Path, typer.Argument(help="A text file that says what to build.", readable=False)],
    dir: Annotated[Path | None, typer.Option(help="The project. Default: the prompt's folder.")] = None,
    json: Json = False,
    events: Events = None,
    **settings: Any,
) -> int:
    """Write the code that a prompt asks for, and correct it until its checks pass."""
    return run(
        lambda emit, decider: selfcorrect.develop(prompt, dir, on_event=emit, decider=decider, **settings),
        as_json=json,
        events=events,
    )
