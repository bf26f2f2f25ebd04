"""A Python failure as the interpreter, pytest, doctest or faulthandler prints it.

What a failed assertion expected, and what it got.
"""

import re
import textwrap
from collections.abc import Container
from dataclasses import dataclass

from selfcorrect.core.text import strip_control_codes, truncate
from selfcorrect.core.verdict import FailureKind, Finding, Frame

_DOCTEST = re.compile(
    r"^(?:Failed example:\n(?P<call>(?: {4}.*\n)+))?"
    r"Expected(?::\n(?P<expected>(?: {4}.*\n)+)| nothing\n)Got(?::\n(?P<actual>(?: {4}.*\n?)+)| nothing)",
    re.M,
)
_PYTEST_ASSERT = re.compile(r"^(?:E +)?(?:AssertionError: )?assert (.+)$", re.M)
_SOURCE = re.compile(r"^[> ] +assert (.+)\n(?:[ ~^]+\n)?E ", re.M)
_UNITTEST = re.compile(r"^(?:E +)?AssertionError: (?:\w+ differ: )?(.+)$", re.M)
_WHERE = re.compile(r"^E? +\+  (?:where|and  ) (.+)$", re.M)
_NOT_RAISED = re.compile(r"DID NOT RAISE (?:<class ')?([\w.]+)|AssertionError: (\w+) not raised")
_FUNCTION = re.compile(r"<(?:function|bound method) ([\w.<>]+) (?:at 0x[0-9a-f]+|of <[^<>]*>)>")
_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[()\[\]{}]| (?:==|!=|is(?! not)) """)
_MAX_VALUE_LENGTH = 400


@dataclass(frozen=True)
class FailedComparison:
    expected: str
    actual: str
    call: str | None = None


def parse_comparison(text: str) -> FailedComparison | None:
    found = (
        _doctest_comparison(text)
        or _pytest_comparison(text)
        or _not_raised_comparison(text)
        or _unittest_comparison(text)
    )
    return found and FailedComparison(
        truncate(found.expected, _MAX_VALUE_LENGTH),
        truncate(found.actual, _MAX_VALUE_LENGTH),
        found.call and truncate(found.call, _MAX_VALUE_LENGTH),
    )


def _doctest_comparison(text: str) -> FailedComparison | None:
    if not (match := _DOCTEST.search(text)):
        return None
    expected, actual, call = (textwrap.dedent(match[part] or "").strip() for part in ("expected", "actual", "call"))
    return FailedComparison(expected or "nothing", actual or "nothing", call or None)


def _pytest_comparison(text: str) -> FailedComparison | None:
    if not (claims := _PYTEST_ASSERT.findall(text)):
        return None
    origins = _WHERE.findall(text)

    def call_for(value: str) -> str | None:
        calls = (origin.removeprefix(f"{value} = ") for origin in origins if origin.startswith(f"{value} = "))
        return next((_FUNCTION.sub(r"\1", call) for call in calls), None)

    claim = claims[-1]
    if sides := _split_at_operator(claim, (" == ", " is ")):
        # pytest says where a value came from only if it shows no diff. Then the test's own line says it.
        written = _split_at_operator("".join(_SOURCE.findall(text)[-1:]), (" == ", " is ")) or ("", "")
        left, right = (call_for(side) or _as_call(source) for side, source in zip(sides, written, strict=True))
        # Some write the expected value first: the side that came from a call is the actual one.
        return FailedComparison(*sides, right) if right and not left else FailedComparison(sides[1], sides[0], left)
    value = claim.removeprefix("not ")
    call = call_for(value)
    return FailedComparison("a true value" if value == claim else "a false value", value, call) if call else None


def _as_call(source: str) -> str | None:
    return source if re.fullmatch(r"(?!pytest\.|approx\()[\w.]+\(.*\)", source) else None


def _not_raised_comparison(text: str) -> FailedComparison | None:
    match = _NOT_RAISED.search(text)
    return FailedComparison(f"raises {match[1] or match[2]}", "no exception") if match else None


def _unittest_comparison(text: str) -> FailedComparison | None:
    match = _UNITTEST.search(text)
    sides = _split_at_operator(match[1], (" != ",)) if match else None
    return FailedComparison(re.split(r" within | : ", sides[1])[0], sides[0]) if sides else None


def _split_at_operator(claim: str, operators: tuple[str, ...]) -> tuple[str, str] | None:
    """At the first operator that is in no string or bracket."""
    depth = 0
    for token in _TOKEN.finditer(claim[: 10 * _MAX_VALUE_LENGTH]):
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
        if depth == 0 and token[0] in operators:
            return claim[: token.start()], claim[token.end() :]
    return None


_INTERPRETER_FRAME = re.compile(r'[E| ]*File "(?P<file>[^"]+)", line (?P<line>\d{1,9})(?:,? in (?P<function>\S+))?')
_PYTEST_FRAME = re.compile(r"(?P<file>[^\s:][^:]*\.py):(?P<line>\d{1,9}):(?: in (?P<function>\S+)| ?[\w.]*)$")
_CHAINED = re.compile(r"^(?:During handling of the above exception|The above exception was the direct cause).*$", re.M)
_RAISED = re.compile(r"(?:[\w<>]+\.)*(?P<type>[A-Za-z_]\w*)(?::|$)")
_STACK_DUMP = re.compile(r"^(?:Current thread|Thread|Stack) .*\(most recent call first\):$", re.M)
_FAILURE_KINDS: dict[str, FailureKind] = {
    "SyntaxError": "syntax",
    "IndentationError": "syntax",
    "TabError": "syntax",
    "ImportError": "import",
    "ModuleNotFoundError": "import",
    "MemoryError": "memory",
    "AssertionError": "assertion",
    "Failed": "assertion",
}
_MAX_FRAMES = 12
WAITS_FOR_INPUT_HINT = (
    "The program waits for input, and none was given. Keep the question: only handle the end of input."
)


def parse_traceback(text: str, files: Container[str]) -> Finding | None:
    """The last failure in `text`. Only frames in `files` are kept, so paths must be relative to the project."""
    text = strip_control_codes(text)
    comparison = parse_comparison(text)
    last = _CHAINED.split(text)[-1].rpartition("Traceback (most recent call last):")[2]
    lines = last.splitlines()
    message = _exception(lines) or (comparison and f"expected {comparison.expected}, got {comparison.actual}")
    if not message:
        return None
    raised = _RAISED.match(message)
    kind = _FAILURE_KINDS.get(raised["type"], "runtime") if raised else "assertion"
    frames = _frames(lines, files)
    if kind == "syntax" and not any(_is_compiler_frame(line, files) for line in lines):
        kind = "runtime"  # from `eval` or a parser, not from the project's own source
    comparison = comparison if kind == "assertion" else None
    return Finding(
        kind,
        truncate(message, 500),
        file=frames[-1].file if frames else None,
        line=frames[-1].line if frames else None,
        expected=comparison.expected if comparison else None,
        actual=comparison.actual if comparison else None,
        call=comparison.call if comparison else None,
        hint=WAITS_FOR_INPUT_HINT if message.startswith("EOFError: EOF when reading") else None,
        frames=frames,
        detail=truncate(last.strip(), 4000),
    )


def parse_stack_dump(text: str, files: Container[str]) -> tuple[Frame, ...]:
    """Where a process stood when it was stopped: the deepest of its threads' stacks in the project."""
    stacks = [_frames(dump.split("\n\n")[0].splitlines()[::-1], files) for dump in _STACK_DUMP.split(text)[1:]]
    return max(stacks, key=len, default=())


