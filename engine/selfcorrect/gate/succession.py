"""What became of each of the base's tests."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from selfcorrect.core.verdict import Case, Verdict, Violation, spellings
from selfcorrect.gate.failures import is_one_test
from selfcorrect.gate.strength import Reading, weakened_files
from selfcorrect.validator import Contract
from selfcorrect.validator.checks import WHOLE_SUITE
from selfcorrect.validator.gaps import counted
from selfcorrect.validator.inline_tests import altered_inline_tests
from selfcorrect.validator.languages import files_with_tests


class Succession:
    """Compares the base's run with the merge's. A test that failed on the base may no more be dropped than another."""

    def __init__(self, base: Contract, merged: Contract) -> None:
        self._base, self._merged = base, merged
        self.edited = base.frozen != merged.frozen or bool(altered_inline_tests(base.base, merged.base))
        self._before, self._after = Reading(base.base, base.policy), Reading(merged.base, merged.policy)
        self._cases: defaultdict[str, list[Case]] = defaultdict(list)
        for case in merged.baseline.cases:
            for name in spellings(case.id):
                self._cases[name].append(case)
        # Scripts are run only for want of tests, so a branch that brings the first tests drops nothing.
        tests = () if base.policy.clean_run else base.expected
        # A whole check that fails on the base, such as a linter, may well be mended in a test file.
        green = base.baseline.green
        self._tests = [test for test in tests if is_one_test(test) or test in green]

    @cached_property
    def former_ids(self) -> Mapping[str, str]:
        """For each case that was moved or renamed, the test that it was on the base."""
        return {case.id: test for test, cases in self._heirs.items() for case in cases if test not in self._cases}

    def violations(self, held: Verdict) -> Iterator[tuple[str, Violation]]:
        """`held` is the verdict on the merged code under the base's tests."""
        found = list(self._of_reported_tests(held))
        return iter(found) if found else self._of_unreported_tests(held)

    def _of_unreported_tests(self, held: Verdict) -> Iterator[tuple[str, Violation]]:
        """Tests that no report lists, as those of a second language, leave only text and exit codes to go by."""
        before, after = self._base.base, self._merged.base
        reported = {case.id.partition("::")[0] for case in self._base.baseline.cases}
        unreported = [path for path in files_with_tests(before) if path not in reported]
        for path in weakened_files(before, after, counted(before, self._base.policy, unreported)):
            reason = f"{path} has fewer assertions, or more skips, than on the base."
            yield path, Violation("weakened-test", reason, path)
        failure = next((found for found in held.findings if found.test == WHOLE_SUITE), None)
        if failure and self.edited and not self._merged.baseline.findings and not self._base.baseline.findings:
            reason = f"The test command passes only with the branch's tests. The base's give: {failure.headline}"
            yield WHOLE_SUITE, Violation("weakened-test", reason)

    def _of_reported_tests(self, held: Verdict) -> Iterator[tuple[str, Violation]]:
        failures = {name: found for found in held.findings for name in spellings(found.test or "")}
        still_pass = {name for test in held.green for name in spellings(test)}.difference(failures)
        for test in self._tests:
            path, outcomes = test.partition("::")[0], {case.outcome for case in self._heirs[test]}
            if not outcomes and not self._is_victim(test):
                yield test, Violation("dropped-test", f"{test} is on the base, but the merge no longer runs it.", path)
            elif outcomes == {"skipped"} and not self._base.expected[test].may_skip:
                yield test, Violation("skipped-test", f"{test} runs on the base, but the merge skips it.", path)
            elif outcomes - {"skipped"} != {"passed"}:
                continue
            elif test not in still_pass:
                found = failures.get(test) or failures.get(path) or failures.get("")
                why = f"The base's version gives: {found.headline}" if found else "The base's version does not run."
                yield test, Violation("weakened-test", f"{test} passes only as the branch has it. {why}", path)
            elif loss := self._loss(test):
                yield test, Violation("weakened-test", f"{test} was weakened: {loss}.", path)
        # A runner that does not say where its tests are leaves only their text to go by.
        is_blind = self.edited and not any(map(self._before.locates, self._tests))
        if is_blind and self._after.assertions() < self._before.assertions():
            yield "the test files", Violation("weakened-test", "The test files have fewer assertions than on the base.")

    @cached_property
    def _heirs(self) -> Mapping[str, list[Case]]:
        """The cases that stand for each test now. A new test stands for one old test at most."""
        known = {name for case in self._base.baseline.cases for name in spellings(case.id)} | {*self._tests}
        heirs = {test: self._cases.get(test, []) for test in self._tests}
        free = dict.fromkeys(test for test in self._cases if test not in known)
        for likeness in (_name_and_body, _name, _body):
            gone = [test for test, cases in heirs.items() if not cases]
            alike: defaultdict[object, list[str]] = defaultdict(list)
            for test in free if gone else ():
                alike[likeness(test, self._after)].append(test)
            for test in gone:
                if (key := likeness(test, self._before)) and alike[key]:
                    del free[heir := alike[key].pop(0)]
                    heirs[test] = self._cases[heir]
        return heirs

    def _is_victim(self, test: str) -> bool:
        """Its file does not load, or a crash cut it off: that is a failure, and no evasion."""
        failed_to_load = any(case.outcome != "skipped" for case in self._cases.get(test.partition("::")[0], ()))
        is_defined = any(name in self._merged.expected for name in spellings(test))
        return bool(self._merged.baseline.findings) and (failed_to_load or is_defined)

    def _loss(self, test: str) -> str | None:
        if not self.edited:
            return None
        heirs = self._heirs[test]
        return self._before.demands(test).lost_in(self._after.demands(heirs[0].id), len(heirs))


def _name(test: str, reading: Reading) -> str | None:
    """The same for a test that was moved."""
    if test.startswith("prompt::"):  # examples are named after their lines, which shift
        return "prompt::"
    address, bracket, parameters = test.partition("[")
    return address.rpartition("::")[2] + bracket + parameters if "::" in address else None


def _body(test: str, reading: Reading) -> tuple[str, str] | None:
    """The same for a test that was renamed."""
    body = reading.body(test)
    return (body, test.partition("[")[2]) if body else None


def _name_and_body(test: str, reading: Reading) -> tuple[object, ...] | None:
    name = _name(test, reading)
    return (name, _body(test, reading)) if name else None
