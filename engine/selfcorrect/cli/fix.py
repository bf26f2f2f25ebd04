from pathlib import Path
from typing import Annotated, Any

import typer

import selfcorrect
from selfcorrect.cli.options import BUDGETS, CHECKS, LOOP, MODEL, OWN_PROMPT, SANDBOX, Events, Json, with_settings
from selfcorrect.cli.output import run


@with_settings(Model=MODEL, Loop=LOOP, Budgets=BUDGETS, Checks=CHECKS | OWN_PROMPT, Sandbox=SANDBOX)
def fix(
    dir: Annotated[Path, typer.Argument(help="The project.")] = Path(),
    goal: Annotated[str | None, typer.Option(metavar="TEXT", help="What should change, in words.")] = None,
    json: Json = False,
    events: Events = None,
    **settings: Any,
) -> int:
    """Correct existing code until its checks pass."""
    return run(
        lambda emit, decider: selfcorrect.fix(dir, goal, on_event=emit, decider=decider, **settings),
        as_json=json,
        events=events,
    )
