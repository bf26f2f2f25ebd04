"""A result as JUnit XML, for CI systems. It holds a failing case exactly when the result is not a pass."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from io import BytesIO

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from selfcorrect.core.result import Result
from selfcorrect.core.text import strip_control_codes, truncate
from selfcorrect.core.verdict import Case, Finding

_OWN_GROUP = "selfcorrect"
_NOT_XML = re.compile("[\ufffe\uffff]")  # all that `plain` leaves and XML forbids


def render_junit(result: Result) -> bytes:
    cases = list(_cases(result))
    if not result.passed and all(case.is_passed or case.is_skipped for case in cases):
        cases.append(_case(_OWN_GROUP, result.status, Error(_text(result.message), result.status)))
    suite = TestSuite(_OWN_GROUP)
    facts = {key: getattr(result, key) for key in ("status", "evidence", "sandbox", "base", "head")}
    for key, value in facts.items():
        if value:
            suite.add_property(key, value)
    suite.add_testcases(cases)
    document = JUnitXml()
    document.add_testsuite(suite)
    document.write(buffer := BytesIO())
    return buffer.getvalue()


def _cases(result: Result) -> Iterator[TestCase]:
    verdict, preexisting = result.verdict, set(result.preexisting_failures)
    findings: defaultdict[str | None, list[Finding]] = defaultdict(list)
    for finding in verdict.findings:
        findings[finding.test].append(finding)
    for case in verdict.cases:
        address, bracket, parameters = case.id.partition("[")
        group, _, name = address.rpartition("::")
        outcome = _outcome(case, findings.pop(case.id, []), case.id in preexisting)
        yield _case(group or _OWN_GROUP, name + bracket + parameters, outcome)
    for finding in (finding for rest in findings.values() for finding in rest):
        name = finding.test or finding.location or finding.kind
        yield _case(f"{_OWN_GROUP}.findings", name, _problem(Failure, [finding]))
    for violation in verdict.violations:
        name = ": ".join(filter(None, (violation.kind, violation.path)))
        yield _case(f"{_OWN_GROUP}.violations", name, Failure(_text(violation.reason), violation.kind))
    for number, gap in enumerate(verdict.gaps if result.status == "unverified" else (), 1):
        yield _case(f"{_OWN_GROUP}.unverified", f"gap {number}", Failure(_text(gap), "unverified"))
    for path in verdict.excluded:
        yield _case(f"{_OWN_GROUP}.excluded", path, Skipped("The setting `exclude` names it.", "excluded"))
    for path in result.conflicts:
        yield _case(f"{_OWN_GROUP}.conflicts", path, Failure("The branch and its base conflict here.", "conflict"))


def _outcome(case: Case, findings: Sequence[Finding], preexisting: bool) -> Failure | Error | Skipped | None:
    kind = Error if case.outcome == "error" else Failure
    if findings:
        return _problem(kind, findings)
    if case.outcome == "passed":
        return None
    if case.outcome == "skipped":
        return Skipped()
    return Skipped("It fails on the base too.", "preexisting") if preexisting else kind("It did not pass.")


def _problem(kind: type[Failure] | type[Error], findings: Sequence[Finding]) -> Failure | Error:
    problem = kind(_text(findings[0].headline, 1000), findings[0].kind)
    parts = (part for found in findings for part in (found.location, found.headline, found.hint, found.detail))
    problem.text = _text("\n".join(filter(None, parts)))
    return problem


def _case(group: str, name: str, outcome: Failure | Error | Skipped | None) -> TestCase:
    case = TestCase(_text(name, 1000), _text(group, 1000))
    if outcome is not None:
        case.result = [outcome]
    return case


def _text(text: str, limit: int = 20_000) -> str:
    return truncate(_NOT_XML.sub("", strip_control_codes(text)), limit)
