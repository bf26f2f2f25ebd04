"""The program's entry point. It registers the commands, and turns errors and signals into exit codes."""

import gc
import io
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from selfcorrect.cli.history_commands import apply, runs, show, undo
from selfcorrect.cli.hook_commands import answer_agent, hook
from selfcorrect.cli.iterate_commands import iterate, jules
from selfcorrect.cli.maintenance_commands import clean, doctor, init
from selfcorrect.cli.mcp_command import mcp
from selfcorrect.cli.options import add_command
from selfcorrect.cli.output import EXIT_INTERRUPT_REPORTED, EXIT_INTERRUPTED, print_error
from selfcorrect.cli.run_commands import batch, develop, fix, operate, resume, validate
from selfcorrect.core.errors import SelfcorrectError, UsageError

app = typer.Typer(context_settings={"help_option_names": ["-h", "--help"]})
for _command in (develop, fix, validate, operate, batch, resume, runs, show, apply, undo, init, doctor, clean, mcp):
    add_command(app, _command)
app.add_typer(hook, name="hook")
app.add_typer(iterate, name="iterate")
app.add_typer(jules, name="jules")
_COMMANDS = {"hook", "iterate", "jules", *(command.name for command in app.registered_commands)}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"selfcorrect {version('selfcorrect')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Turn a prompt into code that passes its checks in a sandbox."""


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a code page lacks most of Unicode
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(50_000)  # imports create many lasting objects and little garbage, so collect less often
    code = execute(sys.argv[1:])
    gc.freeze()  # otherwise Python collects every module's objects at exit
    exec("")  # after an interrupt inside any `exec`, as in a dataclass, Python would end by SIGINT; this resets that
    sys.exit(code)


def execute(arguments: list[str]) -> int:
    """Run a command line, print any error as one line, and return the exit code."""
    as_json = "--json" in arguments
    try:
        if (code := answer_agent(arguments)) is None:
            code = int(app(_expand_shorthand(arguments), prog_name="selfcorrect", standalone_mode=False))
    except SelfcorrectError as error:
        print_error("error", str(error), as_json=as_json)
        return error.exit_code
    except typer.TyperException as error:
        print_error("error", f"{error.format_message()} See `selfcorrect --help`.", as_json=as_json)
        return UsageError.exit_code
    except (KeyboardInterrupt, typer.Abort):
        code = EXIT_INTERRUPTED
    except Exception as error:
        # Python's own exit code for a crash is 1, which would read as a verdict on the user's code.
        if sys.flags.dev_mode:
            raise
        reason = f"Unexpected {type(error).__name__}: {error}. Please report it, with the log that --verbose writes."
        print_error("error", reason, as_json=as_json)
        return SelfcorrectError.exit_code
    if code == EXIT_INTERRUPTED:
        can_resume = {"develop", "fix", "operate", "resume", "--self-correct"}.intersection(arguments)
        advice = " `selfcorrect resume` in the project's folder continues from here." if can_resume else ""
        print_error("interrupted", f"Interrupted.{advice}", as_json=as_json)
    return EXIT_INTERRUPTED if code == EXIT_INTERRUPT_REPORTED else code


def _expand_shorthand(arguments: list[str]) -> list[str]:
    """Rewrite `PROMPT.md --self-correct` as `develop PROMPT.md`. A prompt alone never runs generated code."""
    rest = [argument for argument in arguments if argument != "--self-correct"]
    if not rest or rest[0] in _COMMANDS:
        return rest or ["--help"]
    if rest != arguments:
        return ["develop", *rest]
    if not rest[0].startswith("-") and (Path(rest[0]).suffix or Path(rest[0]).is_file()):
        raise UsageError(f"To build from this prompt and run the code, use `selfcorrect develop {rest[0]}`.")
    return rest
