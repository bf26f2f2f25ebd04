"""Helpers for reading the nodes of a tree-sitter syntax tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node


def walk(node: Node, descend: Callable[[Node], bool] = lambda node: True) -> Iterator[Node]:
    """Yield a node and its descendants in source order, without those below a node that `descend` rejects."""
    stack = [node]
    while stack:
        current = stack.pop()
        yield current
        if descend(current):
            stack += reversed(current.children)


def named_children(node: Node | None) -> list[Node]:
    """Return a node's named children without comments, or an empty list for None."""
    return [child for child in node.named_children if not is_comment(child)] if node else []


def child_field(node: Node | None, *path: str) -> Node | None:
    """Follow a path of field names from a node. Return None if any of them is missing."""
    for name in path:
        node = node.child_by_field_name(name) if node else None
    return node


def node_text(node: Node | None) -> str:
    """Return a node's source text, or "" for None."""
    return (node.text or b"").decode(errors="replace") if node else ""


def is_comment(node: Node) -> bool:
    """Return whether a node is a comment of any kind."""
    return node.type.endswith("comment")
