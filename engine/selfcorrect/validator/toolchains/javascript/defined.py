"""The tests that a file is certain to declare, read from its source."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from selfcorrect.core.tree import Tree
from selfcorrect.validator.toolchains.base import DefinedTest
from selfcorrect.validator.toolchains.javascript.syntax import TestCall, parse, parts, source

if TYPE_CHECKING:
    from tree_sitter import Node

_PLAIN = frozenset({"only", "concurrent", "sequential", "failing", "fails"})
_FOCUSED = re.compile(r"\b(?:test|it|describe|suite)(?:\.\w+)*\.only\b|\bf(?:it|describe)\(|\bonly: *true")
_SKIPS = re.compile(r"\b(?:skip|todo)\b")


class Ids:
    """Hands out ids in the order of declaration, and numbers the repeats."""

    def __init__(self) -> None:
        self._seen = Counter[str]()

    def next(self, path: str, titles: Sequence[str]) -> str:
        plain = f"{path}::{' > '.join(title.strip() for title in titles)}"
        self._seen[plain] += 1
        return plain if self._seen[plain] == 1 else f"{plain} #{self._seen[plain]}"


def defined_tests(tree: Tree, path: str) -> list[DefinedTest]:
    """Not those in a loop, a table or a condition, whose titles only a run can tell."""
    text, ids = tree.text(path), Ids()
    has_focus = bool(_FOCUSED.search(text))
    tests = [(ids.next(path, [call.title or "" for call in calls]), calls) for calls in _tests(parts(parse(text)), ())]
    return [
        DefinedTest(test, bool(_SKIPS.search(source(calls[-1].function))) or has_focus)
        for test, calls in tests
        if calls[-1].function and all(call.modifiers <= _PLAIN and not _SKIPS.search(call.options) for call in calls)
    ]


def _tests(statements: list[Node], suites: tuple[TestCall, ...]) -> Iterator[tuple[TestCall, ...]]:
    for call in filter(None, map(TestCall.of, statements)):
        if call.title and call.is_suite and len(suites) < 50:
            yield from _tests(call.statements, (*suites, call))
        elif call.title and not call.is_suite:
            yield (*suites, call)
