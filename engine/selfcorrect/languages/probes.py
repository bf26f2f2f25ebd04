"""Finds the statements of a source file, and adds probes that log which of them run.

A probe is source code, so it works with any test runner, transpiler and build. It appends its number to `probes.log`
among the job's artifacts, once in each process. A probe that cannot write raises an error, to fail its test.
Python is not handled here: `execution/drivers/line_probes.py` adds its probes on import.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.languages.treesitter_nodes import child_field, is_comment, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_FUNCTION = re.compile("function|method_de|constructor_declaration")

Insertion = tuple[int, str]
"""A byte offset, and the text to insert there."""


@dataclass(frozen=True)
class ProbeSite:
    """A statement, or an expression that is the whole body of a function."""

    node: Node
    owner: str
    """The name of the function that holds it, or ""."""
    code: str
    """Its code, without layout, comments and the sites inside it."""
    lines: range
    """Counted from 1. Of a statement that holds others, only its first line."""


@dataclass(frozen=True, kw_only=True)
class ProbeSyntax:
    """Where one language's probes go, and how they are written."""

    parse: Callable[[str], Node]
    is_site: Callable[[Node], bool]
    """Tells whether a node is logic that a test can run."""
    is_exempt: Callable[[Node], bool]
    """Tells whether a node and all inside it needs no test, as `main` does, or cannot hold a probe."""
    probe: Callable[[Node, int, int], tuple[str, str]]
    """Takes a site, the probe's number and the file's. Returns the code to put before the site, and after it."""
    support: Callable[[Node, int], list[Insertion]] = lambda root, file_number: []
    """Returns the imports and definitions that the probes of a file need."""

    def find_sites(self, text: str) -> list[ProbeSite] | None:
        """Return the sites in source order, or None if the text does not parse."""
        root = self.parse(text)
        if root.has_error:
            return None
        nodes = walk(root, lambda node: not self.is_exempt(node))
        return [self._describe(node) for node in nodes if self.is_site(node) and not self.is_exempt(node)]

    def add_probes(self, text: str, sites: Mapping[int, ProbeSite]) -> str:
        """Return the text with a probe at each site. The keys are the probes' numbers, unique in the project."""
        file_number = min(sites)
        probes = [(site.node, *self.probe(site.node, number, file_number)) for number, site in sorted(sites.items())]
        # The sort is stable. At one offset, inner sites close first, then outer ones, and then the next one opens.
        insertions = [(node.end_byte, after) for node, _, after in reversed(probes)]
        insertions += [(node.start_byte, before) for node, before, _ in probes]
        insertions += self.support(self.parse(text), file_number)
        data, parts, position = text.encode(errors="replace"), [], 0
        for offset, code in sorted(insertions, key=lambda insertion: insertion[0]):
            parts += [data[position:offset].decode(), code]
            position = offset
        return "".join([*parts, data[position:].decode()])

    def _describe(self, node: Node) -> ProbeSite:
        def is_own(part: Node) -> bool:
            return part == node or not (self.is_site(part) or is_comment(part))

        parts = list(walk(node, lambda part: is_own(part) and "string" not in part.type))
        tokens = (part for part in parts if is_own(part) and (not part.child_count or "string" in part.type))
        first = node.start_point[0] + 1
        last = first if any(map(self.is_site, parts[1:])) else node.end_point[0] + 1
        names = (child_field(each, "name") for each in _ancestors(node) if _FUNCTION.search(each.type))
        owner = node_text(next(filter(None, names), None))
        return ProbeSite(node, owner, " ".join(map(node_text, tokens)), range(first, last + 1))


def is_main(node: Node) -> bool:
    """Return whether a node defines a function named `main`. Tests rarely run one."""
    return node.type.startswith(("function_", "method_decl")) and node_text(child_field(node, "name")) == "main"


def parent_type(node: Node) -> str:
    """Return the type of a node's parent, or "" for the root."""
    return node.parent.type if node.parent else ""


def _ancestors(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)
