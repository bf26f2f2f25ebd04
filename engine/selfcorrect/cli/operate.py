from pathlib import Path
from typing import Annotated, Any

import typer

import selfcorrect
from selfcorrect.cli.options import BUDGETS, CHECKS, LOOP, MODEL, SANDBOX, Events, Json, flag, switch, with_settings
from selfcorrect.cli.output import run

_DENY = typer.Option(
    metavar="REGEX", help="Stop the agent if it reports such a command. Repeatable.", show_default=False
)

AGENT = {
    "agent": flag(
        "NAME",
        "aider, mini-swe-agent, codebuff, selfcorrect, or a profile of yours.",
        "aider",
        "mini-swe-agent",
        "codebuff",
        "selfcorrect",
    ),
    "agent_command": flag("COMMAND", "Any other CLI. {prompt} stands for the prompt, as one argument."),
    "agent_image": flag("IMAGE", "Run the agent in a container of this image."),
    "agent_network": flag("NAME", "The container's Docker network, such as bridge or host. Default: none."),
    "agent_env": flag("NAMES", "Variables of yours that the container gets."),
    "agent_memory": flag("SIZE", "The container's memory. Default: 2g."),
    "agent_on_host": switch("Run the agent on this machine, where it can do whatever you can."),
    "agent_timeout": flag("TIME", "The agent's time for one attempt. Default: 30m."),
    "agent_interval": flag("SECONDS", "The least time between two prompts. Default: 2."),
    "agent_deny": Annotated[list[str] | None, _DENY],
    "agent_log": flag("FILE", "Add to this file all that the agent is told and says."),
}
_MODEL = {
    "model": flag("NAME", "Handed to the agent. Default: the agent's own."),
    "api_base": MODEL["api_base"],
}
_LOOP = {
    "autonomy": LOOP["autonomy"],
    "branch": flag("PREFIX", "What the goals' branches begin with. Default: selfcorrect."),
    "holdout": LOOP["holdout"],
}
_BUDGETS = {
    "max_attempts": flag("N", "For each goal, in place of its own `max_attempts`. Default: 5."),
    "max_time": BUDGETS["max_time"],
}


@with_settings(Agent=AGENT, Model=_MODEL, Loop=_LOOP, Budgets=_BUDGETS, Checks=CHECKS, Sandbox=SANDBOX)
def operate(
    goals: Annotated[Path, typer.Argument(help="A TOML file with a [[goal]] table for each goal.", readable=False)],
    dir: Annotated[Path | None, typer.Option(help="The project. Default: the folder of the goals file.")] = None,
    json: Json = False,
    events: Events = None,
    **settings: Any,
) -> int:
    """Drive another coding CLI toward goals, and commit each one that is verified on a new branch."""
    return run(
        lambda emit, decider: selfcorrect.operate(goals, dir, on_event=emit, decider=decider, **settings),
        as_json=json,
        events=events,
    )
