"""Runs `>>>` examples one after another in one namespace, and writes a JUnit report."""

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


class _Output(io.StringIO):
    def write(self, text: str) -> int:
        super().write(text[: max(0, 100_000 - self.tell())])
        return len(text)


def main(args: dict[str, Any]) -> int:
    journal, tracer = ProgressLog(), LineTracer() if args["trace"] else None
    put_project_on_path(args["roots"])
    sys.argv = ["example"]
    report = ElementTree.Element("testsuite")
    namespace: dict[str, Any] = {"__name__": "example"}
    for example in args["examples"]:
        journal.write("found", example["id"])
    for example in args["examples"]:
        journal.write("start", example["id"])
        if tracer:
            tracer.start()
        problem = run_example(example, namespace, partial(log_frame_variables, journal, example["id"]))
        if tracer:
            journal.write("ran", example["id"], tracer.stop())
        journal.write("outcome", example["id"], "failed" if problem else "passed")
        journal.write("next")
        case = ElementTree.SubElement(report, "testcase", name=example["id"])
        if problem:
            ElementTree.SubElement(case, "failure").text = clip(problem)
    journal.write_imported_files()
    ElementTree.ElementTree(report).write(artifact_path("junit.xml"), encoding="utf-8")
    return 1 if report.find("*/failure") is not None else 0


def run_example(
    example: dict[str, str], namespace: dict[str, Any], on_crash: Callable[[BaseException], None] = lambda _: None
) -> str | None:
    source, want = example["source"], example["want"]
    raises = _expected_exception(want)
    output = _Output()
    try:
        exec(example["imports"], namespace)
    except BaseException as error:
        return _traceback(error)
    try:
        with contextlib.redirect_stdout(output):
            if not want and (claim := parse_implicit_assertion(source)):
                value = eval(compile(ast.Expression(claim), "<example>", "eval", dont_inherit=True), namespace)
                holds = value.all() if hasattr(value, "all") else value  # arrays compare item by item
                return None if holds else _mismatch(source, "True", repr(value))
            exec(compile(source + "\n", "<example>", "single", dont_inherit=True), namespace)
    except BaseException as error:
        if raises is None:
            on_crash(error)
            return _traceback(error)
        return None if _is_raised(raises, error) else _mismatch(source, raises, f"{type(error).__name__}: {error}")
    got = output.getvalue().rstrip("\n")
    return None if not want or (raises is None and _matches(want, got)) else _mismatch(source, raises or want, got)


def _traceback(error: BaseException) -> str:
    """Without this driver's frame, whose path says nothing and may differ from run to run."""
    below = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, below))


def _expected_exception(want: str) -> str | None:
    """`ValueError: why`, with or without the traceback's heading above it."""
    lines = want.strip().splitlines() or [""]
    name = lines[-1].strip().partition(":")[0]
    is_builtin = isinstance(getattr(builtins, name, None), type) and name.endswith("Error")
    return lines[-1].strip() if lines[0].startswith("Traceback (") or (is_builtin and len(lines) == 1) else None


def _is_raised(raises: str, error: BaseException) -> bool:
    name, _, message = raises.partition(":")
    is_type = name.rpartition(".")[2] in (kind.__name__ for kind in type(error).__mro__)
    return is_type and (not message.strip() or _reads_as(message.strip(), str(error)))


def _matches(want: str, got: str) -> bool:
    try:
        # People write "a" for 'a' and [1,2] for [1, 2].
        return _same(ast.literal_eval(want.strip()), ast.literal_eval(got))
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return _reads_as(want, got)


def _reads_as(want: str, got: str) -> bool:
    return doctest.OutputChecker().check_output(want + "\n", got + "\n", _FLAGS | doctest.DONT_ACCEPT_TRUE_FOR_1)


def _same(want: Any, got: Any) -> bool:
    if "..." in repr(want) or "Ellipsis" in repr(want):
        return _reads_as(repr(want).replace("Ellipsis", "..."), repr(got))
    if type(want) is not type(got):
        return False
    if isinstance(want, (list, tuple)):
        return len(want) == len(got) and all(map(_same, want, got))
    if isinstance(want, dict):
        return want.keys() == got.keys() and all(_same(want[key], got[key]) for key in want)
    return math.isclose(want, got, rel_tol=1e-12) if isinstance(want, float) else bool(want == got)


def _mismatch(source: str, want: str, got: str) -> str:
    def block(text: str) -> str:
        return textwrap.indent(clip(text, 2000), "    ", lambda _: True) + "\n"

    shown = f"Got:\n{block(got)}" if got else "Got nothing\n"
    return f"Failed example:\n{block(source)}Expected:\n{block(want)}{shown}"
