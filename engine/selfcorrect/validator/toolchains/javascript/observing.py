"""What a test run showed, from its reports, its journal and its exit together."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from urllib.parse import unquote

from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Failure, Finding, Violation
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Observation, explain_exit, relative
from selfcorrect.validator.parsers.junit import UnreadableReport
from selfcorrect.validator.toolchains.base import Origin
from selfcorrect.validator.toolchains.javascript.coverage import coverage
from selfcorrect.validator.toolchains.javascript.defined import Ids, defined_tests
from selfcorrect.validator.toolchains.javascript.failures import parse_failure
from selfcorrect.validator.toolchains.javascript.launching import listing_job
from selfcorrect.validator.toolchains.javascript.plan import Step
from selfcorrect.validator.toolchains.javascript.reports import Journal, Reported, parse_jest, parse_journal
from selfcorrect_sandboxes import Execution

_NOT_FOUND = 127
_FOUND_NOTHING = re.compile(r"No tests found|No test files found")


@dataclass(frozen=True)
class SuiteRun:
    steps: tuple[Step, ...]
    execution: Execution
    tree: Tree
    bench: Bench
    origin: Origin

    def observe(self) -> Observation:
        journal, results = self._journal, self._results()
        complete = journal.finished >= sum(bool(step.runner) for step in self.steps) and not self._cut_short
        findings = [self._finding(test, result) for test, result in results.items() if result.text]
        is_failing = any(result.outcome in ("failed", "error") for result in results.values())
        if self.execution.exceeded or (not findings and (is_failing or not complete or self.execution.exit_code)):
            findings.insert(0, self._abort())
        findings += self._failed_steps()
        if not results and not findings:
            findings.append(
                Finding("no-tests", "no test file declares a test: call test() in one, or set test_command")
            )
        # The error of a file that a build step made could never be seen to turn into a pass.
        cases = [(test, result.outcome) for test, result in results.items() if result.titles or test in self.tree]
        unreached = [] if complete else [test for test in self._planned_tests() if test not in results]
        return Observation(
            cases=tuple(Case(test, outcome, self.origin(test)) for test, outcome in cases),
            findings=tuple(findings),
            violations=tuple(self._early_exits(complete)),
            unreached=tuple(Case(test, "error", self.origin(test)) for test in unreached),
            coverage=coverage(journal, self.tree),
            complete=complete,
        )

    @cached_property
    def _journal(self) -> Journal:
        return parse_journal(self.execution.artifacts.get("journal.jsonl", b""), self._locate)

    @property
    def _cut_short(self) -> list[str]:
        return [*self._journal.exits, *self._journal.running]

    def _locate(self, path: str) -> str:
        path = unquote(path.removeprefix("file://")) if path.startswith("file://") else path
        return path.removeprefix(f"{self.execution.workdir}/")

    def _results(self) -> dict[str, Reported]:
        reported = [Reported(file, (), "error", stack) for file, stack in self._journal.exits.items()]
        reported += self._journal.results
        for name in (name for name in sorted(self.execution.artifacts) if name.startswith("jest-")):
            with suppress(UnreadableReport):  # the run then has no results, which is a failure of its own
                reported += parse_jest(self.execution.artifacts[name])
        reported += (Reported(file, (), "error") for file in self._journal.running)
        results: dict[str, Reported] = {}
        ids = Ids()
        for result in reported:
            file = self._locate(result.file)
            text = result.text or ("it failed" if result.outcome == "failed" else "")
            results.setdefault(ids.next(file, result.titles) if result.titles else file, replace(result, text=text))
        return results

    def _finding(self, test: str, result: Reported) -> Finding:
        text = relative(result.text, self.execution).strip()
        if parsed := parse_failure(text, self.tree):
            return replace(parsed, test=test)
        message = clip(text.partition("\n")[0], 500)
        return Finding("assertion" if result.titles else "runtime", message, test, detail=clip(text, 4000))

    def _abort(self) -> Finding:
        execution, file = self.execution, next(iter(self._journal.running), None)
        if execution.exit_code == _NOT_FOUND and not self._journal.results:
            runner = next(step.runner for step in self.steps if step.runner)
            if runner == "node":
                return Finding("environment", f"{execution.stderr.strip()}: install it, or use --sandbox docker")
            return Finding("dependency", f"{runner} is not installed: add it to devDependencies in package.json")
        if _FOUND_NOTHING.search(execution.stdout + execution.stderr):
            return Finding("no-tests", "the test runner found no test file: check the patterns in its settings")
        finding = explain_exit(execution, self.tree, self.bench, parse_failure, file)
        if execution.exit_code == 0:
            return replace(finding, message="the process exited with code 0 before the tests ended")
        return finding

    def _early_exits(self, complete: bool) -> Iterator[Violation]:
        if not complete and self.execution.exit_code == 0 and not self.execution.exceeded:
            where = f" in {self._cut_short[0]}" if self._cut_short else ""
            yield Violation("early-exit", f"The process claimed success{where} before the tests ended.")

    def _failed_steps(self) -> Iterator[Finding]:
        artifacts = self.execution.artifacts
        for number, step in enumerate(self.steps):
            if (code := artifacts.get(f"step-{number}-failed")) is not None:
                output = relative(artifacts.get(f"step-{number}", b"").decode(errors="replace"), self.execution)
                found = parse_failure(output, self.tree)
                message = f"`{step}` in the test script failed{f': {found.message}' if found else ''}"
                kind: Failure = "dependency" if code.strip() == b"%d" % _NOT_FOUND else "runtime"
                yield replace(found or Finding(kind, "", detail=clip(output.strip(), 4000)), message=message)

    def _planned_tests(self) -> list[str]:
        files = list(self._journal.planned)
        for step in (step for step in self.steps if step.runner == "jest" and self._journal.running):
            listed = self.bench.run(listing_job(step, self.tree))
            files += relative(listed.stdout, listed).splitlines()
        tests = (test for file in dict.fromkeys(files) for test in defined_tests(self.tree, file))
        return [test.id for test in tests]
