import signal
import sys
import time
from typing import Annotated, Any

import typer

from selfcorrect.cli.done import done
from selfcorrect.cli.github_options import GITHUB
from selfcorrect.cli.options import CHECKS, MODEL, SANDBOX, Json, flag, switch, with_settings

PAUSED = 4

_WHICH = {
    "repo": flag("OWNER/NAME", "The repository on GitHub."),
    "state_dir": flag("DIR", "Where the loop keeps its state and its log."),
}
_LOOP = {
    "base": flag("BRANCH", "The branch to merge into. Default: the repository's own."),
    "prompt": flag("TEXT", "Default: Do something interesting in this codebase"),
    "quota": flag("N", "Sessions in a rolling day. Default: 100."),
    "agent_timeout": flag("MINUTES", "Or such as 90s or 2h. Default: 60."),
    "poll": flag("SECONDS", "Between looks at a session. Default: 10."),
    "max_sessions": flag("N", "Stop after so many."),
    "wait": switch("Stay through a pause until `jules resume`, and do not exit 4."),
    "jules_url": flag("URL", "The address of the Jules API."),
}
_GATE = {
    "merge": switch("Merge what passes, which is the default, or leave it open."),
    "max_revisions": flag("N", "How often Jules may mend a pull request that fails. Default: 2."),
    "on_reject": flag("close|leave", "For one that still fails. Default: close.", "close", "leave"),
    "protected": flag("GLOBS", "More paths whose change is held for a person."),
    "allow_untested": switch("Start although no check runs on the base."),
    "allow_test_changes": switch("Let pull requests drop or rewrite tests."),
}
_TROUBLE = {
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
    Loop=_WHICH | _LOOP, Merging=_GATE | GITHUB, Trouble=_TROUBLE, Checks=CHECKS, Sandbox=SANDBOX, Model=MODEL
)
def run(json: Json = False, **settings: Any) -> int:
    """Run the loop. It needs JULES_API_KEY and GITHUB_TOKEN."""
    from selfcorrect.gate.remote.patience import Clock, Shutdown
    from selfcorrect.jules import running
    from selfcorrect.jules.status import overview_lines

    table = {key: settings.pop(key) for key in _WHICH | _LOOP | _GATE | GITHUB | _TROUBLE}
    table["alerts"] = table.pop("alert") or None
    shutdown = Shutdown()
    with shutdown.listening():
        last = running.run(table, settings, lambda entry: typer.echo(str(entry), sys.stderr), Clock(), shutdown)
    if shutdown.signal == signal.SIGINT:
        raise KeyboardInterrupt
    done(last, overview_lines(last), as_json=json)
    return PAUSED if last["status"] == "paused" else 0


@jules.command()
@with_settings(Loop=_WHICH)
def status(json: Json = False, **which: Any) -> int:
    """Show what the loop is doing, its quota, and what became of the pull requests."""
    from selfcorrect.jules.status import overview_lines, status

    found = status(which, time.time())
    return done(found, overview_lines(found), as_json=json)


@jules.command()
@with_settings(Loop=_WHICH)
def resume(json: Json = False, **which: Any) -> int:
    """Lift a pause, once its cause is dealt with."""
    from selfcorrect.jules.status import resume

    found = resume(which)
    return done(found, [found["message"]], as_json=json)
