""" """

from pathlib import Path
from typing import Annotated, Any

import typer

import selfcorrect
from selfcorrect.cli.options import (
    BUDGET_FLAGS,
    CHECK_FLAGS,
    GITHUB_FLAGS,
    LOOP_FLAGS,
    MODEL_FLAGS,
    PROMPT_FLAGS,
    SANDBOX_FLAGS,
    EventsOption,
    JsonOption,
    flag,
    switch,
    with_settings,
)
from selfcorrect.cli.output import EXIT_INTERRUPT_REPORTED, EXIT_INTERRUPTED, ReportPaths, print_output, run_command


@with_settings(Model=MODEL_FLAGS, Loop=LOOP_FLAGS, Budgets=BUDGET_FLAGS, Checks=CHECK_FLAGS, Sandbox=SANDBOX_FLAGS)
def develop(
    prompt: Annotated[Path, typer.Argument(help="A text file that says what to build.", readable=False)],
    dir: Annotated[Path | None, typer.Option(help="The project. Default: the prompt's folder.")] = None,
    json: JsonOption = False,
    events: EventsOption = None,
    **settings: Any,
) -> int:
    """Write the code that a prompt asks for, and correct it until its checks pass."""
    return run_command(
        lambda emit, decider: selfcorrect.develop(prompt, dir, on_event=emit, decider=decider, **settings),
        as_json=json,
        events=events,
    )


@with_settings(
    Model=MODEL_FLAGS, Loop=LOOP_FLAGS, Budgets=BUDGET_FLAGS, Checks=CHECK_FLAGS | PROMPT_FLAGS, Sandbox=SANDBOX_FLAGS
)
def fix(
    dir: Annotated[Path, typer.Argument(help="The project.")] = Path(),
    goal: Annotated[str | None, typer.Option(metavar="TEXT", help="What should change, in words.")] = None,
    json: JsonOption = False,
    events: EventsOption = None,
    **settings: Any,
) -> int:
    """Correct existing code until its checks pass."""
    return run_command(
        lambda emit, decider: selfcorrect.fix(dir, goal, on_event=emit, decider=decider, **settings),
        as_json=json,
        events=events,
    )


def _option(panel: str, help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, readable=False)


@with_settings(GitHub=GITHUB_FLAGS, Checks=CHECK_FLAGS | PROMPT_FLAGS, Sandbox=SANDBOX_FLAGS)
def validate(
    dir: Annotated[Path, typer.Argument(help="The project.")] = Path(),
    base: Annotated[str | None, _option("Branch", "Judge the merge onto this, not the folder.", "REF")] = None,
    head: Annotated[str | None, _option("Branch", "What is merged. Default: HEAD.", "REF")] = None,
    allow_test_changes: Annotated[
        bool, _option("Branch", "Let it drop or rewrite tests, and change settings.", None, "--allow-test-changes")
    ] = False,
    repo: Annotated[str | None, _option("GitHub", "Judge a pull request of this repository.", "OWNER/NAME")] = None,
    pr: Annotated[int | None, _option("GitHub", "Its number.", "N", "--pr")] = None,
    comment: Annotated[bool, _option("GitHub", "Publish a commit status and a comment.", None, "--comment")] = False,
    merge: Annotated[bool, _option("GitHub", "Merge it if it passes. Never a fork's.", None, "--merge")] = False,
    junit: Annotated[Path | None, _option("ReportPaths", "Write JUnit XML. `-` is stdout.", "FILE")] = None,
    markdown: Annotated[
        Path | None, _option("ReportPaths", "Write a pull request comment. `-` is stdout.", "FILE")
    ] = None,
    json: JsonOption = False,
    events: EventsOption = None,
    **settings: Any,
) -> int:
    """Run the checks of a project, a branch's merge or a pull request in the sandbox. It uses no model."""
    settings |= {"base": base, "head": head, "repo": repo, "pr": pr, "comment": comment, "merge": merge}
    return run_command(
        lambda emit, _: selfcorrect.validate(dir, allow_test_changes=allow_test_changes, on_event=emit, **settings),
        as_json=json,
        events=events,
        reports=ReportPaths(junit, markdown),
    )


