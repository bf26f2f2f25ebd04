"""A Python failure as the interpreter, pytest, doctest or faulthandler prints it."""

import re
from collections.abc import Container

from selfcorrect.core.text import clip, plain
from selfcorrect.core.verdict import Failure, Finding, Frame
from selfcorrect.validator.parsers.comparisons import parse_comparison

_NATIVE = re.compile(r'[E| ]*File "(?P<file>[^"]+)", line (?P<line>\d{1,9})(?:,? in (?P<function>\S+))?')
_PYTEST = re.compile(r"(?P<file>[^\s:][^:]*\.py):(?P<line>\d{1,9}):(?: in (?P<function>\S+)| ?[\w.]*)$")
_CHAINED = re.compile(r"^(?:During handling of the above exception|The above exception was the direct cause).*$", re.M)
_RAISED = re.compile(r"(?:[\w<>]+\.)*(?P<type>[A-Za-z_]\w*)(?::|$)")
_DUMP = re.compile(r"^(?:Current thread|Thread|Stack) .*\(most recent call first\):$", re.M)
_KINDS: dict[str, Failure] = {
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
WANTS_INPUT = "The program waits for input, and none was given. Keep the question: only handle the end of input."


def parse_traceback(text: str, files: Container[str]) -> Finding | None:
    """The last failure in `text`. Only frames in `files` are kept, so paths must be relative to the project."""
    text = plain(text)
    comparison = parse_comparison(text)
    last = _CHAINED.split(text)[-1].rpartition("Traceback (most recent call last):")[2]
    lines = last.splitlines()
    message = _exception(lines) or (comparison and f"expected {comparison.expected}, got {comparison.actual}")
    if not message:
        return None
    raised = _RAISED.match(message)
    kind = _KINDS.get(raised["type"], "runtime") if raised else "assertion"
    frames = _frames(lines, files)
    if kind == "syntax" and not any(_is_compiler_frame(line, files) for line in lines):
        kind = "runtime"  # from `eval` or a parser, not from the project's own source
    comparison = comparison if kind == "assertion" else None
    return Finding(
        kind,
        clip(message, 500),
        file=frames[-1].file if frames else None,
        line=frames[-1].line if frames else None,
        expected=comparison.expected if comparison else None,
        actual=comparison.actual if comparison else None,
        call=comparison.call if comparison else None,
        hint=WANTS_INPUT if message.startswith("EOFError: EOF when reading") else None,
        frames=frames,
        detail=clip(last.strip(), 4000),
    )


def parse_stack_dump(text: str, files: Container[str]) -> tuple[Frame, ...]:
    """Where a process stood when it was stopped: the deepest of its threads' stacks in the project."""
    stacks = [_frames(dump.split("\n\n")[0].splitlines()[::-1], files) for dump in _DUMP.split(text)[1:]]
    return max(stacks, key=len, default=())


def _frames(lines: list[str], files: Container[str]) -> tuple[Frame, ...]:
    # pytest ends a doctest's traceback with the place of the example, which is not the innermost frame.
    stack = (line for line in lines if not line.endswith(": UnexpectedException"))
    matches = (_NATIVE.match(line) or _PYTEST.match(line) for line in stack)
    frames = (
        Frame(match["file"].removeprefix("./"), int(match["line"]), match["function"]) for match in matches if match
    )
    return tuple(frame for frame in frames if frame.file in files)[-_MAX_FRAMES:]


def _is_compiler_frame(line: str, files: Container[str]) -> bool:
    match = _NATIVE.match(line)
    return bool(match and not match["function"] and match["file"].removeprefix("./") in files)


def _exception(lines: list[str]) -> str | None:
    marked = [line[1:] for line in lines if line.startswith("E  ") and line[1:].strip()]
    if marked:
        margin = min(len(line) - len(line.lstrip()) for line in marked)
        return next((line[margin:] for line in marked if line[margin : margin + 1].strip()), None)
    last_frame = max((index for index, line in enumerate(lines) if _NATIVE.match(line)), default=None)
    if last_frame is None:
        return None
    after = (line.removeprefix("  | ").removeprefix("    | ") for line in lines[last_frame + 1 :])
    return next((line for line in after if _RAISED.match(line)), None)
