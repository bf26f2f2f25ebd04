"""Runs a project's tests with Jest, Vitest or `node --test`.

The job runs the steps of the test script, with our reporter added to each runner. The result combines the reporter log,
Jest's JSON report and the exit status.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib import resources
from urllib.parse import unquote

from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, FailureKind, Finding, Violation
from selfcorrect.execution.check import CheckOptions, CheckResult, explain_exit, relativize_paths
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages.base import EvidenceLookup
from selfcorrect.languages.javascript.failures import parse_failure
from selfcorrect.languages.javascript.reports import (
    JavaScriptTestResult,
    ReporterLog,
    compute_coverage,
    parse_jest_report,
    parse_reporter_log,
)
from selfcorrect.languages.javascript.test_discovery import (
    TestIdGenerator,
    find_defined_tests,
    find_files_with_tests,
    find_test_files,
)
from selfcorrect.languages.javascript.test_script import (
    ScriptStep,
    ShellWords,
    plan_test_steps,
    quote_paths,
    strip_quotes,
)
from selfcorrect.parsers.junit import UnreadableReportError
from selfcorrect_sandboxes import OUT, TOOLS, Execution, File, Job

# Under CI, a snapshot that is missing fails instead of being written.
NODE_VARIABLES = {"CI": "true", "NO_COLOR": "1", "FORCE_COLOR": "0", "NODE_NO_WARNINGS": "1"}

# Options that would wait for ever, stop early, rewrite what is expected, or send the results elsewhere.
_DROPPED_FLAGS = frozenset({
    "--watch", "--watchAll", "--ui", "-u", "--update", "--updateSnapshot", "--test-update-snapshots", "--ci", "--no-ci",
    "--json", "--runInBand", "-i", "--passWithNoTests", "--onlyChanged", "-o", "--run", "--allowOnly", "--forceExit",
})  # fmt: skip
_DROPPED_WITH_VALUE = frozenset({
    "--reporter", "--reporters", "--outputFile", "--test-reporter", "--test-reporter-destination", "--maxWorkers",
    "-w", "--bail", "-b",
})  # fmt: skip
_LINTERS = frozenset({"eslint", "prettier", "standard", "xo", "biome", "oxlint", "stylelint", "tsd"})

_COMMAND_NOT_FOUND = 127
_FOUND_NOTHING = re.compile(r"No tests found|No test files found")


@dataclass(frozen=True)
class JavaScriptSuiteCheck:
    """A check that runs the project's test script."""

    origin: EvidenceLookup

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if not find_files_with_tests(tree):
            return CheckResult()
        steps = plan_test_steps(tree)
        if not any(step.runner for step in steps):
            script = " && ".join(map(str, steps))
            message = f"`{script}` is not Jest, Vitest or node --test: set test_command and junit_path to run it"
            return CheckResult(findings=(Finding("no-tests", message),))
        execution = sandboxes.run(build_suite_job(steps, tree, check_options))
        run = JavaScriptSuiteRun(steps=steps, execution=execution, tree=tree, sandboxes=sandboxes, origin=self.origin)
        return run.to_result()


def build_suite_job(steps: Sequence[ScriptStep], tree: Tree, check_options: CheckOptions) -> Job:
    """Return the job that runs the test script.

    Every step runs even if an earlier one fails, so that a linter's failure does not hide the test results.
    """
    lines = ["status=0"]
    for number, step in enumerate(steps):
        if step.runner:
            lines.append(f"{_runner_command(step, number, tree, check_options)} || status=$?")
        elif (check_options.only is None and not check_options.trace) or _is_preparation(step, steps[number:]):
            log = f'"{OUT}/step-{number}"'
            lines.append(f'{{ {step}\n}} >{log} 2>&1 || echo $? >"{OUT}/step-{number}-failed"')
    environment = NODE_VARIABLES | ({"SELFCORRECT_TRACE": "1"} if check_options.trace else {})
    return Job(tree, ("sh", "-c", "\n".join([*lines, "exit $status"])), env=environment, tools=_drivers())


def build_listing_job(step: ScriptStep, tree: Tree) -> Job:
    """Return a job in which Jest prints the test files that it would run."""
    return Job(tree, ("sh", "-c", " ".join((*step.program, *_kept_arguments(step), "--listTests"))), env=NODE_VARIABLES)


