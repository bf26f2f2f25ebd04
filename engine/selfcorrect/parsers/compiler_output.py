"""Parsing of the `file:line: message` diagnostics that compilers, linters and type checkers print."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass

from selfcorrect.core.text import strip_control_codes, truncate
from selfcorrect.core.verdict import FailureKind, Finding, Frame

_LOCATION = r"(?P<file>[^\s:()]+):(?P<line>\d{1,9})(?::\d+)?"
_ONE_LINE = (
    # gcc, go, mypy, flake8, pyright; and C's assert, which puts the program's name first
    re.compile(rf"(?:[\w.-]+: )?{_LOCATION}(?::| -)? +(?P<message>\S.*)"),
    re.compile(r"(?P<file>[^:()]+):(?P<line>\d{1,9})(?::\d+)?: (?P<message>\S.*)"),  # a name with spaces
    re.compile(r"(?P<file>[^:()]+)\((?P<line>\d{1,9}),\d+\): (?P<message>\S.*)"),  # tsc, MSBuild
)
_ARROW = re.compile(r"--> (?P<file>[^:]+):(?P<line>\d{1,9}):\d+")  # rustc and ruff: the message is the line above
_PANIC = re.compile(rf"thread '.*?'(?: \(\d+\))? panicked at {_LOCATION}:")  # Rust: the message is the line below
_UNDER_FILE = re.compile(r"(?P<line>\d{1,9}):\d+ +(?P<level>error|warning) +(?P<message>\S.*)")  # eslint
_NOTE = re.compile(r"(?:note|help|information)\b")
_ERROR = re.compile(r"(?:fatal )?error\b|undefined reference")
_MAX_LINE_LENGTH = 1000
_CONTEXT_LINES = 8


@dataclass(frozen=True)
class _Diagnostic:
    file: str
    line: int
    text: str
    start: int
    """The index of its first line in the output."""


def parse_diagnostics(text: str, files: Container[str]) -> list[Finding]:
    """Return the diagnostics about `files`. Warnings are returned only if there is no error."""
    findings = _findings(text, files, "assertion")
    return [finding for finding in findings if not finding.message.startswith("warning")] or findings


def parse_compile_errors(text: str, files: Container[str]) -> list[Finding]:
    """Return the compile errors in `files`."""
    # Go does not write "error": only the line `# package` above marks its errors.
    is_go = re.search(r"^# \S.*\n[^\s:]+\.go:\d", text, re.M)
    return [finding for finding in _findings(text, files, "syntax") if is_go or _ERROR.match(finding.message)]


def _findings(text: str, files: Container[str], kind: FailureKind) -> list[Finding]:
    lines = [line[:_MAX_LINE_LENGTH] for line in strip_control_codes(text).splitlines()]
    messages = list(_messages([line.strip() for line in lines]))
    ends = [*(message.start for message in messages[1:]), len(lines)]
    findings: dict[tuple[str, int, str], Finding] = {}
    for message, end in zip(messages, ends, strict=False):
        file = _project_path(message.file, files)
        if file and not _NOTE.match(message.text):
            context = "\n".join(lines[message.start : min(end, message.start + _CONTEXT_LINES)]).strip()
            frames = (Frame(file, message.line),)
            finding = Finding(
                kind, truncate(message.text, 500), file=file, line=message.line, frames=frames, detail=context
            )
            findings.setdefault((file, message.line, message.text), finding)
    return list(findings.values())


def _messages(lines: list[str]) -> Iterator[_Diagnostic]:
    heading = ""
    for index, line in enumerate(lines):
        if match := _ARROW.fullmatch(line):
            if index:
                yield _Diagnostic(match["file"], int(match["line"]), lines[index - 1], index - 1)
        elif match := _PANIC.fullmatch(line):
            yield _Diagnostic(match["file"], int(match["line"]), "".join(lines[index + 1 : index + 2]) or line, index)
        elif match := _UNDER_FILE.fullmatch(line):
            message = " ".join(match["message"].split())
            yield _Diagnostic(heading, int(match["line"]), f"{match['level']}: {message}", index)
        elif match := next(filter(None, (pattern.fullmatch(line) for pattern in _ONE_LINE)), None):
            yield _Diagnostic(match["file"], int(match["line"]), match["message"], index)
        elif line:
            heading = line


def _project_path(path: str, files: Container[str]) -> str | None:
    """Return the project file that `path` names, if any. A build in a subfolder prints `../src/main.c`."""
    path = re.sub(r"^(?:\.\.?/)+", "", path)
    return path if path in files else None
