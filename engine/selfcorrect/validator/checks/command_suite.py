"""The user's own `test_command`, in any language."""

import re
from dataclasses import dataclass, replace

from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, CaseOutcome, FailureKind, Finding
from selfcorrect.execution.check import CheckOptions, CheckResult, describe_exit, explain_exit, relativize_paths
from selfcorrect.execution.driver_client import worst_outcome
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.shell import (
    build_shell_driver_job,
    decode_signal_exit,
    find_missing_program,
    missing_program_finding,
)
from selfcorrect.languages.base import EvidenceLookup, Language
from selfcorrect.parsers.compiler_output import parse_compile_errors, parse_diagnostics
from selfcorrect.parsers.junit import CaseIdResolver, ReportedCase, UnreadableReportError, parse_junit
from selfcorrect_sandboxes import Execution

WHOLE_SUITE = "test_command"
"""Stands for the command's tests until a report names them, and is then deselected in their favour."""

_JUNIT_PLACEHOLDER = "{junit}"
_REPORT = "$SANDBOX_OUT/junit.xml"
_PYTEST = re.compile(r"(?:^|[\s/;&(])(?:pytest|py\.test)(?:$|[\s;&)])")
_PYTEST_REPORT = re.compile(r"""--junit-?xml[= ]["']?([\w-][\w./-]*)""")
_PYTEST_OPTIONS = f"--junitxml={_REPORT} --continue-on-collection-errors --tb=short"
_NO_TESTS_COLLECTED = 5


@dataclass(frozen=True)
class CommandSuiteCheck:
    command: str
    junit_path: str | None
    language: Language
    origin: EvidenceLookup

    @property
    def is_pytest(self) -> bool:
        return bool(_PYTEST.search(self.command))

    @property
    def has_report(self) -> bool:
        return bool(self.junit_path) or _JUNIT_PLACEHOLDER in self.command or self.is_pytest

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if check_options.trace:
            return CheckResult()
        own_report = match[1] if (match := _PYTEST_REPORT.search(self.command)) else None
        ran = sandboxes.run(
            build_shell_driver_job(
                "run_test_command", {"reports": self.junit_path or own_report}, tree, self._script(), {}
            )
        )
        run = _CommandOutput(self, decode_signal_exit(ran), tree, sandboxes)
        return run.by_report() if self.has_report else run.by_exit()

    def _script(self) -> str:
        # The variable works bare and in double quotes; single quotes would keep it from being read.
        command = self.command.replace(f"'{_JUNIT_PLACEHOLDER}'", _JUNIT_PLACEHOLDER).replace(
            _JUNIT_PLACEHOLDER, _REPORT
        )
        wants_report = self.is_pytest and not self.junit_path
        return f'export PYTEST_ADDOPTS="{_PYTEST_OPTIONS}"\n{command}' if wants_report else command


@dataclass(frozen=True)
class _CommandOutput:
    suite: CommandSuiteCheck
    execution: Execution
    tree: Tree
    sandboxes: SandboxManager

    def by_exit(self) -> CheckResult:
        """Exit 0 is also what a runner gives that found no test, so it shows no more than a clean run."""
        findings = self._failure() if self.execution.exit_code or self.execution.exceeded else ()
        return CheckResult((Case(WHOLE_SUITE, "failed" if findings else "passed", "ran-only"),), findings)

    def by_report(self) -> CheckResult:
        is_idle = self.suite.is_pytest and self.execution.exit_code == _NO_TESTS_COLLECTED
        has_failed = bool(self.execution.exceeded) or (self.execution.exit_code != 0 and not is_idle)
        try:
            outcomes, findings = self._read()
        except UnreadableReportError as error:
            return self._unreported(self._failure() if has_failed else (self._no_report(str(error)),))
        if not outcomes:
            nothing = Finding("no-tests", "the test command's report lists no test")
            return self._unreported(self._failure()) if has_failed else CheckResult(findings=(nothing,))
        if has_failed and (self.execution.exceeded or not findings):
            findings = [*self._failure(beside_report=True), *findings]
        cases = tuple(Case(test, outcome, self.suite.origin(test)) for test, outcome in outcomes.items())
        # `cmake --build build; ctest` goes on to report tests that were never built.
        broken = parse_compile_errors(self._output, self.tree) if findings and not self.suite.is_pytest else []
        return CheckResult(cases, tuple(dict.fromkeys((*broken, *findings))), deselected=frozenset({WHOLE_SUITE}))

    @property
    def _output(self) -> str:
        return relativize_paths(f"{self.execution.stdout}\n{self.execution.stderr}", self.execution)

    def _read(self) -> tuple[dict[str, CaseOutcome], list[Finding]]:
        reports = [
            data for path, data in self.execution.artifacts.items() if path.startswith(("junit.xml", "reports/"))
        ]
        if not reports:
            raise UnreadableReportError("none was written")
        name = CaseIdResolver(self.suite.language.find_test_files(self.tree), self.execution.workdir)
        outcomes, findings = dict[str, CaseOutcome](), dict[str, Finding]()
        for case in (case for report in reports for case in parse_junit(report) if case.name):
            test = name(case)
            outcomes[test] = worst_outcome(outcomes.get(test), case.effective_outcome)
            if case.outcome in ("failed", "error") and test not in findings:
                findings[test] = replace(self._finding(case), test=test)
        return outcomes, list(findings.values())

    def _finding(self, case: ReportedCase) -> Finding:
        text = relativize_paths(case.text.strip() or f"{case.output}\n{case.message}", self.execution).strip()
        if found := self._parse(text, self.tree):
            return replace(found, detail=found.detail or truncate(text, 4000))
        said = relativize_paths(case.message, self.execution).strip()
        message = (text if said in ("", "Failed") else said).partition("\n")[0] or "it failed"
        kind: FailureKind = "assertion" if case.outcome == "failed" else "runtime"
        return Finding(kind, truncate(message, 500), detail=truncate(text, 4000))

    def _parse(self, text: str, tree: Tree) -> Finding | None:
        return self.suite.language.parse_failure(text, tree) or next(iter(parse_diagnostics(text, tree)), None)

    def _failure(self, *, beside_report: bool = False) -> tuple[Finding, ...]:
        if program := find_missing_program(self.execution):
            return (missing_program_finding(program, WHOLE_SUITE),)
        if not self.execution.exceeded and (errors := parse_compile_errors(self._output, self.tree)):
            return tuple(errors)
        parse = (lambda *_: None) if beside_report else self._parse
        finding = explain_exit(
            replace(self.execution, stderr=self._output), self.tree, self.sandboxes, parse, WHOLE_SUITE
        )
        if beside_report and not self.execution.exceeded:
            message = f"it {describe_exit(self.execution.exit_code)}, although its report shows no failure"
            return (replace(finding, message=message),)
        return (finding,)

    def _no_report(self, reason: str) -> Finding:
        where = f" at {self.suite.junit_path}" if self.suite.junit_path else ""
        message = f"the test command exited with code 0, but left no readable report{where}: {reason}"
        # pytest always writes one, unless the code under test ends the process.
        return Finding("runtime" if self.suite.is_pytest and not where else "no-tests", message)

    def _unreported(self, findings: tuple[Finding, ...]) -> CheckResult:
        if self.suite.is_pytest:  # its tests can be read from their source instead
            return CheckResult(findings=findings, complete=False)
        return CheckResult(findings=findings, not_run=(Case(WHOLE_SUITE, "error", "user-tests"),))
