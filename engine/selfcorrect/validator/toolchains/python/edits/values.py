"""The wrong constant, and values that are off by one."""

import ast
from collections.abc import Iterator

from selfcorrect.core.edit import Edit
from selfcorrect.validator.toolchains.python.edits.precedence import ATOM, SIGN, SUM
from selfcorrect.validator.toolchains.python.edits.source import Source
from selfcorrect.validator.toolchains.slips import other_numbers, other_strings, quoted

_EMPTY = ("None", "0", "False", '""', "[]", "()")


def edits(node: ast.expr | ast.stmt, source: Source) -> Iterator[Edit]:
    if not isinstance(node, ast.expr) or isinstance(parent := source.parent(node), ast.JoinedStr):
        return
    if (number := _number(node)) is not None:
        if _number(parent) is None:
            yield from _numbers(node, number, source)
    elif isinstance(node, ast.Constant) and isinstance(node.value, bool):
        yield from _truths(node, source)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield from _strings(node, node.value, source)
    elif odds := _odds_of_counting(node, parent):
        yield from (source.replace(node, f"{source.grouped(node, SUM)} {step} 1", odds, SUM) for step in "+-")
    if isinstance(parent, ast.Return) and source[node].replace("'", '"') in _EMPTY:
        yield from (source.replace(node, other, 0.2) for other in _EMPTY if other != source[node])


def _number(node: ast.AST) -> float | None:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool) and abs(number) < 1e15:
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant() as operand) if (positive := _number(operand)) is not None:
            return -positive
    return None


def _numbers(node: ast.expr, number: float, source: Source) -> Iterator[Edit]:
    around = map(_number, source.within(source.scope_of(node), ast.Constant))
    # To return a number from a test is to copy its answer.
    clues = () if isinstance(source.parent(node), ast.Return) else source.clues.numbers
    for other, odds in other_numbers(number, dict.fromkeys(each for each in around if each), clues).items():
        if other != _idle_operand(source.parent(node), node):
            yield source.replace(node, repr(other), odds, SIGN if other < 0 else ATOM)


def _idle_operand(parent: ast.AST, node: ast.expr) -> int | None:
    """`x + 0` and `x * 1` are better written as `x`."""
    match parent:
        case ast.BinOp(_, ast.Add() | ast.Sub(), right) if node is right:
            return 0
        case ast.BinOp(op=ast.Mult()):
            return 1
    return None


def _truths(node: ast.Constant, source: Source) -> Iterator[Edit]:
    yield source.replace(node, str(not node.value), 0.8)
    constants = source.within(source.scope_of(node), ast.Constant)
    kind = type(source.parent(node))
    alike = [each for each in constants if isinstance(each.value, bool) and type(source.parent(each)) is kind]
    if len(alike) > 1:
        yield source.rewrite(node, {source.span(each): str(not each.value) for each in alike}, 0.5)


def _strings(node: ast.Constant, string: str, source: Source) -> Iterator[Edit]:
    text = source[node]
    quote, is_raw = text[-1], text[0] in "rR"
    if "\n" in text or text.lstrip("rR")[0] != quote:
        return
    constants = source.within(source.scope_of(node), ast.Constant)
    nearby = dict.fromkeys(each.value for each in constants if isinstance(each.value, str))
    is_message = any(isinstance(each, ast.Raise | ast.Assert) for each in source.ancestors(node))
    for other, odds in other_strings(string, nearby, source.clues).items():
        written = f"{text[0]}{quote}{other}{quote}" if is_raw else quoted(other, quote)
        if written.isprintable():
            yield source.replace(node, written, odds * (0.2 if is_message else 1))


def _odds_of_counting(node: ast.expr, parent: ast.AST) -> float:
    """How likely it is, going by its place, to be a number that is off by one."""
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
    if not isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.BinOp | ast.Subscript):
        return 0
    if (is_sum and _number(getattr(node, "right", node)) is not None) or isinstance(getattr(node, "ctx", 0), ast.Store):
        return 0
    match parent:
        case ast.Call(ast.Name("range"), arguments) if node in arguments:
            return 0.7
        case ast.Slice():
            return 0.6
        case ast.Subscript(slice=index) if node is index:
            return 0.5
        case ast.Call(args=arguments) if node not in arguments:
            return 0
        case ast.Return() | ast.Assign() | ast.AugAssign() | ast.Compare() | ast.BinOp() | ast.Call() | ast.Tuple():
            return 0.3 if getattr(getattr(node, "func", None), "id", "") == "len" else 0.15
    return 0
