"""Turning a test run's JUnit report, progress log and exit status into a `CheckResult`."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, CaseOutcome, Evidence, FailureKind, Finding, Violation
from selfcorrect.execution.check import CheckResult, FailureParser, explain_exit, relativize_paths
from selfcorrect.execution.driver_client import DriverProgress, worst_outcome
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.parsers.junit import ReportedCase, UnreadableReportError, parse_junit
from selfcorrect_sandboxes import Execution

JUNIT_REPORT = "junit.xml"


@dataclass(frozen=True)
class SuiteOutput:
    """All that one run of a test suite left, and the functions that interpret it."""

    execution: Execution
    progress: DriverProgress
    tree: Tree
    sandboxes: SandboxManager
    case_id: Callable[[ReportedCase], str]
    origin: Callable[[str], Evidence]
    parse_failure: FailureParser
    ok_exit_codes: tuple[int, ...] = (0,)
    """The exit codes that mean success."""

    def to_result(self) -> CheckResult:
        """Return the result from the JUnit report, or from the progress log if the report is unreadable.

        A process that exits with success before its tests have ended is a violation.
        """
        progress, execution = self.progress, self.execution
        try:
            outcomes, findings = self._read_report(parse_junit(execution.artifacts.get(JUNIT_REPORT, b"")))
            finished = progress.running is None and outcomes.keys() >= set(progress.collected)
        except UnreadableReportError:
            outcomes, findings, finished = dict(progress.outcomes), [], False
        if progress.running:
            outcomes[progress.running] = "error"
        failing = execution.exit_code not in self.ok_exit_codes
        violations = []
        if not finished or (failing and (execution.exceeded or not findings)):
            findings.insert(0, self._abort_finding())
            if not failing and not execution.exceeded:
                where = f" in {progress.running}" if progress.running else ""
                violations.append(
                    Violation("early-exit", f"The process claimed success{where} before the tests ended.")
                )
        not_run = [test for test in progress.collected if test not in outcomes]
        return CheckResult(
            cases=tuple(Case(test, outcome, self.origin(test)) for test, outcome in outcomes.items()),
            findings=tuple(findings),
            violations=tuple(violations),
            not_run=tuple(Case(test, "error", self.origin(test)) for test in not_run),
            deselected=frozenset(progress.deselected),
            coverage=progress.coverage,
            imported_files=frozenset(progress.imported_files),
            complete=finished,
        )

    def _read_report(self, report: list[ReportedCase]) -> tuple[dict[str, CaseOutcome], list[Finding]]:
        outcomes: dict[str, CaseOutcome] = {}
        findings: dict[str, Finding] = {}
        for case in report:
            if case.classname or case.name:  # pytest leaves a blank case for the test that it was stopped in
                test = self.case_id(case)
                outcomes[test] = worst_outcome(outcomes.get(test), case.outcome)
                if case.outcome in ("failed", "error") and test not in findings:
                    findings[test] = self._finding(case, test)
        return outcomes, list(findings.values())

    def _finding(self, case: ReportedCase, test: str) -> Finding:
        text = relativize_paths(case.text or case.message, self.execution)
        if parsed := self.parse_failure(text, self.tree):
            return replace(parsed, test=test)
        message = (relativize_paths(case.message or text, self.execution).strip() or "it failed").splitlines()[0]
        kind: FailureKind = "assertion" if case.outcome == "failed" else "runtime"
        return Finding(kind, truncate(message, 500), test, detail=truncate(text, 4000))

    def _abort_finding(self) -> Finding:
        finding = explain_exit(self.execution, self.tree, self.sandboxes, self.parse_failure, self.progress.running)
        if self.execution.exit_code == 0 and not finding.frames:
            return replace(finding, message="the process exited with code 0 before the tests ended")
        return finding
