from pathlib import Path
from typing import Annotated, Any

import typer

from selfcorrect.cli.done import done
from selfcorrect.cli.options import BUDGETS, CHECKS, LOOP, MODEL, SANDBOX, Json, with_settings
from selfcorrect.cli.output import INTERRUPTED, STOPPED


@with_settings(Model=MODEL, Loop=LOOP, Budgets=BUDGETS, Checks=CHECKS, Sandbox=SANDBOX)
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
    json: Json = False,
    **settings: Any,
) -> int:
    """Develop many prompts and fix many projects. The same command goes on with a batch that was stopped."""
    from rich.console import Console

    from selfcorrect.batch import jobs_for, run_batch
    from selfcorrect.batch.view import BatchView, summary_lines
    from selfcorrect.core.redaction import Redactor

    planned = jobs_for(paths, into)
    with BatchView(Console(stderr=True), len(planned)).shown() as view:
        summary = run_batch(planned, settings, view, threads=jobs, cluster=cluster, again=again)
    done(Redactor().data(summary.to_dict()), ["", *summary_lines(summary)], as_json=json)
    return STOPPED if summary.exit_code == INTERRUPTED else summary.exit_code