def _is_preparation(step: ScriptStep, later: Sequence[ScriptStep]) -> bool:
    """Return whether tests may depend on a step: it comes before a runner and is not a linter.

    Only such steps are kept in a run for coverage or of selected tests, which gives no verdict.
    """
    return any(other.runner for other in later) and _LINTERS.isdisjoint(step.program[:1])


def _runner_command(step: ScriptStep, number: int, tree: Tree, check_options: CheckOptions) -> str:
    """Return a runner's shell command, with our reporter and options added.

    Parallelism is limited because a runner sizes its pool by the host, not by the sandbox's limits.
    """
    arguments = _kept_arguments(step)
    files = _file_arguments(step, arguments, tree, check_options)
    if step.runner == "jest":
        reporters = ("--reporters=default", f'--reporters="{TOOLS}/jest_reporter.cjs"')
        results = ("--json", f'--outputFile="{OUT}/jest-{number}.json"')
        selection = ("--runTestsByPath", *files) if files else ()
        words = (*arguments, *reporters, *results, "--ci", "--runInBand", "--forceExit", "--no-watchman", *selection)
    elif step.runner == "vitest":
        reporters = ("--reporter=default", f'--reporter="{TOOLS}/vitest_reporter.mjs"')
        words = ("run", *files, *arguments, *reporters, "--no-file-parallelism", "--no-cache", "--allowOnly")
    else:
        reporters = (f'--require="{TOOLS}/node_preload.cjs"', f'--test-reporter="{TOOLS}/node_reporter.cjs"')
        words = (*reporters, "--test-concurrency=2", *arguments, *files)
    return " ".join((*step.program, *words))


def _kept_arguments(step: ScriptStep) -> ShellWords:
    """Return a runner's arguments without the options that would interfere with the run."""
    words = list(step.arguments)
    if step.runner == "vitest" and words[:1] in (["run"], ["watch"], ["dev"]):
        words.pop(0)
    kept = []
    while words:
        word = words.pop(0)
        option, has_value, _ = strip_quotes(word).partition("=")
        name = option.partition(".")[0]
        if name not in _DROPPED_FLAGS | _DROPPED_WITH_VALUE:
            kept.append(word)
        elif name in _DROPPED_WITH_VALUE and not has_value and words and not words[0].startswith("-"):
            # `--bail` may stand alone, in front of a path.
            is_bare_bail = name in ("--bail", "-b") and not words[0].isdigit()
            if not is_bare_bail:
                words.pop(0)
    return tuple(kept)


def _file_arguments(step: ScriptStep, arguments: ShellWords, tree: Tree, check_options: CheckOptions) -> ShellWords:
    """Return the test files to name on the runner's command line. With none, the runner chooses."""
    selected = sorted({test.partition("::")[0] for test in check_options.only or ()} & set(find_test_files(tree)))
    if not step.finds_files:
        return quote_paths([path for path in selected or find_test_files(tree) if path.endswith(step.file_suffixes)])
    # The script may name files of its own, and then all of those run.
    return quote_paths(selected) if all(word.startswith("-") for word in arguments) else ()


@cache
def _drivers() -> dict[str, File]:
    folder = resources.files("selfcorrect.languages.javascript") / "drivers"
    return {
        script.name: File(script.read_bytes(), executable=script.name.endswith(".sh")) for script in folder.iterdir()
    }


