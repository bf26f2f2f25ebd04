"""Replacing the code of loaded functions, so that an edit can be tried without importing anything again."""

import __future__

import gc
import os
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

Patch = list[tuple[FunctionType, CodeType]]
"""Functions and the code to give each. The edited function comes first."""


class CodePatcher:
    """Compiles edits into patches for the functions that are loaded from the project.

    Args:
        sources: The text of each file that may be edited, by path.
        frozen: The paths of the test files.
    """

    def __init__(self, sources: dict[str, str], frozen: list[str]) -> None:
        self._sources = sources
        self._loaded = defaultdict[tuple[str, int, str], list[FunctionType]](list)
        files = {os.path.abspath(path) for path in sources}
        root, tests = os.getcwd() + os.sep, {os.path.abspath(path) for path in frozen}
        self.functions: list[FunctionType] = []
        """All functions that are loaded from the project, except those of its tests."""
        for value in gc.get_objects():
            if type(value) is FunctionType and (code := value.__code__).co_filename.startswith(root):
                if code.co_filename not in tests:
                    self.functions.append(value)
                if code.co_filename in files:
                    self._loaded[code_key(code)].append(value)
        self._originals: dict[tuple[str, int], list[CodeType]] = {}

    def patch(self, edit: dict[str, Any]) -> Patch:
        """Return the patch for an edit, which is empty if the function is not loaded or cannot take the new code.

        Raises:
            SyntaxError: The edited function does not compile.
        """
        text, start, end = self._sources[edit["path"]], edit["function"]["start"], edit["function"]["end"]
        key = (edit["path"], start)
        if key not in self._originals:
            self._originals[key] = self._compile(edit, text[start:end])
        old = self._originals[key]
        new = self._compile(edit, text[start : edit["start"]] + edit["text"] + text[edit["end"] : end])
        # Inner functions may have been made already, as by a decorator.
        pairs = zip(old, new if len(old) == len(new) else new[:1])
        loaded = [(function, code) for old_code, code in pairs for function in self._loaded[code_key(old_code)]]
        patch = [(function, code) for function, code in loaded if function.__code__.co_freevars == code.co_freevars]
        if not patch or patch[0] != loaded[0] or code_key(patch[0][0].__code__) != code_key(old[0]):
            return []  # the edited function itself is not among them
        return patch

    def _compile(self, edit: dict[str, Any], definition: str) -> list[CodeType]:
        """Return the code of the function and of those nested in it, with the file's line numbers."""
        text, function = self._sources[edit["path"]], edit["function"]
        lines_above = text.count("\n", 0, function["start"])
        header = ""
        if function["owner"]:
            header = f"class {function['owner']}:\n"
        elif definition[0].isspace():
            header = "if 1:\n"
        flags = __future__.annotations.compiler_flag if "__future__ import annotations" in text else 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            source = "\n" * (lines_above - bool(header)) + header + definition
            module = compile(
                source, os.path.abspath(edit["path"]), "exec", flags, dont_inherit=True, optimize=sys.flags.optimize
            )
        codes = walk_code_objects(module)
        return [code for code in codes if code.co_firstlineno > lines_above and code.co_name[0] != "<"]


def apply_patch(patch: Patch) -> Patch:
    """Give the functions their new code, and return the patch that undoes this."""
    undo = [(function, function.__code__) for function, _ in patch]
    for function, code in patch:
        function.__code__ = code
    return undo


def walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code_objects(constant)


def code_key(code: CodeType) -> tuple[str, int, str]:
    """Return the file, first line and name, which identify a function across compilations."""
    return code.co_filename, code.co_firstlineno, code.co_name
