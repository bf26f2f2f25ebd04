"""How strongly expressions bind, so that an edit has the parentheses that it needs and no others."""

import ast

CHOICE, NOT, COMPARISON, SUM, PRODUCT, SIGN, ATOM = 1, 4, 5, 10, 11, 12, 15

_OPERATORS = {
    ast.Or: 2, ast.And: 3, ast.Not: NOT, ast.BitOr: 6, ast.BitXor: 7, ast.BitAnd: 8, ast.LShift: 9, ast.RShift: 9,
    ast.Add: SUM, ast.Sub: SUM, ast.USub: SIGN, ast.UAdd: SIGN, ast.Invert: SIGN, ast.Pow: 13,
}  # fmt: skip


def binding(node: ast.AST) -> int:
    match node:
        case ast.BoolOp(op=operator) | ast.BinOp(op=operator) | ast.UnaryOp(op=operator):
            return _OPERATORS.get(type(operator), PRODUCT)
        case ast.Compare():
            return COMPARISON
        case ast.IfExp() | ast.Lambda():
            return CHOICE
        case ast.NamedExpr() | ast.Yield() | ast.YieldFrom():
            return -1
        case ast.Await():
            return ATOM - 1
    return ATOM


def needed_in(parent: ast.AST, child: ast.expr) -> int:
    """The least binding that may stand in the child's place without parentheses."""
    match parent:
        case ast.BinOp(left=left, op=operator):
            return binding(parent) + ((child is left) == isinstance(operator, ast.Pow))
        case ast.BoolOp() | ast.UnaryOp():
            return binding(parent)
        case ast.Compare() | ast.Starred():
            return COMPARISON + 1
        case ast.IfExp() | ast.comprehension():
            return CHOICE + 1
        case ast.Attribute(value=head) | ast.Subscript(value=head) | ast.Call(func=head) | ast.Await(value=head):
            return ATOM if child is head else 0
    return 0
