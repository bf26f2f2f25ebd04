"""Parsing of JUnit XML reports from any tool, and mapping of their cases to test ids."""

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
    """A report is missing or is not JUnit XML. The message gives the reason."""


@dataclass(frozen=True)
class ReportedCase:
    """One test case of a JUnit report."""

    classname: str
    name: str
    outcome: CaseOutcome
    message: str = ""
    text: str = ""
    file: str | None = None
    output: str = ""
    """What a failed test printed. CTest gives no other detail of a failure."""
    never_ran: bool = False
    """Whether CTest marks the case as never run. It has no result then, which JUnit counts as a pass."""

    @property
    def effective_outcome(self) -> CaseOutcome:
        """The outcome, with a case that never ran counted as skipped."""
        return "skipped" if self.never_ran else self.outcome


def parse_junit(data: bytes) -> list[ReportedCase]:
    """Return every test case of a report, at any depth. The totals in attributes are often wrong, and are ignored.

    Raises:
        UnreadableReportError: The data is not well-formed JUnit XML.
    """
    text = _remove_forbidden_characters(_decode(data)).lstrip()
    if "<!ENTITY" in text.partition("<testsuite")[0]:
        raise UnreadableReportError("it defines entities")
    try:
        root = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise UnreadableReportError(str(error) if text else "it is empty") from None
    if root.tag not in ("testsuites", "testsuite"):
        raise UnreadableReportError(f"its root is <{root.tag}>, not <testsuites>")
    # junitparser's own iteration skips cases that are directly under <testsuites>.
    return [_parse_case(element) for element in root.iter("testcase")]


def _decode(data: bytes) -> str:
    """Decode a report. The XML parser cannot do this, because it refuses the raw bytes that a test may have printed."""
    bom, encoding = detect_bom(data)
    declared = _DECLARATION.match(data)
    try:
        return data[len(bom) :].decode(encoding or (declared[1].decode() if declared else "utf-8"), "replace")
    except (LookupError, UnicodeError):
        return data.decode(errors="replace")


def _remove_forbidden_characters(text: str) -> str:
    """Remove the colour codes and other characters that XML forbids, but that tools copy from a test's output."""
    text = strip_control_codes(_REFERENCE.sub(_replace_forbidden_reference, text))
    return text.replace("\ufffe", "").replace("\uffff", "")


def _replace_forbidden_reference(reference: re.Match[str]) -> str:
    """Drop a reference that XML forbids. A control character is expanded, so that its whole escape code is stripped."""
    digits = reference[1]
    code = int(digits[1:], 16) if digits[0] == "x" else int(digits)
    if code < 0x20 and chr(code) not in "\t\n\r":
        return chr(code)
    is_forbidden = 0xD800 <= code < 0xE000 or code in (0xFFFE, 0xFFFF) or code > 0x10FFFF
    return "" if is_forbidden else reference[0]


def _parse_case(element: ElementTree.Element) -> ReportedCase:
    case = TestCase.fromelem(element)  # type: ignore[no-untyped-call]
    classname, name, file = case.classname or "", case.name or "", element.get("file")
    for kind, outcome in _OUTCOMES:
        if result := next((result for result in case.result if isinstance(result, kind)), None):
            output = "\n".join(filter(None, map(element.findtext, ("system-out", "system-err"))))
            return ReportedCase(
                classname, name, outcome, message=result.message or "", text=result.text or "", file=file, output=output
            )
    return ReportedCase(classname, name, "passed", file=file, never_ran=element.get("status") in ("disabled", "notrun"))


class CaseIdResolver:
    """Maps a reported case to its test id, which is `file::name` if the file can be determined.

    Only test files are considered. They are frozen, so no author can change a test's id.
    """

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
        reported_file = (case.file or "").removeprefix(self._workdir).removeprefix("./")
        return "::".join(filter(None, (reported_file, group, name)))

    def _file(self, dotted: str) -> str | None:
        paths = self._files.get(dotted, set())
        nearest = [path for path in paths if path.count("/") == dotted.count(".")] if len(paths) > 1 else paths
        return next(iter(nearest)) if len(nearest) == 1 else None
