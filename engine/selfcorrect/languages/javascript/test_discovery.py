"""The tests that a file is certain to declare, read from its source.

Which files are source, and which of those are tests.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from selfcorrect.core.tree import Tree, cache_per_tree
from selfcorrect.languages.base import DefinedTest
from selfcorrect.languages.javascript.syntax import TestCall, named_children, node_text, parse

JAVASCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx")
TYPESCRIPT_SUFFIXES = (".ts", ".mts", ".cts", ".tsx")
SUFFIXES = (*JAVASCRIPT_SUFFIXES, *TYPESCRIPT_SUFFIXES)

_LIBRARY_NAMES = re.compile(r"node\.js|(?:Node|Next|Nuxt|Nest|Vue|React|Express|Three|Chart|D3)\.js")
_TEST_NAME = re.compile(r"(?:^|/)(?:test[-_][^/]*|[^/]*[-._](?:test|spec)|tests?)\.\w+$|(?:^|/)(?:tests?|__tests__)/")
_HELPER = re.compile(r"(?:^|/)_*(?:fixtures?|helpers?|support|mocks?|utils?)_*/(?!.*\.(?:test|spec)\.)|\.d\.ts$")
_NOT_SEARCHED = re.compile(r"(?:^|/)(?:\.[^/]*|node_modules)/")
_HINT = re.compile(r"(?<![a-z])(?:test|spec|check|e2e)|Test|Spec")
_DECLARES_TESTS = re.compile(rb"""^(?:describe|suite|test|it)(?:\.\w+)*\(\s*["'`].*(?:=>|function|,$)""", re.M)


def is_source(path: str) -> bool:
    """A prompt that speaks of Node.js does not name a file."""
    return path.endswith(SUFFIXES) and not path.endswith(".min.js") and not _LIBRARY_NAMES.fullmatch(path)


def is_typescript(path: str) -> bool:
    return path.endswith(TYPESCRIPT_SUFFIXES) and not path.endswith(".d.ts")


@cache_per_tree
def find_test_files(tree: Tree) -> list[str]:
    """A runner's own settings are code, and cannot be read here. So this goes by names, and then by content."""
    return [
        path
        for path in tree
        if path.endswith(SUFFIXES)
        and _HINT.search(path)
        and not _NOT_SEARCHED.search(path)
        and ((_TEST_NAME.search(path) and not _HELPER.search(path)) or _DECLARES_TESTS.search(tree[path].data))
    ]


@cache_per_tree
def find_files_with_tests(tree: Tree) -> list[str]:
    """The test files, and any other that declares tests whatever its name: the test script may well run it."""
    others = (path for path in tree if is_source(path) and not _NOT_SEARCHED.search(path))
    return sorted({*find_test_files(tree), *(path for path in others if _DECLARES_TESTS.search(tree[path].data))})


if TYPE_CHECKING:
    from tree_sitter import Node

_PLAIN = frozenset({"only", "concurrent", "sequential", "failing", "fails"})
_FOCUSED = re.compile(r"\b(?:test|it|describe|suite)(?:\.\w+)*\.only\b|\bf(?:it|describe)\(|\bonly: *true")
_SKIPS = re.compile(r"\b(?:skip|todo)\b")


class TestIdGenerator:
    """Hands out ids in the order of declaration, and numbers the repeats."""

    def __init__(self) -> None:
        self._seen = Counter[str]()

    def next(self, path: str, titles: Sequence[str]) -> str:
        plain = f"{path}::{' > '.join(title.strip() for title in titles)}"
        self._seen[plain] += 1
        return plain if self._seen[plain] == 1 else f"{plain} #{self._seen[plain]}"


def find_defined_tests(tree: Tree, path: str) -> list[DefinedTest]:
    """Not those in a loop, a table or a condition, whose titles only a run can tell."""
    text, ids = tree.text(path), TestIdGenerator()
    has_focus = bool(_FOCUSED.search(text))
    tests = [
        (ids.next(path, [call.title or "" for call in calls]), calls)
        for calls in _tests(named_children(parse(text)), ())
    ]
    return [
        DefinedTest(test, bool(_SKIPS.search(node_text(calls[-1].function))) or has_focus)
        for test, calls in tests
        if calls[-1].function and all(call.modifiers <= _PLAIN and not _SKIPS.search(call.options) for call in calls)
    ]


def _tests(statements: list[Node], suites: tuple[TestCall, ...]) -> Iterator[tuple[TestCall, ...]]:
    for call in filter(None, map(TestCall.from_statement, statements)):
        if call.title and call.is_suite and len(suites) < 50:
            yield from _tests(call.statements, (*suites, call))
        elif call.title and not call.is_suite:
            yield (*suites, call)
