"""Python's operator precedence, so that an edit has the parentheses that it needs and no others."""

import ast

CONDITIONAL, NOT, COMPARISON, SUM, PRODUCT, SIGN, ATOM = 1, 4, 5, 10, 11, 12, 15

_OPERATOR_PRECEDENCE = {
    ast.Or: 2, ast.And: 3, ast.Not: NOT, ast.BitOr: 6, ast.BitXor: 7, ast.BitAnd: 8, ast.LShift: 9, ast.RShift: 9,
    ast.Add: SUM, ast.Sub: SUM, ast.USub: SIGN, ast.UAdd: SIGN, ast.Invert: SIGN, ast.Pow: 13,
}  # fmt: skip


def precedence(node: ast.AST) -> int:
    """Return how strongly an expression binds. A higher number binds more strongly."""
    match node:
        case ast.BoolOp(op=operator) | ast.BinOp(op=operator) | ast.UnaryOp(op=operator):
            return _OPERATOR_PRECEDENCE.get(type(operator), PRODUCT)
        case ast.Compare():
            return COMPARISON
        case ast.IfExp() | ast.Lambda():
            return CONDITIONAL
        case ast.NamedExpr() | ast.Yield() | ast.YieldFrom():
            return -1
        case ast.Await():
            return ATOM - 1
    return ATOM


def required_precedence(parent: ast.AST, child: ast.expr) -> int:
    """Return the lowest precedence that may stand in the place of `child` without parentheses."""
    match parent:
        case ast.BinOp(left=left, op=operator):
            # `**` groups from the right, and the other operators from the left.
            is_on_grouping_side = (child is left) != isinstance(operator, ast.Pow)
            return precedence(parent) if is_on_grouping_side else precedence(parent) + 1

        case ast.BoolOp() | ast.UnaryOp():
            return precedence(parent)
        case ast.Compare() | ast.Starred():
            return COMPARISON + 1
        case ast.IfExp() | ast.comprehension():
            return CONDITIONAL + 1
        case ast.Attribute(value=head) | ast.Subscript(value=head) | ast.Call(func=head) | ast.Await(value=head):
            return ATOM if child is head else 0
    return 0
