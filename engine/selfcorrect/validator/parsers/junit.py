"""JUnit XML from any tool."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

from junitparser import Error, Failure, Skipped, TestCase

from selfcorrect.core.text import plain, split_mark
from selfcorrect.core.verdict import Outcome

_OUTCOMES: tuple[tuple[type[Failure | Error | Skipped], Outcome], ...] = (
    (Failure, "failed"),
    (Error, "error"),
    (Skipped, "skipped"),
)
_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*?encoding=["']([\w.-]+)""")
_REFERENCE = re.compile(r"&#(x[0-9a-fA-F]{1,8}|[0-9]{1,10});")


class UnreadableReport(Exception):
    pass


@dataclass(frozen=True)
class ReportedCase:
    group: str
    name: str
    outcome: Outcome
    message: str = ""
    text: str = ""
    file: str | None = None
    output: str = ""
    """What a failed test printed. CTest says nothing else of it."""
    idle: bool = False
    """It has no result, which JUnit counts as a pass, yet CTest marks it as never run."""

    @property
    def witnessed(self) -> Outcome:
        return "skipped" if self.idle else self.outcome


def parse_junit(data: bytes) -> list[ReportedCase]:
    """Every case at any depth. The totals in attributes are often wrong, and are not read."""
    text = plain(_REFERENCE.sub(_control_character, _decode(data))).replace("\ufffe", "").replace("\uffff", "")
    if "<!ENTITY" in text.partition("<testsuite")[0]:
        raise UnreadableReport("it defines entities")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise UnreadableReport(str(error) if text.strip() else "it is empty") from None
    if root.tag not in ("testsuites", "testsuite"):
        raise UnreadableReport(f"its root is <{root.tag}>, not <testsuites>")
    # junitparser's own walk passes over cases that stand directly under <testsuites>.
    return [_case(element) for element in root.iter("testcase")]


def _case(element: ElementTree.Element) -> ReportedCase:
    case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
    group, name, file = case.classname or "", case.name or "", element.get("file")
    for kind, outcome in _OUTCOMES:
        if result := next((result for result in case.result if isinstance(result, kind)), None):
            output = "\n".join(filter(None, map(element.findtext, ("system-out", "system-err"))))
            return ReportedCase(group, name, outcome, result.message or "", result.text or "", file, output)
    return ReportedCase(group, name, "passed", file=file, idle=element.get("status") in ("disabled", "notrun"))


def _decode(data: bytes) -> str:
    mark, encoding = split_mark(data)
    declared = _DECLARATION.match(data)
    try:
        return data[len(mark) :].decode(encoding or (declared[1].decode() if declared else "utf-8"), "replace")
    except (LookupError, UnicodeError):
        return data.decode(errors="replace")


def _control_character(reference: re.Match[str]) -> str:
    """XML forbids these even as references, yet tools write them. Spelled out, `plain` removes them."""
    digits = reference[1]
    code = int(digits[1:], 16) if digits[0] == "x" else int(digits)
    if code < 0x20 and chr(code) not in "\t\n\r":
        return chr(code)
    return "" if 0xD800 <= code < 0xE000 or code in (0xFFFE, 0xFFFF) or code > 0x10FFFF else reference[0]
