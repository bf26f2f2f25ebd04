"""A result as JUnit XML, for CI systems."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from io import BytesIO
from itertools import chain

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from selfcorrect.core.result import Result
from selfcorrect.core.text import strip_control_codes, truncate
from selfcorrect.core.verdict import Case, Finding

_OWN_GROUP = "selfcorrect"
_NOT_XML = re.compile("[\ufffe\uffff]")  # XML forbids these, and `strip_control_codes` leaves them


def render_junit(result: Result) -> bytes:
    """Render a result as JUnit XML, which holds a failing case exactly when the result is not a pass."""
    cases = list(_build_cases(result))
    if not result.passed and all(case.is_passed or case.is_skipped for case in cases):
        cases.append(_build_case(_OWN_GROUP, result.status, Error(_xml_text(result.message), result.status)))
    suite = TestSuite(_OWN_GROUP)
    properties = {key: getattr(result, key) for key in ("status", "evidence", "sandbox", "base", "head")}
    for key, value in properties.items():
        if value:
            suite.add_property(key, value)
    suite.add_testcases(cases)
    document = JUnitXml()
    document.add_testsuite(suite)
    buffer = BytesIO()
    document.write(buffer)
    return buffer.getvalue()


def _build_cases(result: Result) -> Iterator[TestCase]:
    verdict, preexisting = result.verdict, set(result.preexisting_failures)
    findings: defaultdict[str | None, list[Finding]] = defaultdict(list)
    for finding in verdict.findings:
        findings[finding.test].append(finding)
    for case in verdict.cases:
        address, bracket, parameters = case.id.partition("[")
        group, _, name = address.rpartition("::")
        outcome = _case_outcome(case, findings.pop(case.id, []), case.id in preexisting)
        yield _build_case(group or _OWN_GROUP, name + bracket + parameters, outcome)
    for finding in chain.from_iterable(findings.values()):  # those that belong to no case
        name = finding.test or finding.location or finding.kind
        yield _build_case(f"{_OWN_GROUP}.findings", name, _describe_findings(Failure, [finding]))
    for violation in verdict.violations:
        name = ": ".join(filter(None, (violation.kind, violation.path)))
        yield _build_case(f"{_OWN_GROUP}.violations", name, Failure(_xml_text(violation.reason), violation.kind))
    for number, gap in enumerate(verdict.gaps if result.status == "unverified" else (), 1):
        yield _build_case(f"{_OWN_GROUP}.unverified", f"gap {number}", Failure(_xml_text(gap), "unverified"))
    for path in verdict.excluded:
        yield _build_case(f"{_OWN_GROUP}.excluded", path, Skipped("The setting `exclude` names it.", "excluded"))
    for test in verdict.unbuilt_tests:
        yield _build_case(f"{_OWN_GROUP}.unbuilt", test, Skipped("The build leaves it out.", "unbuilt"))
    for path in result.conflicts:
        yield _build_case(
            f"{_OWN_GROUP}.conflicts", path, Failure("The branch and its base conflict here.", "conflict")
        )


def _case_outcome(case: Case, findings: Sequence[Finding], preexisting: bool) -> Failure | Error | Skipped | None:
    kind = Error if case.outcome == "error" else Failure
    if findings:
        return _describe_findings(kind, findings)
    if case.outcome == "passed":
        return None
    if case.outcome == "skipped":
        return Skipped()
    return Skipped("It fails on the base too.", "preexisting") if preexisting else kind("It did not pass.")


def _describe_findings(kind: type[Failure] | type[Error], findings: Sequence[Finding]) -> Failure | Error:
    problem = kind(_xml_text(findings[0].headline, 1000), findings[0].kind)
    parts = (
        part for finding in findings for part in (finding.location, finding.headline, finding.hint, finding.detail)
    )
    problem.text = _xml_text("\n".join(filter(None, parts)))
    return problem


def _build_case(group: str, name: str, outcome: Failure | Error | Skipped | None) -> TestCase:
    case = TestCase(_xml_text(name, 1000), _xml_text(group, 1000))
    if outcome is not None:
        case.result = [outcome]
    return case


def _xml_text(text: str, limit: int = 20_000) -> str:
    return truncate(_NOT_XML.sub("", strip_control_codes(text)), limit)
