"""Mutations of Python expressions: a wrong operator, negation or grouping, and parts swapped, missing or extra."""

import ast
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

from selfcorrect.authors.search.edit import Edit
from selfcorrect.authors.search.mutations.python.precedence import ATOM, NOT, SIGN, precedence
from selfcorrect.authors.search.mutations.python.source import EditableNode, SourceEditor
from selfcorrect.authors.search.mutations.replacements import operator_replacements

_KEYWORD_OPERATORS = {
    "and": {"or": 0.9},
    "or": {"and": 0.9},
    "in": {"not in": 0.9, "==": 0.2},
    "not in": {"in": 0.9, "!=": 0.2},
    "is": {"is not": 0.9, "==": 0.6},
    "is not": {"is": 0.9, "!=": 0.6},
    "==": {"in": 0.15},
    "!=": {"not in": 0.15},
}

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
_MAX_ITEMS = 6


def mutate_operators(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that replace an operator, swap or regroup its operands, or negate an expression."""
    match node:
        case ast.BinOp(left, _, right):
            yield from _replace_operator(node, left, right, source)
            yield source.swap(left, right, 0.5)
            yield from _regroup(node, left, right, source)
        case ast.Compare(left, operators, others):
            for pair in pairwise((left, *others)):
                yield from _replace_operator(node, *pair, source)
            if isinstance(operators[0], ast.In | ast.NotIn):
                yield source.swap(left, others[0], 0.4)
        case ast.BoolOp(operator, values):
            other = "or" if isinstance(operator, ast.And) else "and"
            gaps = list(pairwise(values))
            yield source.replace_spans(node, {source.operator_span(*gap): other for gap in gaps}, 0.9)
            if len(gaps) > 1:
                yield from (source.edit(node, source.operator_span(*gap), other, 0.6) for gap in gaps)
            yield from _regroup(node, values[-2], values[-1], source)
        case ast.UnaryOp(_, operand):
            yield source.replace(node, source[operand], 0.8, precedence(operand))
        case ast.AugAssign(target, _, value):
            span = source.operator_span(target, value)
            replacements = operator_replacements(source.text[span[0] : span[1] - 1]) | {"": 0.5}
            yield from (source.edit(node, span, f"{other}=", odds) for other, odds in replacements.items())
        case ast.Assign([ast.Name() | ast.Attribute() | ast.Subscript() as target], value):
            span = source.operator_span(target, value)
            yield from (source.edit(node, span, other, odds) for other, odds in (("+=", 0.5), ("-=", 0.1), ("*=", 0.1)))
        case ast.IfExp(_, body, orelse):
            yield source.swap(body, orelse, 0.5)
    if isinstance(node, ast.expr):
        yield from _negate(node, source)


def mutate_subexpressions(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that reorder, remove or add the parts of an expression, such as arguments and operands."""
    match node:
        case ast.Call(function, arguments, keywords):
            yield from _swap_items([*arguments, *(keyword.value for keyword in keywords)], source)
            yield from _remove_item(node, [*arguments, *keywords], source)
            yield from _add_argument(node, source)
            inner = [*arguments[:2], *([function.value] if isinstance(function, ast.Attribute) else [])]
            yield from _reduce_to_part(node, inner, source)
        case ast.Tuple(items) | ast.List(items) | ast.Set(items):
            yield from _swap_items(items, source)
            yield from _remove_item(node, items, source)
        case ast.BinOp(left, _, right):
            yield from _reduce_to_part(node, [left, right], source)
            yield from _remove_middle_operand(node, source)
        case ast.BoolOp():
            yield from _remove_clause(node, source)
        case ast.IfExp(_, body, orelse):
            yield from _reduce_to_part(node, [body, orelse], source)
        case ast.Subscript(value, index, ast.Load()):
            yield from _reduce_to_part(node, [value], source)
            yield from _mutate_slice(index, source) if isinstance(index, ast.Slice) else ()
    if isinstance(node, ast.expr) and _may_lack_conversion(node, source):
        yield from _add_conversion(node, source)


def _replace_operator(node: EditableNode, left: ast.expr, right: ast.expr, source: SourceEditor) -> Iterator[Edit]:
    span = source.operator_span(left, right)
    operator = " ".join(source.text[slice(*span)].split())
    others = operator_replacements(operator) | _KEYWORD_OPERATORS.get(operator, {})
    yield from (source.edit(node, span, other, odds) for other, odds in others.items())


def _regroup(node: ast.BinOp | ast.BoolOp, left: ast.expr, right: ast.expr, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that move parentheses: `a + b * c` for `(a + b) * c`, and the other way round."""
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


def _negate(node: ast.expr, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that negate a condition or a value. A comparison or a `not` is negated by its operator instead."""
    if isinstance(node, ast.Compare | ast.UnaryOp | ast.Constant):
        return
    parent = source.parent(node)
    if _is_condition(node, parent):
        yield source.replace(node, f"not {source.parenthesize(node, NOT)}", 0.8, NOT)
        if isinstance(node, ast.Name | ast.Attribute):
            yield source.replace(node, f"{source[node]} is not None", 0.3, NOT + 1)
    elif isinstance(parent, ast.Return | ast.Assign | ast.keyword | ast.Lambda) and node is _value_of(parent):
        yield source.replace(node, f"not {source.parenthesize(node, NOT)}", 0.2, NOT)
        yield source.replace(node, f"-{source.parenthesize(node, SIGN)}", 0.15, SIGN)


def _value_of(parent: ast.AST) -> object:
    return getattr(parent, "value", None) or getattr(parent, "body", None)


def _is_condition(node: ast.expr, parent: ast.AST) -> bool:
    return isinstance(parent, ast.BoolOp) or node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ())


def _swap_items(items: Sequence[ast.expr], source: SourceEditor) -> Iterator[Edit]:
    if len(items) <= _MAX_ITEMS:
        yield from (source.swap(*pair, 1.2 / len(items)) for pair in combinations(items, 2))


def _remove_item(node: ast.expr, items: Sequence[ast.expr | ast.keyword], source: SourceEditor) -> Iterator[Edit]:
    if not 1 < len(items) <= 4 * _MAX_ITEMS and not any(isinstance(item, ast.keyword) for item in items):
        return
    spans = list(map(source.outer_span, items))
    for index, (start, end) in enumerate(spans):
        # The separator goes too: the one before the item, or for the first item the one after it.
        if index:
            span = spans[index - 1][1], end
        elif len(spans) > 1:
            span = start, spans[1][0]
        else:
            span = start, end
        yield source.edit(node, span, "", 0.3, removes=True)


def _remove_clause(node: ast.BoolOp, source: SourceEditor) -> Iterator[Edit]:
    if len(node.values) == 2:
        return _reduce_to_part(node, node.values, source)
    return _remove_item(node, node.values, source)


def _add_argument(call: ast.Call, source: SourceEditor) -> Iterator[Edit]:
    name = getattr(call.func, "id", getattr(call.func, "attr", ""))
    argument_spans = [*map(source.span, call.args), *map(source.span, call.keywords)]
    closing = source.span(call)[1] - 1
    end = min(closing, max((end for _, end in argument_spans), default=closing))
    for argument in _FORGOTTEN_ARGUMENTS.get(name, ()):
        yield source.edit(call, (end, end), f", {argument}" if argument_spans else argument, 0.25)
    if name == "range" and len(argument_spans) == 1:
        yield source.edit(call, (argument_spans[0][0], argument_spans[0][0]), "1, ", 0.4)


def _reduce_to_part(node: ast.expr, parts: Sequence[ast.expr], source: SourceEditor) -> Iterator[Edit]:
    for part in parts:
        if not isinstance(part, ast.Constant | ast.Starred):
            # A stray `+ 1` is a wrong value rather than work that would be lost.
            is_offset = isinstance(node, ast.BinOp) and any(source[operand] == "1" for operand in parts)
            yield source.replace(node, source[part], 0.7 if is_offset else 0.3, precedence(part), removes=not is_offset)


def _remove_middle_operand(node: ast.BinOp, source: SourceEditor) -> Iterator[Edit]:
    """Yield the edit that turns `a ** b * c` into `a ** c`, which is not a subexpression of it."""
    left = node.left
    if isinstance(left, ast.BinOp) and not source.is_in_parentheses(left):
        span = source.operator_span(left.left, left.right)[1], source.operator_span(left, node.right)[1]
        yield source.edit(node, span, "", 0.15, removes=True)


def _mutate_slice(index: ast.Slice, source: SourceEditor) -> Iterator[Edit]:
    for bound in filter(None, (index.lower, index.upper, index.step)):
        yield source.edit(index, source.span(bound), "", 0.25, removes=True)
    if not index.step:
        lower, upper = (source[part] if part else "" for part in (index.lower, index.upper))
        for text in (f"{upper}:{lower}", f"{lower or 1}:{upper}", f"{lower}:{upper or -1}"):
            yield source.edit(index, source.span(index), text, 0.3)


def _may_lack_conversion(node: ast.expr, source: SourceEditor) -> bool:
    """Return whether `node` is a value that may have been meant to pass through a call, such as `abs` or `.lower()`."""
    parent, statement = source.parent(node), source.enclosing_statement(node)
    if isinstance(statement, ast.Expr) and parent is getattr(statement.value, "func", None):
        return False  # `list(items).append(1)` would in effect remove the statement
    is_value = isinstance(
        node,
        ast.Name | ast.Attribute | ast.Call | ast.BinOp | ast.Subscript | ast.ListComp | ast.SetComp | ast.List,
    )
    is_used = not isinstance(parent, ast.Expr) and node is not getattr(parent, "func", None)
    is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
    return is_value and is_used and is_read and not _is_condition(node, parent) and getattr(node, "id", "") != "self"


def _add_conversion(node: ast.expr, source: SourceEditor) -> Iterator[Edit]:
    # A conversion is more often forgotten around a whole value than around a part of one.
    weight = 1 if isinstance(source.parent(node), ast.stmt | ast.Call | ast.Compare | ast.comprehension) else 0.5
    for name, odds in _FORGOTTEN_CALLS.items():
        yield source.replace(node, f"{name}({source[node]})", odds * weight)
    for ending, odds in _FORGOTTEN_ENDINGS.items():
        yield source.replace(node, source.parenthesize(node, ATOM) + ending, odds * weight)