_DENY = typer.Option(
    metavar="REGEX", help="Stop the agent if it reports such a command. Repeatable.", show_default=False
)

AGENT_FLAGS = {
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
_OPERATE_MODEL_FLAGS = {
    "model": flag("NAME", "Handed to the agent. Default: the agent's own."),
    "api_base": MODEL_FLAGS["api_base"],
}
_OPERATE_LOOP_FLAGS = {
    "autonomy": LOOP_FLAGS["autonomy"],
    "branch": flag("PREFIX", "What the goals' branches begin with. Default: selfcorrect."),
    "holdout": LOOP_FLAGS["holdout"],
}
_OPERATE_BUDGET_FLAGS = {
    "max_attempts": flag("N", "For each goal, in place of its own `max_attempts`. Default: 5."),
    "max_time": BUDGET_FLAGS["max_time"],
}


@with_settings(
    Agent=AGENT_FLAGS,
    Model=_OPERATE_MODEL_FLAGS,
    Loop=_OPERATE_LOOP_FLAGS,
    Budgets=_OPERATE_BUDGET_FLAGS,
    Checks=CHECK_FLAGS,
    Sandbox=SANDBOX_FLAGS,
)
def operate(
    goals: Annotated[Path, typer.Argument(help="A TOML file with a [[goal]] table for each goal.", readable=False)],
    dir: Annotated[Path | None, typer.Option(help="The project. Default: the folder of the goals file.")] = None,
    json: JsonOption = False,
    events: EventsOption = None,
    **settings: Any,
) -> int:
    """Drive another coding CLI toward goals, and commit each one that is verified on a new branch."""
    return run_command(
        lambda emit, decider: selfcorrect.operate(goals, dir, on_event=emit, decider=decider, **settings),
        as_json=json,
        events=events,
    )


@with_settings(Model=MODEL_FLAGS, Loop=LOOP_FLAGS, Budgets=BUDGET_FLAGS, Sandbox=SANDBOX_FLAGS, Agent=AGENT_FLAGS)
def resume(
    run: Annotated[str | None, typer.Argument(help="A run's id, or a part of it. Default: the latest.")] = None,
    dir: Annotated[Path, typer.Option(help="The project.")] = Path(),
    json: JsonOption = False,
    events: EventsOption = None,
    **settings: Any,
) -> int:
    """Go on with a run that was interrupted or ran out of budget. No finished model call is made again."""
    return run_command(
        lambda emit, decider: selfcorrect.resume(run, dir, on_event=emit, decider=decider, **settings),
        as_json=json,
        events=events,
    )


@with_settings(Model=MODEL_FLAGS, Loop=LOOP_FLAGS, Budgets=BUDGET_FLAGS, Checks=CHECK_FLAGS, Sandbox=SANDBOX_FLAGS)
def batch(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Prompts to develop, and folders to fix.", readable=False)
    ],
    jobs: Annotated[
        int | None, typer.Option("--jobs", "-j", metavar="N", min=1, help="Jobs at once. Default: one a core, up to 4.")
    ] = None,
    cluster: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run them on this Dask scheduler.")] = None,
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Build each prompt in a folder of its own here.", readable=False)
    ] = None,
    again: Annotated[bool, typer.Option("--again", help="Start every job anew, finished or not.")] = False,
    json: JsonOption = False,
    **settings: Any,
) -> int:
    """Develop many prompts and fix many projects. The same command goes on with a batch that was stopped."""
    from rich.console import Console

    from selfcorrect.core.redaction import Redactor
    from selfcorrect.workflows.batch import plan_jobs, run_batch
    from selfcorrect.workflows.batch.progress import BatchProgressView, render_batch_summary

    planned = plan_jobs(paths, into)
    with BatchProgressView(Console(stderr=True), len(planned)).live() as view:
        summary = run_batch(planned, settings, view, threads=jobs, cluster=cluster, again=again)
    print_output(Redactor().redact_data(summary.to_dict()), ["", *render_batch_summary(summary)], as_json=json)
    return EXIT_INTERRUPT_REPORTED if summary.exit_code == EXIT_INTERRUPTED else summary.exit_code
