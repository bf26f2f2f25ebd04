"""The last resort in any language: a script that runs to a clean end."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Finding
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import FailureParser, Observation, explain_exit
from selfcorrect.validator.checks.outputs import shows_crash
from selfcorrect_sandboxes import Job

WITH_ARGUMENTS = " with arguments"
_USAGE = re.compile(r"^usage:", re.I | re.M)


@dataclass(frozen=True)
class ScriptRun:
    finding: Finding | None
    only_help: bool = False
    """It demands arguments, so it was only asked for its `--help`."""


def run_script(job: Job, tree: Tree, bench: Bench, parse: FailureParser) -> ScriptRun:
    ran = bench.run(job)
    if ran.exit_code > 0 and not shows_crash(ran.stderr) and _USAGE.search(ran.stderr + ran.stdout):
        # It wants arguments, and nobody has said which.
        helped = bench.run(replace(job, command=(*job.command, "--help")))
        if helped.exit_code == 0:
            return ScriptRun(None, only_help=True)
    return ScriptRun(None if ran.exit_code == 0 else explain_exit(ran, tree, bench, parse))


def clean_runs(runs: Mapping[str, ScriptRun], *, is_new_work: bool) -> Observation:
    """Make a case of each run. For new work, a run that was not made for want of arguments is a skipped case."""
    cases = [Case(test, "failed" if run.finding else "passed", "ran-only") for test, run in runs.items()]
    if is_new_work:
        cases += (Case(test + WITH_ARGUMENTS, "skipped", "ran-only") for test, run in runs.items() if run.only_help)
    findings = tuple(replace(run.finding, test=test) for test, run in runs.items() if run.finding)
    return Observation(tuple(cases), findings)
