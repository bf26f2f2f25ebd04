"""The `jules` commands: `run`, `status` and `resume`. Imports are late to keep `--help` quick."""

import signal
import sys
import time
from typing import Any

import typer

from selfcorrect.cli.options import (
    CHECK_FLAGS,
    GITHUB_FLAGS,
    MODEL_FLAGS,
    SANDBOX_FLAGS,
    Flag,
    JsonOption,
    add_command,
    flags,
    with_settings,
)
from selfcorrect.cli.output import print_output

EXIT_PAUSED = 4

_REPO_FLAGS = flags("repo", "state_dir", table="jules")
_LOOP_FLAGS = _REPO_FLAGS + flags(
    "base", "prompt", "quota", "agent_timeout", "poll", "max_sessions", "wait", "jules_url", table="jules"
)
_MERGE_FLAGS = (
    *flags("merge", "max_revisions", "on_reject", "protected", "allow_untested", "allow_test_changes", table="jules"),
    *GITHUB_FLAGS,
)
_RETRY_FLAGS = (
    Flag("jules.alerts", option="--alert"),
    *flags("retries", "backoff", "cooldown", "grace", "max_rejections", table="jules"),
)


@with_settings(
    Loop=_LOOP_FLAGS,
    Merging=_MERGE_FLAGS,
    Trouble=_RETRY_FLAGS,
    Checks=CHECK_FLAGS,
    Sandbox=SANDBOX_FLAGS,
    Model=MODEL_FLAGS,
)
def run(json: JsonOption = False, **settings: Any) -> int:
    """Run the loop. It needs JULES_API_KEY and GITHUB_TOKEN."""
    from selfcorrect.core.clock import Clock
    from selfcorrect.core.shutdown import ShutdownHandler
    from selfcorrect.workflows.iterate import runner
    from selfcorrect.workflows.iterate.status import format_status

    jules_flags = {flag.name: settings.pop(flag.name) for flag in _LOOP_FLAGS + _MERGE_FLAGS + _RETRY_FLAGS}
    shutdown = ShutdownHandler()
    with shutdown.handle_signals():
        final_status = runner.run_loop(
            jules_flags, settings, lambda entry: typer.echo(str(entry), sys.stderr), Clock(), shutdown
        )
    if shutdown.signal == signal.SIGINT:
        raise KeyboardInterrupt
    print_output(final_status, format_status(final_status), as_json=json)
    return EXIT_PAUSED if final_status["status"] == "paused" else 0


@with_settings(Loop=_REPO_FLAGS)
def status(json: JsonOption = False, **jules_flags: Any) -> int:
    """Show what the loop is doing, its quota, and what became of the pull requests."""
    from selfcorrect.workflows.iterate.status import format_status, read_status

    loop_status = read_status(jules_flags, time.time())
    return print_output(loop_status, format_status(loop_status), as_json=json)


@with_settings(Loop=_REPO_FLAGS)
def resume(json: JsonOption = False, **jules_flags: Any) -> int:
    """Lift a pause, once its cause is dealt with."""
    from selfcorrect.workflows.iterate.status import resume_loop

    result = resume_loop(jules_flags)
    return print_output(result, [result["message"]], as_json=json)


jules = typer.Typer(help="Start Jules agents one after another, and merge the pull requests that pass.")
for _command in (run, status, resume):
    add_command(jules, _command)
