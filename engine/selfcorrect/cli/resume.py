from pathlib import Path
from typing import Annotated, Any

import typer

import selfcorrect
from selfcorrect.cli.operate import AGENT
from selfcorrect.cli.options import BUDGETS, LOOP, MODEL, SANDBOX, Events, Json, with_settings
from selfcorrect.cli.output import run as run_command


@with_settings(Model=MODEL, Loop=LOOP, Budgets=BUDGETS, Sandbox=SANDBOX, Agent=AGENT)
def resume(
    run: Annotated[str | None, typer.Argument(help="A run's id, or a part of it. Default: the latest.")] = None,
    dir: Annotated[Path, typer.Option(help="The project.")] = Path(),
    json: Json = False,
    events: Events = None,
    **settings: Any,
) -> int:
    """Go on with a run that was interrupted or ran out of budget. No finished model call is made again."""
    return run_command(
        lambda emit, decider: selfcorrect.resume(run, dir, on_event=emit, decider=decider, **settings),
        as_json=json,
        events=events,
    )
