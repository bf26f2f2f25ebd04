"""Making a model's tests fit to judge by.

Small models put the solution in the test file, import it from the wrong place, mix up the runners and check nothing.

Where a new test file goes, and how it is written, going by the project's own habits.

Chat models end their code with a demonstration, and copy the tests that they were shown into it.
"""

from __future__ import annotations

import json
import posixpath
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING

from selfcorrect.core.outline import Outline, Statement
from selfcorrect.core.tree import Tree
from selfcorrect.languages.javascript import modules
from selfcorrect.languages.javascript.exports import preserve_exports
from selfcorrect.languages.javascript.imports import (
    DEFAULT_IMPORT,
    ImportBinding,
    is_es_module,
    parse_import_statement,
    parse_imports,
    render_imports,
)
from selfcorrect.languages.javascript.modules import import_name
from selfcorrect.languages.javascript.outline import TEST_ROLE, classify_statement, parse_outline
from selfcorrect.languages.javascript.package_json import declared_packages, read_package_json
from selfcorrect.languages.javascript.syntax import TestCall, child_field, named_children, node_text, parse, walk
from selfcorrect.languages.javascript.test_discovery import find_test_files, is_source, is_typescript
from selfcorrect.languages.javascript.test_script import RunnerName, detect_test_runner

_FOR_TESTS = re.compile(r"node:test|vitest|@jest/globals|(?:node:)?assert(?:/strict)?")
_RUNS_TESTS = re.compile(r"(?:describe|test|it)(?:\.\w+)*\(")


def clean_model_code(code: str, path: str, before: str, *, imported: bool) -> str:
    """`imported` says that the checks import the file, so that it is a library rather than a script."""
    new, old = parse_outline(code), parse_outline(before)
    own = {name for each in (*old.statements, *new.statements) if each.kind == "function" for name in each.names}
    junk = [
        each
        for each in new.statements
        if (each.role == TEST_ROLE or _RUNS_TESTS.match(new.text(each))) and not own & {"test", "it", "describe"}
    ]
    if imported and not any(each.kind in ("demo", "other") for each in old.statements):
        junk += _demonstration(new, junk)
    rest = "".join(new.text(each) for each in new.statements if each not in junk and each.kind != "import")
    used = set(re.findall(r"[\w$]+", rest))
    for statement in (each for each in new.statements if each.kind == "import"):
        module = next((binding.module for binding in parse_imports(new.text(statement))), "")
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), module))
        is_itself = module.startswith(".") and target in (path, import_name(path))
        if is_itself or (junk and _FOR_TESTS.fullmatch(module) and not used & set(statement.names)):
            junk.append(statement)
    kept = _without(new, junk) if junk else code
    return preserve_exports(kept, before) if kept.strip() else kept


def _demonstration(shape: Outline, junk: list[Statement]) -> list[Statement]:
    """What follows the last definition, if it prints, and as far as nothing that stays needs it."""
    kept = [each for each in shape.statements if each not in junk]
    last = max((index for index, each in enumerate(kept) if each.is_definition), default=len(kept))
    tail = [each for each in kept[last + 1 :] if each.kind != "main" and not _exports(shape.text(each))]
    if not any(each.kind == "demo" for each in tail):
        return []
    needed = set(re.findall(r"[\w$]+", "".join(shape.text(each) for each in kept if each not in tail)))
    return [each for each in tail if not needed & set(each.names)]


def _exports(text: str) -> bool:
    return bool(re.search(r"\bexports?\b", text))


def _without(shape: Outline, junk: list[Statement]) -> str:
    """Each goes with the comments and blank lines above it."""
    ends = [0, *(each.end for each in shape.statements)]
    spans = zip(ends, shape.statements, strict=False)
    return "".join("".join(shape.lines[start : each.end]) for start, each in spans if each not in junk).lstrip("\n")


_ENDING = re.compile(r"[-._](?:test|spec)\.\w+$")


def uses_es_modules(tree: Tree, path: str) -> bool:
    """Whether a new test file is to use `import` rather than `require`."""
    if path.endswith(".cjs"):
        return False
    is_forced = path.endswith(".mjs") or is_typescript(path) or read_package_json(tree).get("type") == "module"
    return (
        is_forced
        or detect_test_runner(tree) == "vitest"
        or any(is_es_module(tree.text(each)) for each in find_test_files(tree)[:1])
    )


def new_test_path(tree: Tree, subjects: Sequence[str], default: str) -> str:
    """Beside a test that is there, and named like it, since the runner is known to find that one."""
    subject = next(filter(is_source, subjects), default)
    folder, name = posixpath.split(subject)
    stem, suffix = posixpath.splitext(name)
    ending = f".test{suffix}"
    for example in find_test_files(tree):
        if found := _ENDING.search(example):
            folder, ending = posixpath.dirname(example), found[0]
            break
    else:
        folder = next((each for each in ("test", "tests", "__tests__") if each in tree.folders), folder)
    paths = (posixpath.join(folder, f"{stem}{f'-{number}' if number > 1 else ''}{ending}") for number in count(1))
    return next(path for path in paths if path not in tree)


if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_TESTS = 12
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


