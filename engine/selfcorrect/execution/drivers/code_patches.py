"""Changes the code of functions that are already loaded, so that an edit can be tried without importing anything."""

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
"""The edited function comes first."""


class CodePatcher:
    def __init__(self, sources: dict[str, str], frozen: list[str]) -> None:
        self._sources = sources
        self._live = defaultdict[tuple[str, int, str], list[FunctionType]](list)
        files = {os.path.abspath(path) for path in sources}
        root, tests = os.getcwd() + os.sep, {os.path.abspath(path) for path in frozen}
        self.functions: list[FunctionType] = []
        """All that are loaded from the project, without those of its tests."""
        for each in gc.get_objects():
            if type(each) is FunctionType and (code := each.__code__).co_filename.startswith(root):
                if code.co_filename not in tests:
                    self.functions.append(each)
                if code.co_filename in files:
                    self._live[code_key(code)].append(each)
        self._originals: dict[tuple[str, int], list[CodeType]] = {}

    def patch(self, edit: dict[str, Any]) -> Patch:
        """Empty if the function is not loaded, or cannot take the new code. May raise `SyntaxError`."""
        text, function = self._sources[edit["path"]], edit["function"]
        if (key := (edit["path"], function["start"])) not in self._originals:
            self._originals[key] = self._compiled(edit, text[function["start"] : function["end"]])
        old = self._originals[key]
        new = self._compiled(
            edit, text[function["start"] : edit["start"]] + edit["text"] + text[edit["end"] : function["end"]]
        )
        # Inner functions may have been made already, as by a decorator.
        pairs = zip(old, new if len(old) == len(new) else new[:1])
        found = [(each, code) for was, code in pairs for each in self._live[code_key(was)]]
        fitting = [(each, code) for each, code in found if each.__code__.co_freevars == code.co_freevars]
        return (
            fitting if found and fitting[:1] == found[:1] and code_key(found[0][0].__code__) == code_key(old[0]) else []
        )

    def _compiled(self, edit: dict[str, Any], definition: str) -> list[CodeType]:
        """The function's code and that of the functions in it, with the line numbers that they have in the file."""
        text, function = self._sources[edit["path"]], edit["function"]
        above = text.count("\n", 0, function["start"])
        header = f"class {function['owner']}:\n" if function["owner"] else "if 1:\n" if definition[0].isspace() else ""
        flags = __future__.annotations.compiler_flag if "__future__ import annotations" in text else 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            source = "\n" * (above - bool(header)) + header + definition
            module = compile(source, os.path.abspath(edit["path"]), "exec", flags, True, sys.flags.optimize)
        return [code for code in walk_code_objects(module) if code.co_firstlineno > above and code.co_name[0] != "<"]


def apply_patch(patch: Patch) -> Patch:
    """Gives the patch that takes it back."""
    undo = [(function, function.__code__) for function, _ in patch]
    for function, code in patch:
        function.__code__ = code
    return undo


def walk_code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code_objects(constant)


def code_key(code: CodeType) -> tuple[str, int, str]:
    return code.co_filename, code.co_firstlineno, code.co_name