def _frames(lines: list[str], files: Container[str]) -> tuple[Frame, ...]:
    # pytest ends a doctest's traceback with the place of the example, which is not the innermost frame.
    stack = (line for line in lines if not line.endswith(": UnexpectedException"))
    matches = (_INTERPRETER_FRAME.match(line) or _PYTEST_FRAME.match(line) for line in stack)
    frames = (
        Frame(match["file"].removeprefix("./"), int(match["line"]), match["function"]) for match in matches if match
    )
    return tuple(frame for frame in frames if frame.file in files)[-_MAX_FRAMES:]


def _is_compiler_frame(line: str, files: Container[str]) -> bool:
    match = _INTERPRETER_FRAME.match(line)
    return bool(match and not match["function"] and match["file"].removeprefix("./") in files)


def _exception(lines: list[str]) -> str | None:
    marked = [line[1:] for line in lines if line.startswith("E  ") and line[1:].strip()]
    if marked:
        margin = min(len(line) - len(line.lstrip()) for line in marked)
        return next((line[margin:] for line in marked if line[margin : margin + 1].strip()), None)
    last_frame = max((index for index, line in enumerate(lines) if _INTERPRETER_FRAME.match(line)), default=None)
    if last_frame is None:
        return None
    after = (line.removeprefix("  | ").removeprefix("    | ") for line in lines[last_frame + 1 :])
    return next((line for line in after if _RAISED.match(line)), None)