@dataclass(frozen=True)
class JavaScriptSuiteRun:
    """A finished run of the test script, from which the check's result is read."""

    steps: tuple[ScriptStep, ...]
    execution: Execution
    tree: Tree
    sandboxes: SandboxManager
    origin: EvidenceLookup

    def to_result(self) -> CheckResult:
        """Return the run's test cases, findings, violations and coverage."""
        log, results = self._log, self._results()
        complete = log.finished >= sum(bool(step.runner) for step in self.steps) and not self._interrupted_files
        findings = [self._finding(test, result) for test, result in results.items() if result.text]
        is_failing = any(result.outcome in ("failed", "error") for result in results.values())
        if self.execution.exceeded or (not findings and (is_failing or not complete or self.execution.exit_code)):
            findings.insert(0, self._explain_abort())
        findings += self._failed_steps()
        if not results and not findings:
            findings.append(
                Finding("no-tests", "no test file declares a test: call test() in one, or set test_command")
            )
        # A generated file's error is not a case: the file is not in the tree, so it could never be seen to pass.
        cases = [(test, result.outcome) for test, result in results.items() if result.titles or test in self.tree]
        unreached = [] if complete else [test for test in self._planned_tests() if test not in results]
        return CheckResult(
            cases=tuple(Case(test, outcome, self.origin(test)) for test, outcome in cases),
            findings=tuple(findings),
            violations=tuple(self._early_exits(complete)),
            not_run=tuple(Case(test, "error", self.origin(test)) for test in unreached),
            coverage=compute_coverage(log, self.tree),
            complete=complete,
        )

    @cached_property
    def _log(self) -> ReporterLog:
        return parse_reporter_log(self.execution.artifacts.get("reporter_log.jsonl", b""), self._project_path)

    @property
    def _interrupted_files(self) -> list[str]:
        return [*self._log.exits, *self._log.running]

    def _project_path(self, path: str) -> str:
        path = unquote(path.removeprefix("file://")) if path.startswith("file://") else path
        return path.removeprefix(f"{self.execution.workdir}/")

    def _results(self) -> dict[str, JavaScriptTestResult]:
        """Return the results by test id. The error of a whole file has the file's path as its id."""
        reported = [JavaScriptTestResult(file, (), "error", stack) for file, stack in self._log.exits.items()]
        reported += self._log.results
        for name in (name for name in sorted(self.execution.artifacts) if name.startswith("jest-")):
            with suppress(UnreadableReportError):  # the run then has no results, which is a failure of its own
                reported += parse_jest_report(self.execution.artifacts[name])
        reported += (JavaScriptTestResult(file, (), "error") for file in self._log.running)
        results: dict[str, JavaScriptTestResult] = {}
        ids = TestIdGenerator()
        for result in reported:
            file = self._project_path(result.file)
            text = result.text or ("it failed" if result.outcome == "failed" else "")
            results.setdefault(ids.next(file, result.titles) if result.titles else file, replace(result, text=text))
        return results

    def _finding(self, test: str, result: JavaScriptTestResult) -> Finding:
        text = relativize_paths(result.text, self.execution).strip()
        if parsed := parse_failure(text, self.tree):
            return replace(parsed, test=test)
        message = truncate(text.partition("\n")[0], 500)
        return Finding("assertion" if result.titles else "runtime", message, test, detail=truncate(text, 4000))

    def _explain_abort(self) -> Finding:
        """Explain a run that failed or ended early without a test failure that accounts for it."""
        execution, file = self.execution, next(iter(self._log.running), None)
        if execution.exit_code == _COMMAND_NOT_FOUND and not self._log.results:
            runner = next(step.runner for step in self.steps if step.runner)
            if runner == "node":
                return Finding("environment", f"{execution.stderr.strip()}: install it, or use --sandbox docker")
            return Finding("dependency", f"{runner} is not installed: add it to devDependencies in package.json")
        if _FOUND_NOTHING.search(execution.stdout + execution.stderr):
            return Finding("no-tests", "the test runner found no test file: check the patterns in its settings")
        finding = explain_exit(execution, self.tree, self.sandboxes, parse_failure, file)
        if execution.exit_code == 0:
            return replace(finding, message="the process exited with code 0 before the tests ended")
        return finding

    def _early_exits(self, complete: bool) -> Iterator[Violation]:
        if not complete and self.execution.exit_code == 0 and not self.execution.exceeded:
            where = f" in {self._interrupted_files[0]}" if self._interrupted_files else ""
            yield Violation("early-exit", f"The process claimed success{where} before the tests ended.")

    def _failed_steps(self) -> Iterator[Finding]:
        artifacts = self.execution.artifacts
        for number, step in enumerate(self.steps):
            if (exit_code := artifacts.get(f"step-{number}-failed")) is not None:
                output = relativize_paths(artifacts.get(f"step-{number}", b"").decode(errors="replace"), self.execution)
                parsed = parse_failure(output, self.tree)
                message = f"`{step}` in the test script failed"
                if parsed:
                    message += f": {parsed.message}"
                kind: FailureKind = "dependency" if exit_code.strip() == b"%d" % _COMMAND_NOT_FOUND else "runtime"
                yield replace(parsed or Finding(kind, "", detail=truncate(output.strip(), 4000)), message=message)

    def _planned_tests(self) -> list[str]:
        files = list(self._log.planned)
        for step in (step for step in self.steps if step.runner == "jest" and self._log.running):
            listing = self.sandboxes.run(build_listing_job(step, self.tree))
            files += relativize_paths(listing.stdout, listing).splitlines()
        tests = (test for file in dict.fromkeys(files) for test in find_defined_tests(self.tree, file))
        return [test.id for test in tests]
