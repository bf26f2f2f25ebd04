"""The last resort in any language: a script that runs to a clean end."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Finding
from selfcorrect.execution.check import CheckResult, FailureParser, explain_exit
from selfcorrect.execution.expected_output import looks_like_crash
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect_sandboxes import Job

WITH_ARGUMENTS_SUFFIX = " with arguments"
_USAGE = re.compile(r"^usage:", re.I | re.M)


@dataclass(frozen=True)
class ScriptResult:
    finding: Finding | None
    only_help: bool = False
    """It demands arguments, so it was only asked for its `--help`."""


def run_script(job: Job, tree: Tree, sandboxes: SandboxManager, parse: FailureParser) -> ScriptResult:
    ran = sandboxes.run(job)
    if ran.exit_code > 0 and not looks_like_crash(ran.stderr) and _USAGE.search(ran.stderr + ran.stdout):
        # It wants arguments, and nobody has said which.
        helped = sandboxes.run(replace(job, command=(*job.command, "--help")))
        if helped.exit_code == 0:
            return ScriptResult(None, only_help=True)
    return ScriptResult(None if ran.exit_code == 0 else explain_exit(ran, tree, sandboxes, parse))


def summarize_script_results(runs: Mapping[str, ScriptResult], *, is_new_work: bool) -> CheckResult:
    """Make a case of each run. For new work, a run that was not made for want of arguments is a skipped case."""
    cases = [Case(test, "failed" if run.finding else "passed", "ran-only") for test, run in runs.items()]
    if is_new_work:
        cases += (
            Case(test + WITH_ARGUMENTS_SUFFIX, "skipped", "ran-only") for test, run in runs.items() if run.only_help
        )
    findings = tuple(replace(run.finding, test=test) for test, run in runs.items() if run.finding)
    return CheckResult(tuple(cases), findings)
