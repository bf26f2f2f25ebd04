"""Finds the names that Python code uses but does not define. The code is never run."""

import builtins
import json
import os
import re
import subprocess
import symtable
import warnings
from collections.abc import Mapping
from functools import lru_cache

from ruff import find_ruff_bin  # type: ignore[import-untyped]

from selfcorrect.languages.python.syntax import to_host_syntax

# With `--isolated` and the source on stdin, ruff reads no file of the project, and so none of its settings.
_RUFF_ARGUMENTS = (
    "check", "--isolated", "--no-cache", "--select", "F821", "--output-format", "json",
    "--ignore-noqa", "--target-version", "py314", "-",
)  # fmt: skip
_RUFF_MESSAGE = re.compile(r"Undefined name `([^`]+)`")


@lru_cache(maxsize=256)
def find_undefined_names(text: str) -> Mapping[str, int]:
    """Return the names that would raise `NameError`, each with the line of its first use.

    The result is empty where that cannot be known: after a syntax error, a star import or a use of `globals()`.
    """
    # ruff also reports code that runs correctly: a variable set by a loop's previous pass, or a name in an annotation
    # that is never evaluated. Only a free name counts, which also means that most files need no process.
    suspects = free_names(to_host_syntax(text)) - vars(builtins).keys()
    if not suspects or "globals()" in text:
        return {}
    return {name: line for name, line in _run_ruff(text).items() if name in suspects}


def free_names(text: str) -> set[str]:
    """Return the global names that the code reads and never binds, including builtins but not `__dunder__` names."""
    try:
        with warnings.catch_warnings(action="ignore"):
            module_table = symtable.symtable(text, "<source>", "exec")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    read, bound = set(), set()
    pending = [module_table]
    while pending:
        table = pending.pop()
        pending += table.get_children()
        for symbol in table.get_symbols():
            if table is module_table or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    bound.add(symbol.get_name())
                elif symbol.is_referenced():
                    read.add(symbol.get_name())
    return {name for name in read - bound if not name.startswith("__")}


def _run_ruff(text: str) -> dict[str, int]:
    """Return the names that ruff reports as undefined, each with the first line on which it does."""
    process = subprocess.run(
        [find_ruff_bin(), *_RUFF_ARGUMENTS],
        input=text.encode(errors="replace"),
        capture_output=True,
        env={name: value for name, value in os.environ.items() if not name.startswith("RUFF_")},
    )
    if process.returncode not in (0, 1):  # ruff crashed on this source, which says nothing about its names
        return {}
    lines: dict[str, int] = {}
    for diagnostic in json.loads(process.stdout):
        if match := _RUFF_MESSAGE.match(diagnostic["message"]):
            lines.setdefault(match[1], diagnostic["location"]["row"])
    return lines
