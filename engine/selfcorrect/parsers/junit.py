"""Ids for the cases of any runner's report: `file::name`, wherever the file can be told.

JUnit XML from any tool.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from xml.etree import ElementTree

from junitparser import Error, Failure, Skipped, TestCase

from selfcorrect.core.text import detect_bom, strip_control_codes
from selfcorrect.core.verdict import CaseOutcome

_OUTCOMES: tuple[tuple[type[Failure | Error | Skipped], CaseOutcome], ...] = (
    (Failure, "failed"),
    (Error, "error"),
    (Skipped, "skipped"),
)
_DECLARATION = re.compile(rb"""\s*<\?xml[^>]*?encoding=["']([\w.-]+)""")
_REFERENCE = re.compile(r"&#(x[0-9a-fA-F]{1,8}|[0-9]{1,10});")


class UnreadableReportError(Exception):
    pass


@dataclass(frozen=True)
class ReportedCase:
    classname: str
    name: str
    outcome: CaseOutcome
    message: str = ""
    text: str = ""
    file: str | None = None
    output: str = ""
    """What a failed test printed. CTest says nothing else of it."""
    never_ran: bool = False
    """It has no result, which JUnit counts as a pass, yet CTest marks it as never run."""

    @property
    def effective_outcome(self) -> CaseOutcome:
        return "skipped" if self.never_ran else self.outcome


def parse_junit(data: bytes) -> list[ReportedCase]:
    """Every case at any depth. The totals in attributes are often wrong, and are not read."""
    text = (
        strip_control_codes(_REFERENCE.sub(_control_character, _decode(data)))
        .replace("\ufffe", "")
        .replace("\uffff", "")
    )
    if "<!ENTITY" in text.partition("<testsuite")[0]:
        raise UnreadableReportError("it defines entities")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise UnreadableReportError(str(error) if text.strip() else "it is empty") from None
    if root.tag not in ("testsuites", "testsuite"):
        raise UnreadableReportError(f"its root is <{root.tag}>, not <testsuites>")
    # junitparser's own walk passes over cases that stand directly under <testsuites>.
    return [_parse_case(element) for element in root.iter("testcase")]


def _parse_case(element: ElementTree.Element) -> ReportedCase:
    case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
    group, name, file = case.classname or "", case.name or "", element.get("file")
    for kind, outcome in _OUTCOMES:
        if result := next((result for result in case.result if isinstance(result, kind)), None):
            output = "\n".join(filter(None, map(element.findtext, ("system-out", "system-err"))))
            return ReportedCase(group, name, outcome, result.message or "", result.text or "", file, output)
    return ReportedCase(group, name, "passed", file=file, never_ran=element.get("status") in ("disabled", "notrun"))


def _decode(data: bytes) -> str:
    mark, encoding = detect_bom(data)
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


class CaseIdResolver:
    """It knows only test files. Those are frozen, so no author can change what a test is called."""

    def __init__(self, test_files: Iterable[str], workdir: str) -> None:
        self._workdir = f"{workdir}/"
        self._files: defaultdict[str, set[str]] = defaultdict(set)
        for path in test_files:
            parts = PurePosixPath(path).with_suffix("").parts
            for start in range(len(parts)):
                self._files[".".join(parts[start:])].add(path)
            self._files[path].add(path)

    def __call__(self, case: ReportedCase) -> str:
        group, name = case.classname.strip(), case.name.strip()
        group = "" if group == name else group.removeprefix(self._workdir)
        if not group and (file := self._file(name)):
            # pytest reports a file that it could not load under its module's name.
            return file if case.outcome != "passed" and not case.classname else f"{file}::{name}"
        parts = group.split(".")[:30]
        for end in range(len(parts), 0, -1):
            if file := self._file(".".join(parts[:end])):
                return "::".join([file, *parts[end:], name])
        stated = (case.file or "").removeprefix(self._workdir).removeprefix("./")
        return "::".join(filter(None, (stated, group, name)))

    def _file(self, dotted: str) -> str | None:
        found = self._files.get(dotted, set())
        nearest = [path for path in found if path.count("/") == dotted.count(".")] if len(found) > 1 else found
        return next(iter(nearest)) if len(nearest) == 1 else None
