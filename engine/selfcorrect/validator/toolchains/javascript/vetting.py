"""Making a model's tests fit to judge by.

Small models put the solution in the test file, import it from the wrong place, mix up the runners and check nothing.
"""

from __future__ import annotations

import json
import posixpath
import re
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from selfcorrect.core.tree import Tree
from selfcorrect.validator.toolchains.javascript import modules
from selfcorrect.validator.toolchains.javascript.bindings import DEFAULT, Binding, bindings_of, render
from selfcorrect.validator.toolchains.javascript.layout import is_source, is_typescript
from selfcorrect.validator.toolchains.javascript.manifest import declared_packages
from selfcorrect.validator.toolchains.javascript.outline import outline
from selfcorrect.validator.toolchains.javascript.plan import Runner, runner_of
from selfcorrect.validator.toolchains.javascript.statements import meaning
from selfcorrect.validator.toolchains.javascript.style import uses_modules
from selfcorrect.validator.toolchains.javascript.syntax import TestCall, field, parse, parts, source, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_MOST_TESTS = 12
_FRAMEWORKS = re.compile(r"node:test|test|vitest|jest|@jest/globals|mocha|chai|(?:node:)?assert(?:/strict)?")
_BUILT_IN = re.compile(r"node:.*|(?:fs|path|os|util|url|child_process|http|events|stream|crypto)(?:/\w+)?")
_HARNESS = ("test", "it", "describe", "beforeEach", "afterEach")
_AMBIENT = re.compile(
    r"test|it|describe|expect|assert|require|(?:before|after)\w*|parse(?:Int|Float)|is(?:NaN|Finite)|fetch|"
    r"(?:set|clear)(?:Timeout|Interval|Immediate)|structuredClone|\w*(?:Error|Array)|(?:Weak)?(?:Map|Set)|"
    r"Date|Promise|RegExp|String|Number|Boolean|Object|Symbol|BigInt|URL\w*|Buffer|Text(?:En|De)coder"
)
_CHECKS = re.compile(r"(?<!console\.)\b(?:assert[.(]|expect\()")
_MATCHER = re.compile(r"^([ \t]*)expect\((.+)\)\.(?:toBe|toEqual|toStrictEqual)\((.+)\);?$", re.M)


def vet_tests(code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
    homes, runner = [each for each in subjects if is_source(each)], runner_of(tree)
    if not homes or not runner:
        return None
    code = re.sub(r"\b(test|it|describe)\.only\b", r"\1", code)
    code = _MATCHER.sub(r"\1assert.deepStrictEqual(\2, \3);", code) if runner == "node" else code
    shape = outline(code)
    nodes = [node for each in shape.statements if not each.broken for node in parts(parse(shape.text(each)))]
    imports = _Imports(path, tree, homes, runner)
    bindings = [found for node in nodes for binding in bindings_of(node) for found in imports.corrected(binding)]
    bound = {binding.local for binding in bindings}
    support = [source(node) for node in nodes if _is_support(node, bound)]
    tests = list(dict.fromkeys(test for node in nodes for test in _as_tests(node)))
    bindings += imports.for_calls("\n".join((*support, *tests)), bound)
    handles = {each.local for each in bindings if each.module.startswith(".") or "child_process" in each.module}
    for text in support:
        handles |= set(meaning(parts(parse(text))[0]).names) if _words(text) & handles else set()
    tests = [test for test in tests if _CHECKS.search(test) and _words(test) & handles]
    tests = [test for test in tests if runner != "node" or "expect(" not in test][:_MOST_TESTS]
    body = "\n\n".join((*support, *tests))
    heading = render([*imports.harness(_words(body)), *bindings], as_module=uses_modules(tree, path))
    return f"{heading}\n{body}\n" if tests else None


class _Imports:
    def __init__(self, path: str, tree: Tree, homes: list[str], runner: Runner) -> None:
        self._path, self._tree, self._homes, self._runner = path, tree, homes, runner

    def harness(self, words: set[str]) -> Iterator[Binding]:
        module = {"node": "node:test", "vitest": "vitest", "jest": "@jest/globals"}[self._runner]
        if self._runner != "jest" or is_typescript(self._path):
            yield from (Binding(module, name, name) for name in (*_HARNESS, "expect", "vi") if name in words)
        if "assert" in words:
            yield Binding("node:assert/strict", DEFAULT, "assert")

    def corrected(self, binding: Binding) -> Iterator[Binding]:
        """An invented module stands for the file that is to be written."""
        if _FRAMEWORKS.fullmatch(binding.module):
            return
        is_real = _BUILT_IN.fullmatch(binding.module) or binding.module in declared_packages(self._tree)
        if is_real or modules.resolve(self._tree, self._path, binding.module) not in (None, *self._homes):
            yield binding
            return
        stem = posixpath.basename(modules.import_name(binding.module))
        alike = (home for home in self._homes if posixpath.basename(modules.import_name(home)) == stem)
        yield replace(binding, module=self._specifier(next(alike, self._homes[0])))

    def for_calls(self, text: str, bound: set[str]) -> list[Binding]:
        """For what is called, but neither imported nor declared."""
        names = [node for node in walk(parse(text)) if node.type == "identifier" and node.parent]
        called = {
            source(each)
            for each in names
            if each in (field(each.parent, "function"), field(each.parent, "constructor"))
        }
        declared = {
            source(each)
            for each in names
            if each in (field(each.parent, "name"), field(each.parent, "pattern"), field(each.parent, "parameter"))
        }
        unbound = sorted(name for name in called - declared - bound if not _AMBIENT.fullmatch(name))
        return [Binding(self._specifier(self._home_of(name)), name, name) for name in unbound]

    def _home_of(self, name: str) -> str:
        defining = (home for home in self._homes if name in outline(self._tree.text(home)).definitions())
        return next(defining, self._homes[0])

    def _specifier(self, home: str) -> str:
        # Node wants the real name of a TypeScript file, and the compiler wants it left out.
        name = posixpath.splitext(home)[0] if is_typescript(home) and self._runner != "node" else home
        relative = posixpath.relpath(f"/{name}", f"/{posixpath.dirname(self._path)}")
        return relative if relative.startswith("../") else f"./{relative}"


def _is_support(node: Node, imported: set[str]) -> bool:
    """Constants, hooks and helpers that use something imported. Any other definition is the solution itself."""
    what, text = meaning(node), source(node)
    if TestCall.of(node) or imported & set(what.names) or re.match(r"(?:module\.)?exports?\b", text):
        return False
    is_helper = what.kind == "function" and bool(_words(text) & imported)
    return what.kind == "assignment" or is_helper or text.startswith(("beforeEach(", "afterEach("))


def _as_tests(node: Node) -> Iterator[str]:
    """Out of their suites where that changes nothing, so that a wrong test can be dropped alone."""
    call = TestCall.of(node)
    if not call:
        if _CHECKS.match(source(node)):
            yield f"test({json.dumps(source(node).rstrip(';')[:60])}, () => {{\n  {source(node)}\n}});"
    elif call.is_suite and not call.modifiers and all(map(TestCall.of, call.statements)):
        yield from (test for statement in call.statements for test in _as_tests(statement))
    elif call.modifiers <= {"each"} and not re.search("skip|todo", call.options):
        yield textwrap.dedent(" " * node.start_point[1] + source(node))


def _words(text: str) -> set[str]:
    return {source(node) for node in walk(parse(text)) if node.type == "identifier"}
