"""Runs a component's tests with `go test -json`, and turns the events into a result for each test and subtest."""

import json
import math
import posixpath
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, CaseOutcome, Finding, Violation, split_test_id
from selfcorrect.execution.check import CheckOptions, CheckResult, explain_exit, relativize_paths
from selfcorrect.execution.driver_client import worst_outcome
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages.base import EvidenceLookup
from selfcorrect.languages.go import cgo, failures, modules
from selfcorrect.languages.go.unbuilt_code import find_unbuilt_files, listing_command, read_listing
from selfcorrect.languages.treesitter import TreeSitterLanguage
from selfcorrect_sandboxes import OUT, Execution, Job

EVENTS, PACKAGES = "events.jsonl", "packages.tsv"
CGO_PACKAGES = "cgo-packages.tsv"
"""The packages as they would be with cgo. It is written only if Go turned cgo off for lack of a C compiler."""
_OUTCOMES: dict[str, CaseOutcome] = {"pass": "passed", "fail": "failed", "skip": "skipped"}
_EARLY_EXIT = "the process exited with code 0 before the tests ended"


@dataclass(frozen=True)
class GoSuiteCheck:
    """A check that runs `go test` on every package of the component."""

    language: TreeSitterLanguage
    origin: EvidenceLookup

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        selected = None
        if check_options.only is not None:
            selected = [test for test in check_options.only if split_test_id(test)[0] in modules.find_test_files(tree)]
        # Go can measure coverage only for a whole package, which would not tell the tests apart.
        if check_options.trace or selected == []:
            return CheckResult()
        if not modules.find_test_files(tree):
            return CheckResult(unbuilt=find_unbuilt_files(self.language, tree, sandboxes, check_options.commands))
        # Go's own timeout prints where a test hangs. A first run has none, as it may go on while it makes progress.
        timeout = 0 if check_options.is_baseline else max(1, int(0.9 * sandboxes.timeout) - 1)
        options = (f"-timeout={timeout}s", f"-p={math.ceil(sandboxes.limits.cpus)}", *_selection(tree, selected))
        execution = sandboxes.run(_suite_job(tree, options, _patterns(tree, selected)))
        is_filtered = selected is not None or re.search(r"-(?:run|skip)\b", sandboxes.host.variables.get("GOFLAGS", ""))

        def explain(test: str | None) -> Finding:
            return explain_exit(execution, tree, sandboxes, failures.parse_failure, test)

        result = GoSuiteRun(self.language, self.origin, tree, execution, explain, bool(is_filtered)).to_result()
        if selected is not None:
            return result
        compiled = {path for _, _, files in read_listing(tree, execution, PACKAGES) for path in files}
        # If `go` has failed and lists nothing, build constraints are not the reason.
        if execution.exit_code and not compiled and "matched no packages" not in execution.stderr:
            return result
        unbuilt = find_unbuilt_files(self.language, tree, sandboxes, check_options.commands, compiled)
        return replace(result, unbuilt=unbuilt)


def _suite_job(tree: Tree, options: Collection[str], patterns: Collection[str]) -> Job:
    """Return the job that lists the packages and tests them. The events go to a file, since stdout is cut short."""
    listing = listing_command(patterns)
    test = shlex.join(("go", "test", "-json", "-count=1", *options, *patterns))
    script = (
        f'{listing} >"{OUT}/{PACKAGES}" 2>/dev/null\n'
        'if [ -z "$CGO_ENABLED" ] && [ "$(go env CGO_ENABLED 2>/dev/null)" = 0 ]; then\n'
        f'  CGO_ENABLED=1 {listing} >"{OUT}/{CGO_PACKAGES}" 2>/dev/null\n'
        "fi\n"
        f'exec {test} >"{OUT}/{EVENTS}"'
    )
    return Job(modules.with_go_mod(tree), ("sh", "-c", script))


def _patterns(tree: Tree, selected: list[str] | None) -> list[str]:
    if selected is None:
        return modules.package_patterns(tree)
    return sorted({modules.package_pattern(posixpath.dirname(split_test_id(test)[0])) for test in selected})


def _selection(tree: Tree, selected: list[str] | None) -> Iterator[str]:
    names = {split_test_id(test)[1] for test in selected or ()}
    if names and "" not in names:
        yield f"-run=^({'|'.join(sorted(names))})$"


