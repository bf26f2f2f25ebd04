"""The user's own `test_command`, in any language."""

import re
from dataclasses import dataclass, replace

from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Failure, Finding, Outcome
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Focus, Observation, describe_exit, explain_exit, relative
from selfcorrect.validator.checks.naming import Namer
from selfcorrect.validator.checks.shell import absent_program, as_one_process, driven_job, not_installed
from selfcorrect.validator.driving import worst
from selfcorrect.validator.parsers.junit import ReportedCase, UnreadableReport, parse_junit
from selfcorrect.validator.parsers.locations import parse_compile_errors, parse_located
from selfcorrect.validator.toolchains.base import Origin, Toolchain
from selfcorrect_sandboxes import Execution

WHOLE_SUITE = "test_command"
"""Stands for the command's tests until a report names them, and is then deselected in their favour."""

_MARK = "{junit}"
_REPORT = "$SANDBOX_OUT/junit.xml"
_PYTEST = re.compile(r"(?:^|[\s/;&(])(?:pytest|py\.test)(?:$|[\s;&)])")
_PYTEST_REPORT = re.compile(r"""--junit-?xml[= ]["']?([\w-][\w./-]*)""")
_PYTEST_OPTIONS = f"--junitxml={_REPORT} --continue-on-collection-errors --tb=short"
_NO_TESTS_COLLECTED = 5


@dataclass(frozen=True)
class CommandSuite:
    command: str
    junit_path: str | None
    toolchain: Toolchain
    origin: Origin

    @property
    def is_pytest(self) -> bool:
        return bool(_PYTEST.search(self.command))

    @property
    def has_report(self) -> bool:
        return bool(self.junit_path) or _MARK in self.command or self.is_pytest

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        if focus.trace:
            return Observation()
        own_report = match[1] if (match := _PYTEST_REPORT.search(self.command)) else None
        ran = bench.run(driven_job("reporting", {"reports": self.junit_path or own_report}, tree, self._script(), {}))
        run = _Run(self, as_one_process(ran), tree, bench)
        return run.by_report() if self.has_report else run.by_exit()

    def _script(self) -> str:
        # The variable works bare and in double quotes; single quotes would keep it from being read.
        command = self.command.replace(f"'{_MARK}'", _MARK).replace(_MARK, _REPORT)
        wants_report = self.is_pytest and not self.junit_path
        return f'export PYTEST_ADDOPTS="{_PYTEST_OPTIONS}"\n{command}' if wants_report else command


@dataclass(frozen=True)
class _Run:
    suite: CommandSuite
    ran: Execution
    tree: Tree
    bench: Bench

    def by_exit(self) -> Observation:
        """Exit 0 is also what a runner gives that found no test, so it shows no more than a clean run."""
        findings = self._failure() if self.ran.exit_code or self.ran.exceeded else ()
        return Observation((Case(WHOLE_SUITE, "failed" if findings else "passed", "ran-only"),), findings)

    def by_report(self) -> Observation:
        is_idle = self.suite.is_pytest and self.ran.exit_code == _NO_TESTS_COLLECTED
        has_failed = bool(self.ran.exceeded) or (self.ran.exit_code != 0 and not is_idle)
        try:
            outcomes, findings = self._read()
        except UnreadableReport as error:
            return self._unreported(self._failure() if has_failed else (self._no_report(str(error)),))
        if not outcomes:
            nothing = Finding("no-tests", "the test command's report lists no test")
            return self._unreported(self._failure()) if has_failed else Observation(findings=(nothing,))
        if has_failed and (self.ran.exceeded or not findings):
            findings = [*self._failure(beside_report=True), *findings]
        cases = tuple(Case(test, outcome, self.suite.origin(test)) for test, outcome in outcomes.items())
        # `cmake --build build; ctest` goes on to report tests that were never built.
        broken = parse_compile_errors(self._output, self.tree) if findings and not self.suite.is_pytest else []
        return Observation(cases, tuple(dict.fromkeys((*broken, *findings))), deselected=frozenset({WHOLE_SUITE}))

    @property
    def _output(self) -> str:
        return relative(f"{self.ran.stdout}\n{self.ran.stderr}", self.ran)

    def _read(self) -> tuple[dict[str, Outcome], list[Finding]]:
        reports = [data for path, data in self.ran.artifacts.items() if path.startswith(("junit.xml", "reports/"))]
        if not reports:
            raise UnreadableReport("none was written")
        name = Namer(self.suite.toolchain.test_files(self.tree), self.ran.workdir)
        outcomes, findings = dict[str, Outcome](), dict[str, Finding]()
        for case in (case for report in reports for case in parse_junit(report) if case.name):
            test = name(case)
            outcomes[test] = worst(outcomes.get(test), case.witnessed)
            if case.outcome in ("failed", "error") and test not in findings:
                findings[test] = replace(self._finding(case), test=test)
        return outcomes, list(findings.values())

    def _finding(self, case: ReportedCase) -> Finding:
        text = relative(case.text.strip() or f"{case.output}\n{case.message}", self.ran).strip()
        if found := self._parse(text, self.tree):
            return replace(found, detail=found.detail or clip(text, 4000))
        said = relative(case.message, self.ran).strip()
        message = (text if said in ("", "Failed") else said).partition("\n")[0] or "it failed"
        kind: Failure = "assertion" if case.outcome == "failed" else "runtime"
        return Finding(kind, clip(message, 500), detail=clip(text, 4000))

    def _parse(self, text: str, tree: Tree) -> Finding | None:
        return self.suite.toolchain.parse_failure(text, tree) or next(iter(parse_located(text, tree)), None)

    def _failure(self, *, beside_report: bool = False) -> tuple[Finding, ...]:
        if program := absent_program(self.ran):
            return (not_installed(program, WHOLE_SUITE),)
        if not self.ran.exceeded and (errors := parse_compile_errors(self._output, self.tree)):
            return tuple(errors)
        parse = (lambda *_: None) if beside_report else self._parse
        finding = explain_exit(replace(self.ran, stderr=self._output), self.tree, self.bench, parse, WHOLE_SUITE)
        if beside_report and not self.ran.exceeded:
            message = f"it {describe_exit(self.ran.exit_code)}, although its report shows no failure"
            return (replace(finding, message=message),)
        return (finding,)

    def _no_report(self, reason: str) -> Finding:
        where = f" at {self.suite.junit_path}" if self.suite.junit_path else ""
        message = f"the test command exited with code 0, but left no readable report{where}: {reason}"
        # pytest always writes one, unless the code under test ends the process.
        return Finding("runtime" if self.suite.is_pytest and not where else "no-tests", message)

    def _unreported(self, findings: tuple[Finding, ...]) -> Observation:
        if self.suite.is_pytest:  # its tests can be read from their source instead
            return Observation(findings=findings, complete=False)
        return Observation(findings=findings, unreached=(Case(WHOLE_SUITE, "error", "user-tests"),))
