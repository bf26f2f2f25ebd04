"""The `Check` protocol with its options and result, and helpers that explain a failed command.

A check only reports what happened. The validator decides whether that meets the contract.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

from selfcorrect.config.field_types import format_size
from selfcorrect.core.text import strip_control_codes, truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, FailureKind, Finding, UnbuiltCode, Violation
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.services import PreparationFailed
from selfcorrect.execution.stable_ids import find_stable_ids, to_selectable_id
from selfcorrect.parsers.tracebacks import parse_stack_dump
from selfcorrect_sandboxes import Execution, Job
from selfcorrect_sandboxes.runner.artifacts import MAX_ARTIFACTS

# By Linux's numbers, since the host's own may differ from its containers'.
_SIGNALS = {
    1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE",
    9: "SIGKILL", 11: "SIGSEGV", 13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM", 24: "SIGXCPU", 25: "SIGXFSZ",
}  # fmt: skip

FailureParser = Callable[[str, Tree], Finding | None]
"""A function that finds the error in a program's output, such as a traceback."""
Coverage = Mapping[str, Mapping[str, Collection[int]]]
"""For each test, the lines that it ran in each file."""


@dataclass(frozen=True)
class CheckResult:
    """The test outcomes, findings and violations from one run of a check."""

    cases: tuple[Case, ...] = ()
    findings: tuple[Finding, ...] = ()
    violations: tuple[Violation, ...] = ()
    not_run: tuple[Case, ...] = ()
    """Tests that exist, but that a failure kept from running."""
    deselected: frozenset[str] = frozenset()
    coverage: Coverage = field(default_factory=dict)
    imported_files: frozenset[str] = frozenset()
    """The source files that the run imported."""
    complete: bool = True
    """Whether the run reached its end. If so, a test that is not listed is missing rather than unreached."""
    gaps: tuple[str, ...] = ()
    """What the check knows that it left out, as sentences for `Verdict.gaps`."""
    unbuilt: tuple[UnbuiltCode, ...] = ()


@dataclass(frozen=True)
class CheckOptions:
    """Options for one run of a check."""

    only: Collection[str] | None = None
    """The tests to run, if the check can select tests. None means all."""
    trace: bool = False
    """Whether to record the lines that each test runs."""
    imported_files: frozenset[str] = frozenset()
    """Files that an earlier check has imported, so that a warm run need not import them again."""
    is_baseline: bool = False
    """Whether nothing is known yet of how long the check takes."""
    commands: str = ""
    """The text of the user's commands, which may build code that this check leaves out."""


class Check(Protocol):
    """One way to test a tree, such as a test suite, the prompt's examples or a script."""

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        """Run the check on `tree` in the sandbox."""


@runtime_checkable
class BatchableCheck(Protocol):
    """A check that can load its tests once, and try each edit in a fork."""

    def batch(
        self, tree: Tree, sandboxes: SandboxManager, tests: Sequence[str], args: Mapping[str, object]
    ) -> Job | None:
        """Return a job that tries the edits in `args`, or None if the first of `tests` belongs to another check."""


def run_check(check: Check, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
    """Run a check. If a service or a setup command fails, the result has that finding, and no test has run."""
    if check_options.only:
        check_options = replace(check_options, only=set(map(to_selectable_id, check_options.only)))
    try:
        result = check.run(tree, sandboxes, check_options)
    except PreparationFailed as error:
        return CheckResult(findings=(error.finding,), complete=False)
    return rename_tests(result, find_stable_ids(case.id for case in (*result.cases, *result.not_run)))


def rename_tests(result: CheckResult, stable: Mapping[str, str]) -> CheckResult:
    """Return the result with each test id that is a key of `stable` replaced by its value."""
    if not stable:
        return result
    cases, not_run = (
        tuple(replace(case, id=stable.get(case.id, case.id)) for case in each)
        for each in (result.cases, result.not_run)
    )
    return replace(
        result,
        cases=cases,
        not_run=not_run,
        findings=tuple(replace(each, test=stable.get(each.test or "", each.test)) for each in result.findings),
        coverage={stable.get(test, test): lines for test, lines in result.coverage.items()},
    )


def relativize_paths(text: str, execution: Execution) -> str:
    """Return `text` without control codes, and with the sandbox's paths made relative to the project."""
    return strip_control_codes(text).replace(f"{execution.workdir}/", "")


def source_line(tree: Tree, path: str, number: int) -> str:
    """Return the stripped line `number` of a file, counted from 1, or "" if there is no such line."""
    return "".join(tree.text(path).split("\n")[number - 1 : number]).strip()


def explain_exit(
    execution: Execution, tree: Tree, sandboxes: SandboxManager, parse: FailureParser, test: str | None = None
) -> Finding:
    """Return a finding that explains why a command failed, from its exit status and output alone."""
    stderr = relativize_paths(execution.stderr, execution)
    parsed = parse(stderr, tree)
    output = truncate((stderr.strip() or relativize_paths(execution.stdout, execution)).strip(), 4000)
    if execution.exceeded:
        kind, message = _describe_exceeded_limit(execution, sandboxes)
    elif parsed:
        return replace(parsed, test=test)
    else:
        kind, message = "runtime", f"it {describe_exit(execution.exit_code)}"
        if output and execution.exit_code > 0:
            message += f": {truncate(output.splitlines()[-1], 300)}"
    frames = parse_stack_dump(stderr, tree) or (parsed.frames if parsed else ())
    file, line = (frames[-1].file, frames[-1].line) if frames else (None, None)
    # The stack dump is already in `frames`, and nothing useful follows it.
    detail = output.partition("Fatal Python error: Aborted")[0].strip()
    return Finding(kind, message, test, file, line, frames=frames, detail=detail)


def describe_exit(code: int) -> str:
    """Return a phrase such as "exited with code 1" or "was killed by SIGSEGV"."""
    return f"was killed by {_SIGNALS.get(-code, 'a signal')}" if code < 0 else f"exited with code {code}"


def _describe_exceeded_limit(execution: Execution, sandboxes: SandboxManager) -> tuple[FailureKind, str]:
    limits = sandboxes.limits
    match execution.exceeded:
        case "time":
            return "timeout", f"timed out after {sandboxes.timeout:g} s (--timeout)"
        case "memory":
            return "memory", f"ran out of memory: the limit is {format_size(limits.memory)} (--memory)"
        case "disk":
            return "limit", f"filled the disk: the limit is {format_size(limits.disk)} (--disk)"
        case "artifacts":
            size = format_size(limits.artifacts)
            return "limit", f"its reports are too large: the limit is {size} in all, and {MAX_ARTIFACTS:,} files"
        case _:
            return "limit", f"started too many processes or threads: the limit is {limits.processes} (--processes)"
