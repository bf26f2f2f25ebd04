"""Recognising examples that assert something without showing a result, such as `>>> f(1) == 2`.

The host imports this module too.
"""

from __future__ import annotations

import ast


def parse_implicit_assertion(source: str) -> ast.expr | None:
    """Return the comparison that an example asserts, or None if the example is only set-up."""
    try:
        node = ast.parse(source, mode="eval").body
    except (SyntaxError, ValueError):
        return None
    node = _argument_of(node, "print") or node
    return node if _compares(node) else None


def _compares(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return any(map(_compares, node.values))
    if isinstance(node, ast.UnaryOp):
        return _compares(node.operand)
    if tested := _argument_of(node, "all", "any"):
        return _compares(getattr(tested, "elt", tested))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in ("all", "any"):
        return _compares(node.func.value)
    return isinstance(node, ast.Compare)


def _argument_of(node: ast.expr, *functions: str) -> ast.expr | None:
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) in functions and len(node.args) == 1:
        return node.args[0]
    return None
