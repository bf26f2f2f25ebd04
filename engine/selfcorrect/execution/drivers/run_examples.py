"""The driver that runs `>>>` examples one after another in one namespace, and writes a JUnit report."""

from __future__ import annotations

import ast
import builtins
import contextlib
import doctest
import io
import math
import sys
import textwrap
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any
from xml.etree import ElementTree

from .example_assertions import parse_implicit_assertion
from .frame_variables import log_frame_variables
from .line_coverage import LineTracer
from .progress_log import ProgressLog, artifact_path, clip, put_project_on_path

_FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE


class _BoundedOutput(io.StringIO):
    def write(self, text: str) -> int:
        super().write(text[: max(0, 100_000 - self.tell())])
        return len(text)


def main(args: dict[str, Any]) -> int:
    """Run `args["examples"]`, and return 1 if any fails."""
    progress = ProgressLog()
    tracer = LineTracer() if args["trace"] else None
    put_project_on_path(args["roots"])
    sys.argv = ["example"]
    report = ElementTree.Element("testsuite")
    namespace: dict[str, Any] = {"__name__": "example"}
    for example in args["examples"]:
        progress.write("found", example["id"])
    for example in args["examples"]:
        progress.write("start", example["id"])
        if tracer:
            tracer.start()
        problem = run_example(example, namespace, partial(log_frame_variables, progress, example["id"]))
        if tracer:
            progress.write("ran", example["id"], tracer.stop())
        progress.write("outcome", example["id"], "failed" if problem else "passed")
        progress.write("next")
        case = ElementTree.SubElement(report, "testcase", name=example["id"])
        if problem:
            ElementTree.SubElement(case, "failure").text = clip(problem)
    progress.write_imported_files()
    ElementTree.ElementTree(report).write(artifact_path("junit.xml"), encoding="utf-8")
    return 1 if report.find("*/failure") is not None else 0


def run_example(
    example: dict[str, str], namespace: dict[str, Any], on_crash: Callable[[BaseException], None] = lambda _: None
) -> str | None:
    """Run one example in `namespace`. Return a description of its failure, or None if it passes.

    `on_crash` is called with an exception that the example raises and does not expect.
    """
    source, expected = example["source"], example["want"]
    expected_error = _expected_exception(expected)
    output = _BoundedOutput()
    try:
        exec(example["imports"], namespace)
    except BaseException as error:
        return _format_traceback(error)
    try:
        with contextlib.redirect_stdout(output):
            if not expected and (assertion := parse_implicit_assertion(source)):
                value = eval(compile(ast.Expression(assertion), "<example>", "eval", dont_inherit=True), namespace)
                holds = value.all() if hasattr(value, "all") else value  # arrays compare item by item
                return None if holds else _format_mismatch(source, "True", repr(value))
            exec(compile(source + "\n", "<example>", "single", dont_inherit=True), namespace)
    except BaseException as error:
        if expected_error is None:
            on_crash(error)
            return _format_traceback(error)
        if _exception_matches(expected_error, error):
            return None
        return _format_mismatch(source, expected_error, f"{type(error).__name__}: {error}")
    actual = output.getvalue().rstrip("\n")
    if not expected or (expected_error is None and _matches(expected, actual)):
        return None
    return _format_mismatch(source, expected_error or expected, actual)


def _format_traceback(error: BaseException) -> str:
    """Format the traceback without this driver's frame, whose path may differ from run to run."""
    below = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, below))


def _expected_exception(expected: str) -> str | None:
    """Return the line such as `ValueError: why` if the output shows an exception, with or without a traceback."""
    lines = expected.strip().splitlines() or [""]
    name = lines[-1].strip().partition(":")[0]
    is_builtin = isinstance(getattr(builtins, name, None), type) and name.endswith("Error")
    return lines[-1].strip() if lines[0].startswith("Traceback (") or (is_builtin and len(lines) == 1) else None


def _exception_matches(expected_error: str, error: BaseException) -> bool:
    name, _, message = expected_error.partition(":")
    is_type = name.rpartition(".")[2] in (kind.__name__ for kind in type(error).__mro__)
    return is_type and (not message.strip() or _text_matches(message.strip(), str(error)))


def _matches(expected: str, actual: str) -> bool:
    try:
        # People write "a" for 'a' and [1,2] for [1, 2].
        return _values_match(ast.literal_eval(expected.strip()), ast.literal_eval(actual))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return _text_matches(expected, actual)


def _text_matches(expected: str, actual: str) -> bool:
    return doctest.OutputChecker().check_output(expected + "\n", actual + "\n", _FLAGS | doctest.DONT_ACCEPT_TRUE_FOR_1)


def _values_match(expected: Any, actual: Any) -> bool:
    if "..." in repr(expected) or "Ellipsis" in repr(expected):
        return _text_matches(repr(expected).replace("Ellipsis", "..."), repr(actual))
    if type(expected) is not type(actual):
        return False
    if isinstance(expected, (list, tuple)):
        return len(expected) == len(actual) and all(map(_values_match, expected, actual))
    if isinstance(expected, dict):
        return expected.keys() == actual.keys() and all(_values_match(expected[key], actual[key]) for key in expected)
    return math.isclose(expected, actual, rel_tol=1e-12) if isinstance(expected, float) else bool(expected == actual)


def _format_mismatch(source: str, expected: str, actual: str) -> str:
    def block(text: str) -> str:
        return textwrap.indent(clip(text, 2000), "    ", lambda _: True) + "\n"

    actual_block = f"Got:\n{block(actual)}" if actual else "Got nothing\n"
    return f"Failed example:\n{block(source)}Expected:\n{block(expected)}{actual_block}"
