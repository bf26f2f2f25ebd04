"""The last resort in any language: a script that runs to a clean end."""

import re
from collections.abc import Mapping
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Finding
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import FailureParser, Observation, explain_exit
from selfcorrect.validator.checks.outputs import shows_crash
from selfcorrect_sandboxes import Job

_USAGE = re.compile(r"^usage:", re.I | re.M)


def run_script(job: Job, tree: Tree, bench: Bench, parse: FailureParser) -> Finding | None:
    ran = bench.run(job)
    if ran.exit_code > 0 and not shows_crash(ran.stderr) and _USAGE.search(ran.stderr + ran.stdout):
        # It wants arguments, and nobody has said which.
        helped = bench.run(replace(job, command=(*job.command, "--help")))
        ran = helped if helped.exit_code == 0 else ran
    return None if ran.exit_code == 0 else explain_exit(ran, tree, bench, parse)


def clean_runs(results: Mapping[str, Finding | None]) -> Observation:
    return Observation(
        cases=tuple(Case(test, "failed" if found else "passed", "ran-only") for test, found in results.items()),
        findings=tuple(replace(found, test=test) for test, found in results.items() if found),
    )
