"""Mutations of Python operands: a wrong constant, variable, attribute or function, and values that are off by one."""

import ast
import builtins
import difflib
from collections.abc import Iterator
from itertools import combinations

from selfcorrect.authors.search.edit import Edit
from selfcorrect.authors.search.mutations.python.precedence import ATOM, SIGN, SUM
from selfcorrect.authors.search.mutations.python.source import SourceEditor
from selfcorrect.authors.search.mutations.replacements import (
    number_replacements,
    quote_string,
    related_names,
    string_replacements,
)
from selfcorrect.languages.source_helpers import FunctionNode

_EMPTY_VALUES = ("None", "0", "False", '""', "[]", "()")

_RELATED_NAMES = (
    "min max", "any all", "min max sum len", "int float round abs", "int str", "sorted reversed list set tuple",
    "ord chr", "bin hex oct", "map filter", "floor ceil", "floor ceil round trunc", "sin cos tan", "log log2 log10",
    "lower upper", "lower upper title capitalize swapcase", "strip lstrip rstrip", "startswith endswith",
    "islower isupper", "isdigit isalpha isalnum isspace islower isupper", "find rfind index count", "split rsplit",
    "partition rpartition", "ljust rjust center", "removeprefix removesuffix", "append extend", "append appendleft",
    "pop popleft", "add remove discard update", "sort reverse", "keys values items", "get pop setdefault",
    "union intersection difference symmetric_difference", "issubset issuperset", "match search fullmatch",
    "bisect_left bisect_right", "copy deepcopy", "zip zip_longest", "combinations permutations",
    "ValueError TypeError KeyError IndexError",
)  # fmt: skip
_MAX_NAMES = 16


def mutate_constants(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that replace a literal, or add or subtract 1."""
    parent = source.parent(node)
    if not isinstance(node, ast.expr) or isinstance(parent, ast.JoinedStr):
        return
    if (number := _number_value(node)) is not None:
        if _number_value(parent) is None:
            yield from _mutate_number(node, number, source)
    elif isinstance(node, ast.Constant) and isinstance(node.value, bool):
        yield from _mutate_boolean(node, source)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield from _mutate_string(node, node.value, source)
    elif odds := _off_by_one_odds(node, parent):
        yield from (source.replace(node, f"{source.parenthesize(node, SUM)} {step} 1", odds, SUM) for step in "+-")
    if isinstance(parent, ast.Return) and source[node].replace("'", '"') in _EMPTY_VALUES:
        yield from (source.replace(node, other, 0.2) for other in _EMPTY_VALUES if other != source[node])


def mutate_names(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that replace a variable, attribute or function by another."""
    match node:
        case ast.Name(name):
            yield from (source.replace(node, other, odds) for other, odds in related_names(name, _RELATED_NAMES))
            yield from _mutate_variable(node, source)
        case ast.Attribute():
            yield from _mutate_attribute(node, source)
        case ast.Constant(int()) | ast.Subscript(ctx=ast.Load()) | ast.Call(ast.Name("len")):
            yield from (source.replace(node, other, 0.1) for other in _local_names(node, source))
        case ast.Assign() | ast.AugAssign() | ast.Return() | ast.Expr():
            yield from _rename_in_statement(node, source)
        case ast.If(test) | ast.While(test):
            yield from _rename_in_statement(test, source)


def _number_value(node: ast.AST) -> float | None:
    """Return the value of a numeric literal, which may be negated, or None for any other node."""
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool) and abs(number) < 1e15:
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant() as operand) if (positive := _number_value(operand)) is not None:
            return -positive
    return None


def _mutate_number(node: ast.expr, number: float, source: SourceEditor) -> Iterator[Edit]:
    nearby = map(_number_value, source.find_nodes(source.enclosing_scope(node), ast.Constant))
    # Returning a number taken from a test would just copy the test's answer.
    hints = () if isinstance(source.parent(node), ast.Return) else source.hints.numbers
    for other, odds in number_replacements(number, dict.fromkeys(value for value in nearby if value), hints).items():
        if other != _identity_operand(source.parent(node), node):
            yield source.replace(node, repr(other), odds, SIGN if other < 0 else ATOM)


def _identity_operand(parent: ast.AST, node: ast.expr) -> int | None:
    """Return the value that would make the operation do nothing. `x + 0` and `x * 1` are better written as `x`."""
    match parent:
        case ast.BinOp(_, ast.Add() | ast.Sub(), right) if node is right:
            return 0
        case ast.BinOp(op=ast.Mult()):
            return 1
    return None


def _mutate_boolean(node: ast.Constant, source: SourceEditor) -> Iterator[Edit]:
    yield source.replace(node, str(not node.value), 0.8)
    constants = source.find_nodes(source.enclosing_scope(node), ast.Constant)
    kind = type(source.parent(node))
    booleans = [
        constant for constant in constants if isinstance(constant.value, bool) and type(source.parent(constant)) is kind
    ]
    if len(booleans) > 1:
        yield source.replace_spans(node, {source.span(constant): str(not constant.value) for constant in booleans}, 0.5)


def _mutate_string(node: ast.Constant, string: str, source: SourceEditor) -> Iterator[Edit]:
    text = source[node]
    quote, is_raw = text[-1], text[0] in "rR"
    if "\n" in text or text.lstrip("rR")[0] != quote:
        return
    constants = source.find_nodes(source.enclosing_scope(node), ast.Constant)
    nearby = dict.fromkeys(constant.value for constant in constants if isinstance(constant.value, str))
    is_message = any(isinstance(ancestor, ast.Raise | ast.Assert) for ancestor in source.ancestors(node))
    for other, odds in string_replacements(string, nearby, source.hints).items():
        literal = f"{text[0]}{quote}{other}{quote}" if is_raw else quote_string(other, quote)
        if literal.isprintable():
            yield source.replace(node, literal, odds * (0.2 if is_message else 1))


