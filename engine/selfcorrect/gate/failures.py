"""Which failures a branch brings, and which its base had already."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from selfcorrect.core.verdict import Finding, Verdict, id_aliases
from selfcorrect.validator.checks.command_suite import WHOLE_SUITE
from selfcorrect.validator.contract import Contract

_NUMBERS = re.compile(r"0x[0-9a-f]+|\d+")
_TIMINGS = re.compile(r"0x[0-9a-f]+|(?<![\d.])[\d.]+ ?m?s\b")


def split_new_and_preexisting(
    findings: Iterable[Finding], baseline: Verdict, former_ids: Mapping[str, str]
) -> tuple[list[Finding], list[Finding]]:
    """The new findings, and the old. Each of the base's excuses one: a second lint error of a kind is new."""
    # A test command without a report fails as a whole, and any number of new failures could hide behind the old.
    is_opaque = any(case.id == WHOLE_SUITE and case.outcome != "passed" for case in baseline.cases)
    known = () if is_opaque else filter(_can_excuse, baseline.findings)
    excuses = Counter(_identity(found, found.test) for found in known)
    new: list[Finding] = []
    old: list[Finding] = []
    for found in findings:
        identity = _identity(found, former_ids.get(found.test or "", found.test))
        (old if excuses[identity] > 0 else new).append(found)
        excuses[identity] -= 1
    return new, old


def find_unreached_tests(run: Contract) -> list[str]:
    """Tests that a failure kept from running, where it is more than their own file that does not load."""
    seen = {name for case in run.baseline.cases for name in id_aliases(case.id)}
    return [test for test in run.expected if seen.isdisjoint((test, test.partition("::")[0]))]


def is_single_test(name: str) -> bool:
    """As against a whole file or command, which can hold many faults."""
    return "::" in name and not name.startswith("checks::")


def failure_label(finding: Finding) -> str:
    return finding.test or finding.location or finding.message


def _can_excuse(finding: Finding) -> bool:
    """A run that could not start, had nothing to run or lacked something in the sandbox hides any other fault."""
    return finding.kind not in ("no-tests", "environment") and bool(finding.test or finding.file)


def _identity(finding: Finding, test: str | None) -> tuple[object, ...]:
    if test and is_single_test(test):
        return test, finding.kind == "flaky"
    if not finding.file:
        # A command that only prints and exits is known to fail in the same way only if it prints the same.
        return test, _TIMINGS.sub("", f"{finding.message}\n{finding.detail}")
    # Lines shift, so numbers do not count.
    return test, finding.file, _NUMBERS.sub("", finding.message)
