import signal
import sys
import time
from typing import Annotated, Any

import typer

from selfcorrect.cli.options import (
    CHECK_FLAGS,
    GITHUB_FLAGS,
    MODEL_FLAGS,
    SANDBOX_FLAGS,
    JsonOption,
    flag,
    switch,
    with_settings,
)
from selfcorrect.cli.output import print_output

EXIT_PAUSED = 4

_REPO_FLAGS = {
    "repo": flag("OWNER/NAME", "The repository on GitHub."),
    "state_dir": flag("DIR", "Where the loop keeps its state and its log."),
}
_LOOP_FLAGS = {
    "base": flag("BRANCH", "The branch to merge into. Default: the repository's own."),
    "prompt": flag("TEXT", "Default: Do something interesting in this codebase"),
    "quota": flag("N", "Sessions in a rolling day. Default: 100."),
    "agent_timeout": flag("MINUTES", "Or such as 90s or 2h. Default: 60."),
    "poll": flag("SECONDS", "Between looks at a session. Default: 10."),
    "max_sessions": flag("N", "Stop after so many."),
    "wait": switch("Stay through a pause until `jules resume`, and do not exit 4."),
    "jules_url": flag("URL", "The address of the Jules API."),
}
_MERGE_FLAGS = {
    "merge": switch("Merge what passes, which is the default, or leave it open."),
    "max_revisions": flag("N", "How often Jules may mend a pull request that fails. Default: 2."),
    "on_reject": flag("close|leave", "For one that still fails. Default: close.", "close", "leave"),
    "protected": flag("GLOBS", "More paths whose change is held for a person."),
    "allow_untested": switch("Start although no check runs on the base."),
    "allow_test_changes": switch("Let pull requests drop or rewrite tests."),
}
_RETRY_FLAGS = {
    "alert": Annotated[
        list[str] | None, typer.Option(metavar="URL", help="An apprise address. Put a secret one in your settings.")
    ],
    "retries": flag("N", "For each request that fails. Default: 3."),
    "backoff": flag("SECONDS", "Before the first retry; it doubles. Default: 2."),
    "cooldown": flag("SECONDS", "Before another session after a 5xx, and after the last retry. Default: 300."),
    "grace": flag("SECONDS", "How long a session or a pull request may take to show. Default: 120."),
    "max_rejections": flag("N", "Pause after so many in a row. Default: 5."),
}

jules = typer.Typer(help="Start Jules agents one after another, and merge the pull requests that pass.")


@jules.command()
@with_settings(
    Loop=_REPO_FLAGS | _LOOP_FLAGS,
    Merging=_MERGE_FLAGS | GITHUB_FLAGS,
    Trouble=_RETRY_FLAGS,
    Checks=CHECK_FLAGS,
    Sandbox=SANDBOX_FLAGS,
    Model=MODEL_FLAGS,
)
def run(json: JsonOption = False, **settings: Any) -> int:
    """Run the loop. It needs JULES_API_KEY and GITHUB_TOKEN."""
    from selfcorrect.github.retry import Clock, ShutdownHandler
    from selfcorrect.workflows.iterate import runner
    from selfcorrect.workflows.iterate.status import format_status

    table = {key: settings.pop(key) for key in _REPO_FLAGS | _LOOP_FLAGS | _MERGE_FLAGS | GITHUB_FLAGS | _RETRY_FLAGS}
    table["alerts"] = table.pop("alert") or None
    shutdown = ShutdownHandler()
    with shutdown.handle_signals():
        last = runner.run_loop(table, settings, lambda entry: typer.echo(str(entry), sys.stderr), Clock(), shutdown)
    if shutdown.signal == signal.SIGINT:
        raise KeyboardInterrupt
    print_output(last, format_status(last), as_json=json)
    return EXIT_PAUSED if last["status"] == "paused" else 0


@jules.command()
@with_settings(Loop=_REPO_FLAGS)
def status(json: JsonOption = False, **which: Any) -> int:
    """Show what the loop is doing, its quota, and what became of the pull requests."""
    from selfcorrect.workflows.iterate.status import format_status, read_status

    found = read_status(which, time.time())
    return print_output(found, format_status(found), as_json=json)


@jules.command()
@with_settings(Loop=_REPO_FLAGS)
def resume(json: JsonOption = False, **which: Any) -> int:
    """Lift a pause, once its cause is dealt with."""
    from selfcorrect.workflows.iterate.status import resume_loop

    found = resume_loop(which)
    return print_output(found, [found["message"]], as_json=json)
