"""What a test run showed, from its report, its journal and its exit together."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Evidence, Failure, Finding, Outcome, Violation
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import FailureParser, Observation, explain_exit, relative
from selfcorrect.validator.driving import Journal, worst
from selfcorrect.validator.parsers.junit import ReportedCase, UnreadableReport, parse_junit
from selfcorrect_sandboxes import Execution

REPORT = "junit.xml"


@dataclass(frozen=True)
class SuiteRun:
    execution: Execution
    journal: Journal
    tree: Tree
    bench: Bench
    identify: Callable[[ReportedCase], str]
    origin: Callable[[str], Evidence]
    parse: FailureParser
    idle_codes: tuple[int, ...] = (0,)
    """Exit codes that claim no failure."""

    def observe(self) -> Observation:
        journal, execution = self.journal, self.execution
        try:
            outcomes, findings = self._read(parse_junit(execution.artifacts.get(REPORT, b"")))
            finished = journal.current is None and outcomes.keys() >= set(journal.found)
        except UnreadableReport:
            outcomes, findings, finished = dict(journal.outcomes), [], False
        if journal.current:
            outcomes[journal.current] = "error"
        failing = execution.exit_code not in self.idle_codes
        violations = []
        if not finished or (failing and (execution.exceeded or not findings)):
            findings.insert(0, self._abort())
            if not failing and not execution.exceeded:
                where = f" in {journal.current}" if journal.current else ""
                violations.append(
                    Violation("early-exit", f"The process claimed success{where} before the tests ended.")
                )
        return Observation(
            cases=tuple(Case(test, outcome, self.origin(test)) for test, outcome in outcomes.items()),
            findings=tuple(findings),
            violations=tuple(violations),
            unreached=tuple(Case(test, "error", self.origin(test)) for test in journal.found if test not in outcomes),
            deselected=frozenset(journal.deselected),
            coverage=journal.coverage,
            loaded=frozenset(journal.loaded),
            complete=finished,
        )

    def _read(self, report: list[ReportedCase]) -> tuple[dict[str, Outcome], list[Finding]]:
        outcomes: dict[str, Outcome] = {}
        findings: dict[str, Finding] = {}
        for case in report:
            if case.group or case.name:  # pytest leaves a blank case for the test that it was stopped in
                test = self.identify(case)
                outcomes[test] = worst(outcomes.get(test), case.outcome)
                if case.outcome in ("failed", "error") and test not in findings:
                    findings[test] = self._finding(case, test)
        return outcomes, list(findings.values())

    def _finding(self, case: ReportedCase, test: str) -> Finding:
        text = relative(case.text or case.message, self.execution)
        if parsed := self.parse(text, self.tree):
            return replace(parsed, test=test)
        message = (relative(case.message or text, self.execution).strip() or "it failed").splitlines()[0]
        kind: Failure = "assertion" if case.outcome == "failed" else "runtime"
        return Finding(kind, clip(message, 500), test, detail=clip(text, 4000))

    def _abort(self) -> Finding:
        finding = explain_exit(self.execution, self.tree, self.bench, self.parse, self.journal.current)
        if self.execution.exit_code == 0 and not finding.frames:
            return replace(finding, message="the process exited with code 0 before the tests ended")
        return finding