@dataclass
class _Package:
    """The events of one package."""

    result: str | None = None
    build_failed: bool = False
    output: list[tuple[str, str]] = field(default_factory=list)
    """Each line, with the test that printed it, or with "" for the package."""
    outcomes: dict[str, CaseOutcome] = field(default_factory=dict)
    outcomes_without_failures: dict[str, CaseOutcome] = field(default_factory=dict)
    running: dict[str, bool] = field(default_factory=dict)
    """The tests that have started and not ended, each with False while it waits to run in parallel."""

    def record(self, action: str, test: str, output: str) -> None:
        if action == "output":
            self.output.append((test, output))
            self.build_failed |= not test and output.endswith(("[build failed]\n", "[setup failed]\n"))
        elif action in ("run", "cont", "pause"):
            self.running[test] = action != "pause"
        elif action in _OUTCOMES and test:
            self.running.pop(test, None)
            self.outcomes[test] = worst_outcome(self.outcomes.get(test), _OUTCOMES[action])
            if action != "fail":
                self.outcomes_without_failures[test] = _OUTCOMES[action]
        elif action in _OUTCOMES:
            self.result = action
            self._drop_provoked_failures()

    def _drop_provoked_failures(self) -> None:
        """Forget the failures of tests that another test ran on purpose, with `testing.RunTests` or in a subprocess.

        A real failure also fails the tests above it, and the package's summary.
        """
        if self.result == "pass" and ("", "PASS\n") in self.output and ("", "FAIL\n") not in self.output:
            self.outcomes = self.outcomes_without_failures
        elif self.result == "fail":
            self.outcomes = {
                test: outcome
                for test, outcome in self.outcomes.items()
                if outcome != "failed" or self.outcomes.get(test.partition("/")[0]) != "passed"
            }

    def drop_failures_of_unknown_tests(self, defined: Collection[str]) -> None:
        """Forget the failures of tests that no file defines, if a defined one explains why the package fails.

        Such tests come from another test's call of `testing.RunTests`.
        """
        failed = {test for test, outcome in self.outcomes.items() if outcome == "failed"}
        if not failed.isdisjoint(defined):
            unknown = {test for test in failed if test.partition("/")[0] not in defined}
            self.outcomes = {test: outcome for test, outcome in self.outcomes.items() if test not in unknown}

    @property
    def has_summary(self) -> bool:
        """Whether the `testing` package printed its last line, which it does after all tests have ended."""
        return ("", "PASS\n") in self.output or ("", "FAIL\n") in self.output


