"""The weakest check, for code without tests or examples in any language: a script must run and exit with code 0."""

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
    """The outcome of running a script. `finding` is None if it succeeded."""

    finding: Finding | None
    only_help: bool = False
    """Whether the script requires arguments, so that only its `--help` was run."""


def run_script(job: Job, tree: Tree, sandboxes: SandboxManager, parse: FailureParser) -> ScriptResult:
    """Run a script. If it fails with a usage message, accept a successful `--help` instead."""
    execution = sandboxes.run(job)
    if (
        execution.exit_code > 0
        and not looks_like_crash(execution.stderr)
        and _USAGE.search(execution.stderr + execution.stdout)
    ):
        # The script requires arguments, and no example says which.
        help_execution = sandboxes.run(replace(job, command=(*job.command, "--help")))
        if help_execution.exit_code == 0:
            return ScriptResult(None, only_help=True)
    return ScriptResult(None if execution.exit_code == 0 else explain_exit(execution, tree, sandboxes, parse))


def summarize_script_results(runs: Mapping[str, ScriptResult], *, is_new_work: bool) -> CheckResult:
    """Return one case for each script. For new work, add a skipped case for each that ran only its `--help`."""
    cases = [Case(test, "failed" if run.finding else "passed", "ran-only") for test, run in runs.items()]
    if is_new_work:
        cases += (
            Case(test + WITH_ARGUMENTS_SUFFIX, "skipped", "ran-only") for test, run in runs.items() if run.only_help
        )
    findings = tuple(replace(run.finding, test=test) for test, run in runs.items() if run.finding)
    return CheckResult(tuple(cases), findings)
