"""The wrong operator, operands the wrong way round, a condition turned over, and parentheses."""

import ast
from collections.abc import Iterator
from itertools import pairwise

from selfcorrect.core.edit import Edit
from selfcorrect.validator.toolchains.python.edits.precedence import NOT, SIGN, binding
from selfcorrect.validator.toolchains.python.edits.source import Node, Source
from selfcorrect.validator.toolchains.slips import other_operators

_WORDS = {
    "and": {"or": 0.9},
    "or": {"and": 0.9},
    "in": {"not in": 0.9, "==": 0.2},
    "not in": {"in": 0.9, "!=": 0.2},
    "is": {"is not": 0.9, "==": 0.6},
    "is not": {"is": 0.9, "!=": 0.6},
    "==": {"in": 0.15},
    "!=": {"not in": 0.15},
}


def edits(node: ast.expr | ast.stmt, source: Source) -> Iterator[Edit]:
    match node:
        case ast.BinOp(left, _, right):
            yield from _replaced(node, left, right, source)
            yield source.swap(left, right, 0.5)
            yield from _regrouped(node, left, right, source)
        case ast.Compare(left, operators, others):
            for pair in pairwise((left, *others)):
                yield from _replaced(node, *pair, source)
            if isinstance(operators[0], ast.In | ast.NotIn):
                yield source.swap(left, others[0], 0.4)
        case ast.BoolOp(operator, values):
            other, gaps = "or" if isinstance(operator, ast.And) else "and", list(pairwise(values))
            yield source.rewrite(node, {source.between(*gap): other for gap in gaps}, 0.9)
            yield from (
                source.edit(node, source.between(*gap), other, 0.6) for gap in gaps[: len(gaps) * (len(gaps) > 1)]
            )
            yield from _regrouped(node, values[-2], values[-1], source)
        case ast.UnaryOp(_, operand):
            yield source.replace(node, source[operand], 0.8, binding(operand))
        case ast.AugAssign(target, _, value):
            span = source.between(target, value)
            others_of = other_operators(source.text[span[0] : span[1] - 1]) | {"": 0.5}
            yield from (source.edit(node, span, f"{other}=", odds) for other, odds in others_of.items())
        case ast.Assign([ast.Name() | ast.Attribute() | ast.Subscript() as target], value):
            span = source.between(target, value)
            yield from (source.edit(node, span, other, odds) for other, odds in (("+=", 0.5), ("-=", 0.1), ("*=", 0.1)))
        case ast.IfExp(_, body, orelse):
            yield source.swap(body, orelse, 0.5)
    if isinstance(node, ast.expr):
        yield from _turned_over(node, source)


def _replaced(node: Node, left: ast.expr, right: ast.expr, source: Source) -> Iterator[Edit]:
    span = source.between(left, right)
    operator = " ".join(source.text[slice(*span)].split())
    others = other_operators(operator) | _WORDS.get(operator, {})
    yield from (source.edit(node, span, other, odds) for other, odds in others.items())


def _regrouped(node: ast.BinOp | ast.BoolOp, left: ast.expr, right: ast.expr, source: Source) -> Iterator[Edit]:
    """`a + b * c` for `(a + b) * c`, and the other way round."""
    for operand, other in ((left, right), (right, left)):
        if not isinstance(operand, ast.BinOp | ast.BoolOp) or type(operand) is not type(node):
            continue
        if source.is_in_parentheses(operand):
            yield source.edit(node, source.outer_span(operand), source[operand], 0.3)
            continue
        inner = [operand.left, operand.right] if isinstance(operand, ast.BinOp) else operand.values
        first, last = (inner[-1], other) if operand is left else (other, inner[0])
        start, end = source.outer_span(first)[0], source.outer_span(last)[1]
        yield source.edit(node, (start, end), f"({source.text[start:end]})", 0.4)


def _turned_over(node: ast.expr, source: Source) -> Iterator[Edit]:
    """A comparison or a `not` is turned over by its operator."""
    if isinstance(node, ast.Compare | ast.UnaryOp | ast.Constant):
        return
    parent = source.parent(node)
    if is_condition(node, parent):
        yield source.replace(node, f"not {source.grouped(node, NOT)}", 0.8, NOT)
        if isinstance(node, ast.Name | ast.Attribute):
            yield source.replace(node, f"{source[node]} is not None", 0.3, NOT + 1)
    elif isinstance(parent, ast.Return | ast.Assign | ast.keyword | ast.Lambda) and node is _value_of(parent):
        yield source.replace(node, f"not {source.grouped(node, NOT)}", 0.2, NOT)
        yield source.replace(node, f"-{source.grouped(node, SIGN)}", 0.15, SIGN)


def _value_of(parent: ast.AST) -> object:
    return getattr(parent, "value", None) or getattr(parent, "body", None)


def is_condition(node: ast.expr, parent: ast.AST) -> bool:
    return isinstance(parent, ast.BoolOp) or node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ())
