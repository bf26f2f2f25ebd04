from pathlib import Path
from typing import Annotated, Any

import typer

import selfcorrect
from selfcorrect.cli.github_options import GITHUB
from selfcorrect.cli.options import CHECKS, OWN_PROMPT, SANDBOX, Events, Json, with_settings
from selfcorrect.cli.output import Reports, run


def _option(panel: str, help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, readable=False)


@with_settings(GitHub=GITHUB, Checks=CHECKS | OWN_PROMPT, Sandbox=SANDBOX)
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
    junit: Annotated[Path | None, _option("Reports", "Write JUnit XML. `-` is stdout.", "FILE")] = None,
    markdown: Annotated[Path | None, _option("Reports", "Write a pull request comment. `-` is stdout.", "FILE")] = None,
    json: Json = False,
    events: Events = None,
    **settings: Any,
) -> int:
    """Run the checks of a project, a branch's merge or a pull request in the sandbox. It uses no model."""
    settings |= {"base": base, "head": head, "repo": repo, "pr": pr, "comment": comment, "merge": merge}
    return run(
        lambda emit, _: selfcorrect.validate(dir, allow_test_changes=allow_test_changes, on_event=emit, **settings),
        as_json=json,
        events=events,
        reports=Reports(junit, markdown),
    )
