"""Parts of an expression that are in the wrong order, missing, or too many."""

import ast
from collections.abc import Iterator, Sequence
from itertools import combinations

from selfcorrect.core.edit import Edit
from selfcorrect.validator.toolchains.python.edits.operators import is_condition
from selfcorrect.validator.toolchains.python.edits.precedence import ATOM, binding
from selfcorrect.validator.toolchains.python.edits.source import Source

_FORGOTTEN_CALLS = {
    "abs": 0.25, "sorted": 0.2, "len": 0.15, "int": 0.15, "str": 0.12, "list": 0.12, "set": 0.12, "float": 0.1,
    "sum": 0.1, "round": 0.08, "tuple": 0.08, "reversed": 0.08, "max": 0.05, "min": 0.05, "enumerate": 0.05,
}  # fmt: skip
_FORGOTTEN_ENDINGS = {
    ".lower()": 0.2, ".strip()": 0.15, ".upper()": 0.1, "[::-1]": 0.07, "[0]": 0.07, "[-1]": 0.05, "[1:]": 0.07,
    "[:-1]": 0.07, ".copy()": 0.07, ".items()": 0.05, ".values()": 0.05, ".split()": 0.05, "()": 0.05,
}  # fmt: skip
_FORGOTTEN_ARGUMENTS = {
    "sorted": ("reverse=True", "key=len", "key=abs"), "sort": ("reverse=True", "key=len"), "enumerate": ("1",),
    "min": ("key=len",), "max": ("key=len",), "round": ("1", "2"), "pop": ("0",), "split": ("1",), "get": ("0",),
    "replace": ("1",), "range": ("2", "-1"),
}  # fmt: skip
_MOST_ITEMS = 6


def edits(node: ast.expr | ast.stmt, source: Source) -> Iterator[Edit]:
    match node:
        case ast.Call(function, arguments, keywords):
            yield from _reordered([*arguments, *(each.value for each in keywords)], source)
            yield from _one_less(node, [*arguments, *keywords], source)
            yield from _one_more(node, source)
            inner = [*arguments[:2], *([function.value] if isinstance(function, ast.Attribute) else [])]
            yield from _reduced_to(node, inner, source)
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            yield from _reordered(items, source)
            yield from _one_less(node, items, source)
        case ast.BinOp(left, _, right):
            yield from _reduced_to(node, [left, right], source)
            yield from _without_middle(node, source)
        case ast.BoolOp(_, values):
            yield from _reduced_to(node, values, source) if len(values) == 2 else _one_less(node, values, source)
        case ast.IfExp(_, body, orelse):
            yield from _reduced_to(node, [body, orelse], source)
        case ast.Subscript(value, index, ast.Load()):
            yield from _reduced_to(node, [value], source)
            yield from _bounds(index, source) if isinstance(index, ast.Slice) else ()
    if isinstance(node, ast.expr) and _may_lack_a_step(node, source):
        yield from _one_step_more(node, source)


def _reordered(items: Sequence[ast.expr], source: Source) -> Iterator[Edit]:
    if len(items) <= _MOST_ITEMS:
        yield from (source.swap(*pair, 1.2 / len(items)) for pair in combinations(items, 2))


def _one_less(node: ast.expr, items: Sequence[ast.expr | ast.keyword], source: Source) -> Iterator[Edit]:
    if not 1 < len(items) <= 4 * _MOST_ITEMS and not any(isinstance(item, ast.keyword) for item in items):
        return
    spans = list(map(source.outer_span, items))
    for index, (start, end) in enumerate(spans):
        span = (spans[index - 1][1], end) if index else (start, spans[1][0] if spans[1:] else end)
        yield source.edit(node, span, "", 0.3, removes=True)


def _one_more(call: ast.Call, source: Source) -> Iterator[Edit]:
    name = getattr(call.func, "id", getattr(call.func, "attr", ""))
    given = [*map(source.span, call.args), *map(source.span, call.keywords)]
    closing = source.span(call)[1] - 1
    end = min(closing, max((end for _, end in given), default=closing))
    for argument in _FORGOTTEN_ARGUMENTS.get(name, ()):
        yield source.edit(call, (end, end), f", {argument}" if given else argument, 0.25)
    if name == "range" and len(given) == 1:
        yield source.edit(call, (given[0][0], given[0][0]), "1, ", 0.4)


def _reduced_to(node: ast.expr, parts: Sequence[ast.expr], source: Source) -> Iterator[Edit]:
    for part in parts:
        if not isinstance(part, ast.Constant | ast.Starred):
            # A stray `+ 1` is a wrong value rather than work that would be lost.
            is_offset = isinstance(node, ast.BinOp) and any(source[each] == "1" for each in parts)
            yield source.replace(node, source[part], 0.7 if is_offset else 0.3, binding(part), removes=not is_offset)


def _without_middle(node: ast.BinOp, source: Source) -> Iterator[Edit]:
    """`a ** c` for `a ** b * c`, which is not a part of it."""
    if isinstance(left := node.left, ast.BinOp) and not source.is_in_parentheses(left):
        span = source.between(left.left, left.right)[1], source.between(left, node.right)[1]
        yield source.edit(node, span, "", 0.15, removes=True)


def _bounds(index: ast.Slice, source: Source) -> Iterator[Edit]:
    for bound in filter(None, (index.lower, index.upper, index.step)):
        yield source.edit(index, source.span(bound), "", 0.25, removes=True)
    if not index.step:
        lower, upper = (source[each] if each else "" for each in (index.lower, index.upper))
        for text in (f"{upper}:{lower}", f"{lower or 1}:{upper}", f"{lower}:{upper or -1}"):
            yield source.edit(index, source.span(index), text, 0.3)


def _may_lack_a_step(node: ast.expr, source: Source) -> bool:
    parent, statement = source.parent(node), source.statement_of(node)
    if isinstance(statement, ast.Expr) and parent is getattr(statement.value, "func", None):
        return False  # `list(items).append(1)` would be a removal in disguise
    is_value = isinstance(
        node,
        ast.Name | ast.Attribute | ast.Call | ast.BinOp | ast.Subscript | ast.ListComp | ast.SetComp | ast.List,
    )
    is_used = not isinstance(parent, ast.Expr) and node is not getattr(parent, "func", None)
    is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    return is_value and is_used and is_read and not is_condition(node, parent) and getattr(node, "id", "") != "self"


def _one_step_more(node: ast.expr, source: Source) -> Iterator[Edit]:
    # A step is more often forgotten around a whole value than around a part of one.
    weight = 1 if isinstance(source.parent(node), ast.stmt | ast.Call | ast.Compare | ast.comprehension) else 0.5
    for name, odds in _FORGOTTEN_CALLS.items():
        yield source.replace(node, f"{name}({source[node]})", odds * weight)
    for ending, odds in _FORGOTTEN_ENDINGS.items():
        yield source.replace(node, source.grouped(node, ATOM) + ending, odds * weight)