class GoSuiteRun:
    """A finished run of `go test -json`, from which the check's result is read.

    Args:
        explain: Explains the job's own failure, given the test that was running.
        is_filtered: Whether `-run` or `-skip` left some tests out on purpose.
    """

    def __init__(
        self,
        language: TreeSitterLanguage,
        origin: EvidenceLookup,
        tree: Tree,
        execution: Execution,
        explain: Callable[[str | None], Finding],
        is_filtered: bool = False,
    ) -> None:
        self._language, self._origin, self._tree, self._execution = language, origin, tree, execution
        self._explain, self._is_filtered = explain, is_filtered
        self._cases: list[Case] = []
        self._not_run: list[Case] = []
        self._findings: list[Finding] = []
        self._violations: list[Violation] = []
        self._deselected: set[str] = set()
        self._unbuilt: dict[str, str] = {}  # a test file of each folder that did not build
        self._interrupted: list[str] = []

    def to_result(self) -> CheckResult:
        """Return the run's test cases, findings and violations."""
        execution = self._execution
        packages, build_output = self._read_events()
        compiled: list[str] = []
        for import_path, folder, files in read_listing(self._tree, execution, PACKAGES):
            compiled += files
            tests = list(filter(modules.is_test_file, files))
            self._add_package(packages.get(import_path, _Package()), folder, tests)
        with_cgo = read_listing(self._tree, execution, CGO_PACKAGES)
        omitted = {path for _, _, files in with_cgo for path in files}.difference(compiled)
        self._add_build_errors(relativize_paths(f"{build_output}\n{execution.stderr}", execution), omitted)
        if execution.exceeded or (not self._findings and (execution.exit_code or self._not_run)):
            self._findings.insert(0, self._explain(next(iter(self._interrupted), None)))
        self._add_omitted_tests(omitted)
        return CheckResult(
            cases=tuple(self._cases),
            findings=tuple(self._findings),
            violations=tuple(self._violations),
            not_run=tuple(self._not_run),
            deselected=frozenset(self._deselected),
            imported_files=frozenset(() if execution.exit_code else compiled),
            complete=not self._not_run and not self._interrupted and bool(self._cases or not execution.exit_code),
        )

    def _read_events(self) -> tuple[dict[str, _Package], str]:
        """Return the events by import path, and the output of the builds."""
        packages: dict[str, _Package] = {}
        build_output = []
        for line in self._execution.artifacts.get(EVENTS, b"").decode(errors="replace").split("\n"):
            try:
                event = json.loads(line)
                action, name, test, output = (
                    str(event.get(key, "")) for key in ("Action", "Package", "Test", "Output")
                )
            except (ValueError, AttributeError):
                # Before Go 1.24, a failed build is plain text.
                failed = re.fullmatch(r"FAIL\s+(\S+) \[\w+ failed\]", line)
                action, name, test, output = "output", failed[1] if failed else "", "", f"{line}\n"
            if name:
                packages.setdefault(name, _Package()).record(action, test, output)
            else:
                build_output.append(output)
        return packages, "".join(build_output)

    def _add_package(self, package: _Package, folder: str, test_files: list[str]) -> None:
        if not test_files:
            return
        if package.build_failed:
            self._unbuilt[folder] = test_files[0]
            self._cases += (self._case(path, "error") for path in test_files)
            return
        files: dict[str, list[str]] = {}  # a package and its external test package may both define a name
        for path in test_files:
            for test in self._language.tests(self._tree.text(path)):
                files.setdefault(test.name, []).append(path)

        def test_ids(test: str) -> list[str]:
            name, is_subtest, subtest = test.partition("/")
            suffix = f"[{subtest}]" if is_subtest else ""
            return [f"{path}::{name}{suffix}" for path in files.get(name, test_files[:1])]

        package.drop_failures_of_unknown_tests(files)
        unfinished = [test for test, is_running in package.running.items() if is_running]
        outcomes: dict[str, CaseOutcome] = package.outcomes | dict.fromkeys(unfinished, "error")
        self._cases += (
            self._case(test_id, outcome) for test, outcome in outcomes.items() for test_id in test_ids(test)
        )
        findings = self._test_failures(package, folder)
        missing = [test for test in files if test not in outcomes]
        if package.has_summary:  # whether an example runs depends on its last comment, which only Go reads exactly
            missing = [test for test in missing if not test.startswith("Example")]
        if self._is_filtered and (package.has_summary or outcomes):
            self._deselected.update(test_id for test in missing for test_id in test_ids(test))
            missing = []
        has_failed_alone = package.result == "fail" and not (findings and package.has_summary)
        if missing or unfinished or has_failed_alone:
            # A panic fails the running test and its parents, and is printed after the last of them.
            failed = [] if package.has_summary else list(findings)
            culprit = next(reversed(_leaves(unfinished) or _leaves(failed)), None)
            finding = self._abort_finding(package, test_files)
            if finding and not culprit:
                self._findings.append(replace(finding, test=test_files[0]))
                self._cases += (self._case(path, "error") for path in test_files)
                missing = []
            elif finding and culprit:
                findings[culprit] = finding if finding.frames or culprit not in findings else findings[culprit]
                for parent in _parents(culprit):
                    findings.pop(parent, None)
            self._interrupted += (test_ids(test)[0] for test in reversed(_leaves(unfinished)))
            self._not_run += (self._case(test_id, "error") for test in missing for test_id in test_ids(test))
        self._findings += (
            self._with_cgo_cause(replace(finding, test=test_ids(test)[0])) for test, finding in findings.items()
        )

    def _with_cgo_cause(self, finding: Finding) -> Finding:
        """Blame the sandbox if cgo is off, and the failed test starts a program that needs it."""
        if CGO_PACKAGES not in self._execution.artifacts or not (finding.file and finding.line):
            return finding
        outline = self._language.outline_file(self._tree, finding.file)
        function = next(outline.enclosing_definitions(finding.line), None)
        if not (function and (flag := cgo.find_cgo_flag(outline.text(function)))):
            return finding
        return cgo.as_environment_failure(replace(finding, message=f"it runs Go with {flag}: {finding.message}"))

    def _test_failures(self, package: _Package, folder: str) -> dict[str, Finding]:
        """Return a finding for each failed test, except for one that failed only because a subtest did."""
        failed = [test for test, outcome in package.outcomes.items() if outcome == "failed"]
        output: Mapping[str, list[str]] = {test: [] for test in failed}
        for test, line in package.output if failed else ():
            output.get(test, []).append(line)
        findings, leaves = {}, set(_leaves(failed))
        for test in failed:
            text = relativize_paths("".join(output[test]), self._execution)
            finding = failures.parse_test_output(text, self._tree, folder)
            if test in leaves or (finding and finding.file):
                findings[test] = finding or Finding("assertion", "it failed")
        return findings

    def _abort_finding(self, package: _Package, test_files: list[str]) -> Finding | None:
        """Explain why a package's tests did not end normally. Return None if the whole job was stopped."""
        if package.result is None:
            return None
        text = relativize_paths("".join(line for _, line in package.output), self._execution)
        panic = failures.parse_panic(text, self._tree) if package.result == "fail" else None
        if package.result == "pass" or (panic and "os.Exit(0) during test" in panic.message):
            has_test_main = any(re.search(r"^func TestMain\(", self._tree.text(path), re.M) for path in test_files)
            if has_test_main and not package.running and not panic:
                hint = "TestMain may have left them out. Give them what they need, or list the folder in `exclude`."
                return Finding("runtime", _EARLY_EXIT, hint=hint, detail=truncate(text, 4000))
            reason = f"The process claimed success before the tests in {test_files[0]} ended."
            self._violations.append(Violation("early-exit", reason))
            return replace(panic or Finding("runtime", "", detail=truncate(text, 4000)), message=_EARLY_EXIT)
        lines = [line for line in text.splitlines() if not re.match(r"\s*(?:=== |--- |FAIL|PASS$|exit status|$)", line)]
        message = f"the test process failed: {truncate(lines[-1].strip(), 300)}" if lines else "the test process failed"
        return panic or Finding("runtime", message, detail=text[-4000:])

    def _add_build_errors(self, output: str, omitted: Collection[str]) -> None:
        errors = failures.parse_build_errors(output, self._tree) if self._execution.exit_code else []
        if self._unbuilt and not errors:
            lines = (line for line in output.splitlines() if line.strip() and not line.startswith("#"))
            message = f"the build failed: {truncate(' '.join(lines), 300)}"
            errors = [Finding("syntax", message, detail=truncate(output.strip(), 4000))]
        any_unbuilt = next(iter(self._unbuilt.values()), None)
        for error in errors:
            own = error.file if error.file and modules.is_test_file(error.file) else None
            test = own or self._unbuilt.get(posixpath.dirname(error.file or ""), any_unbuilt)
            finding = replace(error, test=test)
            if CGO_PACKAGES in self._execution.artifacts and cgo.is_caused_by_omitted_files(error, self._tree, omitted):
                finding = cgo.as_environment_failure(finding)
            self._findings.append(finding)

    def _add_omitted_tests(self, omitted: Collection[str]) -> None:
        """Report the test files that only the lack of a C compiler keeps out of the build."""
        for path in sorted(filter(modules.is_test_file, omitted)):
            if self._language.tests(self._tree.text(path)):
                self._cases.append(self._case(path, "error"))
                self._findings.append(cgo.as_environment_failure(Finding("runtime", "its tests were not built", path)))

    def _case(self, test: str, outcome: CaseOutcome) -> Case:
        return Case(test, outcome, self._origin(test))


def _parents(test: str) -> list[str]:
    return [test[:index] for index, character in enumerate(test) if character == "/"]


def _leaves(tests: Collection[str]) -> list[str]:
    """Return the tests that have no subtest among `tests`."""
    parents = {parent for test in tests for parent in _parents(test)}
    return [test for test in tests if test not in parents]
