"""A failure as Node, Jest, Vitest or the TypeScript compiler prints it."""

import re
from collections.abc import Container

from selfcorrect.core.text import strip_control_codes, truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import FailureKind, Finding, Frame
from selfcorrect.execution.check import source_line

_FRAME = re.compile(
    r"^[ \t]*(?:at|❯) (?:async )?(?:(?P<function>[^()\n]+?) \()?(?P<file>[^()\n]+?):(?P<line>\d{1,9}):\d+\)?(?: \{)?$",
    re.M,
)
_RAISED = re.compile(r"^[ \t]*(?P<type>\w*(?:Error|Exception))(?: \[\w+\])?(?::.*)?$", re.M)
_COMPILER = re.compile(
    r"^[ \t]*(?P<file>[^\s:(]+)[:(](?P<line>\d{1,9})[:,]\d+\)?(?::| -) (?:error|ERROR:) (?P<message>.*)", re.M
)
# Where a syntax error is, in the words of Node and of Babel.
_ORIGINS = (
    re.compile(r"^(?P<file>[^\s:]+):(?P<line>\d{1,9})$", re.M),
    re.compile(r"SyntaxError: (?P<file>[^\s:]+): .*\((?P<line>\d{1,9}):\d+\)"),
)
_UNRESOLVED = re.compile(
    r"""(?:Cannot find (?:module|package)|Failed to (?:resolve import|load url)|No such built-in module:) """
    r"""["']?([^\s"']+)"""
)
_NOT_EXPORTED = re.compile(r"provide an export named|Named export '|has no exported member|ERR_UNSUPPORTED_DIR_IMPORT")
_SYNTAX = re.compile(r"TS1\d{3}:|Transform failed|Parse failure|Failed to parse source|Failed to parse")
_ASSERTION = re.compile(r"AssertionError|expect[(.]|[Ss]napshot")
_TIMEOUT = re.compile(r"Exceeded timeout of|(?:[Tt]est|Hook) timed out")
_PAIR = re.compile(r"^[ \t]*Expected[ \w]*: +(?P<expected>.+)\n+\s*Received[ \w]*: +(?P<actual>.+)", re.M)
_DIFF = re.compile(r"^- Expected.*\n\+ Received.*\n\n(?P<lines>(?:[-+ @].*\n)+)", re.M)
_NO_TYPESCRIPT = re.compile(r'Unknown file extension "\.[cm]?tsx?"')
_READ_ONLY = re.compile(r"EROFS: .*?(node_modules/[^'\s]+)")
_ASSERTED = re.compile(
    r"(?:assert\.(?:deep|strict|deepStrict)?[eE]qual|expect)\(([\w.]+\([^()]*\))(?:,|\)\.to(?:Be|\w*Equal)\()"
)
_MAX_FRAMES = 12


def parse_failure(text: str, tree: Tree) -> Finding | None:
    """The first failure in `text`, whose paths are relative to the project."""
    text = "".join(line[:2000] + "\n" for line in strip_control_codes(text).replace("file://", "").splitlines())
    if _NO_TYPESCRIPT.search(text):
        return Finding("environment", "this Node cannot run TypeScript: use Node 22.18 or later, or depend on tsx")
    if written := _READ_ONLY.search(text):
        advice = "installed packages are read-only, so turn off what writes there"
        return Finding("environment", f"cannot write {written[1]}: {advice}", detail=truncate(text, 4000))
    if "JavaScript heap out of memory" in text:
        return Finding("memory", "JavaScript heap out of memory")
    if not (message := _message(text)):
        return None
    origin = _origin(text, tree)
    frames = _frames(text, tree)
    kind = _kind(message, text, is_located=origin is not None)
    if origin and (kind == "syntax" or not frames):
        frames = (*frames, origin)
    expected, actual = _comparison(text) if kind == "assertion" else (None, None)
    place = frames[-1] if frames else None
    return Finding(
        kind,
        truncate(message, 500),
        file=place.file if place else None,
        line=place.line if place else None,
        expected=expected,
        actual=actual,
        call=_call(tree, place) if expected and place else None,
        frames=frames,
        detail=truncate(_without_foreign_frames(text, tree), 4000),
    )


def find_unresolved_module(message: str) -> str | None:
    """The module that could not be found."""
    return found[1] if (found := _UNRESOLVED.search(message)) else None


def _call(tree: Tree, place: Frame) -> str | None:
    found = _ASSERTED.match(source_line(tree, place.file, place.line))
    return found[1] if found else None


def _message(text: str) -> str | None:
    if compiled := _COMPILER.search(text):
        return compiled["message"]
    if raised := _RAISED.search(text):
        return raised[0].strip()
    if "● Test suite failed to run" in text:
        return text.partition("failed to run")[2].strip().partition("\n")[0]
    return None


def _kind(message: str, text: str, *, is_located: bool) -> FailureKind:
    if _UNRESOLVED.search(message) or _NOT_EXPORTED.search(message):
        return "import"
    if _ASSERTION.search(message):
        return "assertion"
    # `JSON.parse` and `RegExp` throw one too, while the program runs.
    is_at_run_time = re.search(r"JSON|Invalid regular expression", message)
    is_unparsed = "SyntaxError" in message and not is_at_run_time and (is_located or "Jest encountered" in text)
    if is_unparsed or _SYNTAX.search(message) or "Transform failed" in text:
        return "syntax"
    return "timeout" if _TIMEOUT.search(message) else "runtime"


def _origin(text: str, files: Container[str]) -> Frame | None:
    places = (found for shape in (_COMPILER, *_ORIGINS) for found in shape.finditer(text))
    return next((Frame(found["file"], int(found["line"])) for found in places if found["file"] in files), None)


def _frames(text: str, files: Container[str]) -> tuple[Frame, ...]:
    own = [found for found in _FRAME.finditer(text) if found["file"] in files][:_MAX_FRAMES]
    return tuple(Frame(found["file"], int(found["line"]), found["function"]) for found in reversed(own))


def _without_foreign_frames(text: str, files: Container[str]) -> str:
    def is_foreign(line: str) -> bool:
        frame = _FRAME.match(line)
        return frame["file"] not in files if frame else line.startswith(("    at ", "Node.js v"))

    return "\n".join(line for line in text.splitlines() if not is_foreign(line)).strip()


def _comparison(text: str) -> tuple[str, str] | tuple[None, None]:
    if pair := _PAIR.search(text):
        return truncate(pair["expected"], 500), truncate(pair["actual"], 500)
    if diff := _DIFF.search(text):
        lines = [line for line in diff["lines"].splitlines() if not line.startswith(("@@", "    at "))]
        expected, actual = (" ".join(line[1:].strip() for line in lines if line[0] != other) for other in "+-")
        return truncate(expected, 500), truncate(actual, 500)
    return None, None