def clean_model_tests(code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
    homes, runner = [each for each in subjects if is_source(each)], detect_test_runner(tree)
    if not homes or not runner:
        return None
    code = re.sub(r"\b(test|it|describe)\.only\b", r"\1", code)
    code = _MATCHER.sub(r"\1assert.deepStrictEqual(\2, \3);", code) if runner == "node" else code
    shape = parse_outline(code)
    nodes = [node for each in shape.statements if not each.broken for node in named_children(parse(shape.text(each)))]
    imports = _Imports(path, tree, homes, runner)
    bindings = [
        found for node in nodes for binding in parse_import_statement(node) for found in imports.corrected(binding)
    ]
    bound = {binding.local for binding in bindings}
    support = [node_text(node) for node in nodes if _is_support(node, bound)]
    tests = list(dict.fromkeys(test for node in nodes for test in _as_tests(node)))
    bindings += imports.for_calls("\n".join((*support, *tests)), bound)
    handles = {each.local for each in bindings if each.module.startswith(".") or "child_process" in each.module}
    for text in support:
        handles |= set(classify_statement(named_children(parse(text))[0]).names) if _words(text) & handles else set()
    tests = [test for test in tests if _CHECKS.search(test) and _words(test) & handles]
    tests = [test for test in tests if runner != "node" or "expect(" not in test][:_MAX_TESTS]
    body = "\n\n".join((*support, *tests))
    heading = render_imports([*imports.harness(_words(body)), *bindings], as_module=uses_es_modules(tree, path))
    return f"{heading}\n{body}\n" if tests else None


class _Imports:
    def __init__(self, path: str, tree: Tree, homes: list[str], runner: RunnerName) -> None:
        self._path, self._tree, self._homes, self._runner = path, tree, homes, runner

    def harness(self, words: set[str]) -> Iterator[ImportBinding]:
        module = {"node": "node:test", "vitest": "vitest", "jest": "@jest/globals"}[self._runner]
        if self._runner != "jest" or is_typescript(self._path):
            yield from (ImportBinding(module, name, name) for name in (*_HARNESS, "expect", "vi") if name in words)
        if "assert" in words:
            yield ImportBinding("node:assert/strict", DEFAULT_IMPORT, "assert")

    def corrected(self, binding: ImportBinding) -> Iterator[ImportBinding]:
        """An invented module stands for the file that is to be written."""
        if _FRAMEWORKS.fullmatch(binding.module):
            return
        is_real = _BUILT_IN.fullmatch(binding.module) or binding.module in declared_packages(self._tree)
        if is_real or modules.resolve_import(self._tree, self._path, binding.module) not in (None, *self._homes):
            yield binding
            return
        stem = posixpath.basename(modules.import_name(binding.module))
        alike = (home for home in self._homes if posixpath.basename(modules.import_name(home)) == stem)
        yield replace(binding, module=self._specifier(next(alike, self._homes[0])))

    def for_calls(self, text: str, bound: set[str]) -> list[ImportBinding]:
        """For what is called, but neither imported nor declared."""
        names = [node for node in walk(parse(text)) if node.type == "identifier" and node.parent]
        called = {
            node_text(each)
            for each in names
            if each in (child_field(each.parent, "function"), child_field(each.parent, "constructor"))
        }
        declared = {
            node_text(each)
            for each in names
            if each
            in (
                child_field(each.parent, "name"),
                child_field(each.parent, "pattern"),
                child_field(each.parent, "parameter"),
            )
        }
        unbound = sorted(name for name in called - declared - bound if not _AMBIENT.fullmatch(name))
        return [ImportBinding(self._specifier(self._home_of(name)), name, name) for name in unbound]

    def _home_of(self, name: str) -> str:
        defining = (home for home in self._homes if name in parse_outline(self._tree.text(home)).definitions())
        return next(defining, self._homes[0])

    def _specifier(self, home: str) -> str:
        # Node wants the real name of a TypeScript file, and the compiler wants it left out.
        name = posixpath.splitext(home)[0] if is_typescript(home) and self._runner != "node" else home
        relative = posixpath.relpath(f"/{name}", f"/{posixpath.dirname(self._path)}")
        return relative if relative.startswith("../") else f"./{relative}"


def _is_support(node: Node, imported: set[str]) -> bool:
    """Constants, hooks and helpers that use something imported. Any other definition is the solution itself."""
    what, text = classify_statement(node), node_text(node)
    if TestCall.from_statement(node) or imported & set(what.names) or re.match(r"(?:module\.)?exports?\b", text):
        return False
    is_helper = what.kind == "function" and bool(_words(text) & imported)
    return what.kind == "assignment" or is_helper or text.startswith(("beforeEach(", "afterEach("))


def _as_tests(node: Node) -> Iterator[str]:
    """Out of their suites where that changes nothing, so that a wrong test can be dropped alone."""
    call = TestCall.from_statement(node)
    if not call:
        if _CHECKS.match(node_text(node)):
            yield f"test({json.dumps(node_text(node).rstrip(';')[:60])}, () => {{\n  {node_text(node)}\n}});"
    elif call.is_suite and not call.modifiers and all(map(TestCall.from_statement, call.statements)):
        yield from (test for statement in call.statements for test in _as_tests(statement))
    elif call.modifiers <= {"each"} and not re.search("skip|todo", call.options):
        yield textwrap.dedent(" " * node.start_point[1] + node_text(node))


def _words(text: str) -> set[str]:
    return {node_text(node) for node in walk(parse(text)) if node.type == "identifier"}
