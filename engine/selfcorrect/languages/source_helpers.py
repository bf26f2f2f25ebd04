"""Small helpers for source code that more than one language uses."""

import ast
from collections.abc import Callable, Collection, Container

from selfcorrect.core.outline import Outline, Statement
from selfcorrect.core.tree import Tree

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


def find_changed_sources(
    base: Tree, tree: Tree, is_source: Callable[[str], bool], frozen_files: Callable[[Tree], Container[str]]
) -> list[str]:
    """Return the source files that `tree` adds or changes, without tests and other frozen files."""
    changed = [path for path in tree.changes_from(base) if is_source(path) and tree.is_text(path)]
    if not changed:
        return []
    frozen = frozen_files(tree)
    return [path for path in changed if path not in frozen]


def remove_statements(outline: Outline, unwanted: Collection[Statement]) -> str:
    """Return the outline's text without the `unwanted` statements and the comments and blank lines above them."""
    kept: list[str] = []
    start = 0
    for statement in outline.statements:
        if statement not in unwanted:
            kept += outline.lines[start : statement.end]
        start = statement.end
    return "".join(kept).lstrip("\n")


def indent_width(line: str) -> int:
    """Return the number of spaces and tabs at the start of a line."""
    return len(line) - len(line.lstrip(" \t"))
