"""Tells source files from test files, and finds the tests that a file declares without running it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfcorrect.core.tree import Tree, cache_per_tree
from selfcorrect.execution.tap_results import TestIdGenerator
from selfcorrect.languages.base import DefinedTest
from selfcorrect.languages.javascript.syntax import FUNCTION_TYPES, TestCall, named_children, parse
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx")
TYPESCRIPT_SUFFIXES = (".ts", ".mts", ".cts", ".tsx")
SUFFIXES = (*JAVASCRIPT_SUFFIXES, *TYPESCRIPT_SUFFIXES)

_LIBRARY_NAMES = re.compile(r"node\.js|(?:Node|Next|Nuxt|Nest|Vue|React|Express|Three|Chart|D3)\.js")
_TEST_NAME = re.compile(r"(?:^|/)(?:test[-_][^/]*|[^/]*[-._](?:test|spec)|tests?)\.\w+$|(?:^|/)(?:tests?|__tests__)/")
_HELPER = re.compile(r"(?:^|/)_*(?:fixtures?|helpers?|support|mocks?|utils?)_*/(?!.*\.(?:test|spec)\.)|\.d\.ts$")
_TYPE_TEST = re.compile(r"[.-](?:test|spec)-d\.\w+$|\.tst\.\w+$|(?:^|/)test-d/")
_BENCHMARK = re.compile(
    r"\.bench(?:mark)?\.\w+$|(?:^|/)bench(?:marks?)?/(?!.*\.(?:test|spec)\.|(?:.*/)?(?:tests?|__tests__)/)"
)
_NOT_SEARCHED = re.compile(r"(?:^|/)(?:\.[^/]*|node_modules)/")
_TEST_WORD = re.compile(r"(?<![a-z])(?:test|spec|check|e2e)|Test|Spec")
_DECLARES_TESTS = re.compile(
    rb"""^(?:describe|suite|test|it|tape|(?:t|tap)\.test)(?:\.\w+)*\(\s*["'`].*(?:=>|function|,\r?$)""", re.M
)

_RUNNING_MODIFIERS = frozenset({"only", "concurrent", "sequential", "serial", "failing", "fails"})
_FOCUSED = re.compile(r"\b(?:test|it|describe|suite)(?:\.\w+)*\.only\b|\bf(?:it|describe)\(|\bonly: *true")
_SKIPS = re.compile(r"\b(?:skip|todo)\b")


def is_source(path: str) -> bool:
    """Return whether a path is JavaScript or TypeScript source, and not minified or a name such as "Node.js"."""
    return path.endswith(SUFFIXES) and not path.endswith(".min.js") and not _LIBRARY_NAMES.fullmatch(path)


def is_typescript(path: str) -> bool:
    """Return whether a path is a TypeScript file other than a declaration file."""
    return path.endswith(TYPESCRIPT_SUFFIXES) and not path.endswith(".d.ts")


@cache_per_tree
def find_test_files(tree: Tree) -> list[str]:
    """Return the test files, judged by name and then by content. A runner's settings are code, so are not read."""
    return [
        path
        for path in tree
        if path.endswith(SUFFIXES)
        and _TEST_WORD.search(path)
        and not _NOT_SEARCHED.search(path)
        and not (_TYPE_TEST.search(path) or _BENCHMARK.search(path))
        and ((_TEST_NAME.search(path) and not _HELPER.search(path)) or _DECLARES_TESTS.search(tree[path].data))
    ]


@cache_per_tree
def find_files_with_tests(tree: Tree) -> list[str]:
    """Return the test files and every other file that declares tests, since the test script may run it too."""
    others = (path for path in tree if is_source(path) and not _NOT_SEARCHED.search(path))
    declaring = (path for path in others if _TYPE_TEST.search(path) or _DECLARES_TESTS.search(tree[path].data))
    return sorted({*find_test_files(tree), *declaring})


def find_defined_tests(tree: Tree, path: str) -> list[DefinedTest]:
    """Return the tests that a file is certain to declare.

    Tests in a loop, a table or a condition are left out, because their titles are known only at run time.
    """
    text, ids = tree.text(path), TestIdGenerator()
    has_focus = bool(_FOCUSED.search(text))
    tests = []
    for calls in _walk_tests(named_children(parse(text)), ()):
        test_id = ids.next(path, [call.title or "" for call in calls])  # a skipped test takes a number too
        function = calls[-1].function
        if function and all(call.modifiers <= _RUNNING_MODIFIERS and not _SKIPS.search(call.options) for call in calls):
            tests.append(DefinedTest(test_id, may_skip=has_focus or bool(_SKIPS.search(node_text(function)))))
    return tests


def has_focused_test(text: str) -> bool:
    """Return whether a file declares a test or a suite with `.only`."""
    if ".only" not in text:
        return False
    return any(
        re.fullmatch(r"[\w.]+\.only(?:\.\w+)*", node_text(child_field(node, "function")))
        and any(argument.type in FUNCTION_TYPES for argument in named_children(child_field(node, "arguments")))
        for node in walk(parse(text))
    )


def _walk_tests(statements: list[Node], suites: tuple[TestCall, ...]) -> Iterator[tuple[TestCall, ...]]:
    """Yield each test as the calls of its enclosing suites, followed by its own call."""
    for call in filter(None, map(TestCall.from_statement, statements)):
        if call.title and call.is_suite and len(suites) < 50:
            yield from _walk_tests(call.statements, (*suites, call))
        elif call.title and not call.is_suite:
            yield (*suites, call)