def _off_by_one_odds(node: ast.expr, parent: ast.AST) -> float:
    """Return how likely `node` is to be a number that is off by one, judged by where it stands."""
    is_sum = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub)
    if not isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.BinOp | ast.Subscript):
        return 0
    if (is_sum and _number_value(getattr(node, "right", node)) is not None) or isinstance(
        getattr(node, "ctx", 0), ast.Store
    ):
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


def _local_names(node: ast.expr, source: SourceEditor) -> list[str]:
    """Return the function's variables that are bound by the time `node` runs, the most recently used first."""
    if not (function := source.enclosing_function(node)):
        return []
    statement = source.enclosing_statement(node)
    last_line = statement.lineno if isinstance(statement, ast.If | ast.For | ast.While) else statement.end_lineno or 0
    lines = {
        argument.arg: argument.lineno
        for argument in ast.walk(function)
        if isinstance(argument, ast.arg) and argument.lineno <= last_line
    }
    names = [name for name in source.find_nodes(function, ast.Name) if name.lineno <= last_line]
    bound = {*lines, *(name.id for name in names if isinstance(name.ctx, ast.Store))}
    lines |= {name.id: name.lineno for name in names if name.id in bound}
    return sorted(lines, key=lambda name: -lines[name])[:_MAX_NAMES]


def _mutate_variable(node: ast.Name, source: SourceEditor) -> Iterator[Edit]:
    local_names, parent = _local_names(node, source), source.parent(node)
    assigned = [name.id for name in source.find_nodes(source.module, ast.Name) if isinstance(name.ctx, ast.Store)]
    defined = [definition.name for definition in source.find_nodes(source.module, FunctionNode | ast.ClassDef)]
    if node.id not in local_names:
        known = dict.fromkeys(name for name in (*local_names, *assigned, *defined, *dir(builtins)) if name != node.id)
        is_known = node.id in (*assigned, *defined, *dir(builtins))
        for other in difflib.get_close_matches(node.id, known, cutoff=0.7):
            yield source.replace(node, other, 0.2 if is_known else 0.8)
    if node is getattr(parent, "func", None):
        others = defined[:_MAX_NAMES] if node.id in defined else []
        yield from (source.replace(node, other, 0.2) for other in others if other != node.id)
        return
    is_read = isinstance(node.ctx, ast.Load)
    yield from (source.replace(node, other, 0.45 if is_read else 0.2) for other in local_names if other != node.id)
    if is_read:
        yield from (source.replace(node, other, 0.1) for other in _small_expressions(node, source))
        if not isinstance(parent, ast.Attribute) and node is not getattr(parent, "value", None):
            yield from (source.replace(node, other, 0.06) for other in "012")


def _small_expressions(node: ast.Name, source: SourceEditor) -> list[str]:
    """Return short expressions from elsewhere in the function, such as `len(items)` or `self.size`."""
    expressions = source.find_nodes(source.enclosing_scope(node), ast.Call | ast.Subscript | ast.Attribute)
    usable = (
        expression for expression in expressions if expression is not getattr(source.parent(expression), "func", None)
    )
    return list(dict.fromkeys(text for expression in usable if len(text := source[expression]) <= 24))[:8]


def _mutate_attribute(node: ast.Attribute, source: SourceEditor) -> Iterator[Edit]:
    def is_called(attribute: ast.Attribute) -> bool:
        return attribute is getattr(source.parent(attribute), "func", None)

    scope = next((ancestor for ancestor in source.ancestors(node) if isinstance(ancestor, ast.ClassDef)), source.module)
    owner = source[node.value]
    uses = sorted(source.find_nodes(scope, ast.Attribute), key=lambda use: abs(use.lineno - node.lineno))
    siblings = [use.attr for use in uses if is_called(use) == is_called(node) and source[use.value] == owner]
    siblings += [
        method.name for method in source.find_nodes(scope, FunctionNode) if owner == "self" and is_called(node)
    ]
    spellings = dict.fromkeys((*siblings, *dir(str), *dir(list), *dir(dict), *dir(set)))
    others = dict.fromkeys(list(dict.fromkeys(siblings))[:_MAX_NAMES], 0.3)
    others |= dict.fromkeys(difflib.get_close_matches(node.attr, spellings, cutoff=0.8), 0.4)
    others |= dict(sorted(related_names(node.attr, _RELATED_NAMES), key=lambda pair: pair[1]))
    end = source.span(node)[1]
    for other, odds in others.items():
        if other != node.attr:
            yield source.edit(node, (end - len(node.attr), end), other, odds)


def _rename_in_statement(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that swap two variables, or replace one by another, throughout a statement."""
    uses = source.find_nodes(node, ast.Name)
    local_names = _local_names(uses[0], source) if uses else []
    used = [name for name in dict.fromkeys(use.id for use in uses) if name in local_names]
    renamings = [({first: second, second: first}, 0.3) for first, second in combinations(used[:6], 2)]
    repeated = [name for name in used if sum(use.id == name for use in uses) > 1]
    renamings += (({name: other}, 0.2) for name in repeated for other in local_names if other != name)
    for renaming, odds in renamings:
        yield source.replace_spans(
            node, {source.span(use): renaming[use.id] for use in uses if use.id in renaming}, odds
        )
