"""The wrong variable, attribute or function.

The wrong constant, and values that are off by one.
"""

import ast
import builtins
import difflib
from collections.abc import Iterator
from itertools import combinations

from selfcorrect.authors.search.edit import Edit
from selfcorrect.authors.search.mutations.python.source import ATOM, SIGN, SUM, FunctionNode, SourceEditor
from selfcorrect.authors.search.mutations.replacements import (
    number_replacements,
    quote_string,
    related_names,
    string_replacements,
)

_EMPTY = ("None", "0", "False", '""', "[]", "()")


def mutate_constants(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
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
        yield from (source.replace(node, f"{source.parenthesize(node, SUM)} {step} 1", odds, SUM) for step in "+-")
    if isinstance(parent, ast.Return) and source[node].replace("'", '"') in _EMPTY:
        yield from (source.replace(node, other, 0.2) for other in _EMPTY if other != source[node])


def _number(node: ast.AST) -> float | None:
    match node:
        case ast.Constant(int() | float() as number) if not isinstance(number, bool) and abs(number) < 1e15:
            return number
        case ast.UnaryOp(ast.USub(), ast.Constant() as operand) if (positive := _number(operand)) is not None:
            return -positive
    return None


def _numbers(node: ast.expr, number: float, source: SourceEditor) -> Iterator[Edit]:
    around = map(_number, source.find_nodes(source.enclosing_scope(node), ast.Constant))
    # To return a number from a test is to copy its answer.
    clues = () if isinstance(source.parent(node), ast.Return) else source.clues.numbers
    for other, odds in number_replacements(number, dict.fromkeys(each for each in around if each), clues).items():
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


def _truths(node: ast.Constant, source: SourceEditor) -> Iterator[Edit]:
    yield source.replace(node, str(not node.value), 0.8)
    constants = source.find_nodes(source.enclosing_scope(node), ast.Constant)
    kind = type(source.parent(node))
    alike = [each for each in constants if isinstance(each.value, bool) and type(source.parent(each)) is kind]
    if len(alike) > 1:
        yield source.replace_spans(node, {source.span(each): str(not each.value) for each in alike}, 0.5)


def _strings(node: ast.Constant, string: str, source: SourceEditor) -> Iterator[Edit]:
    text = source[node]
    quote, is_raw = text[-1], text[0] in "rR"
    if "\n" in text or text.lstrip("rR")[0] != quote:
        return
    constants = source.find_nodes(source.enclosing_scope(node), ast.Constant)
    nearby = dict.fromkeys(each.value for each in constants if isinstance(each.value, str))
    is_message = any(isinstance(each, ast.Raise | ast.Assert) for each in source.ancestors(node))
    for other, odds in string_replacements(string, nearby, source.clues).items():
        written = f"{text[0]}{quote}{other}{quote}" if is_raw else quote_string(other, quote)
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


def mutate_names(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    match node:
        case ast.Name(name):
            yield from (source.replace(node, other, odds) for other, odds in related_names(name, _RELATED_NAMES))
            yield from _variables(node, source)
        case ast.Attribute():
            yield from _attributes(node, source)
        case ast.Constant(int()) | ast.Subscript(ctx=ast.Load()) | ast.Call(ast.Name("len")):
            yield from (source.replace(node, other, 0.1) for other in _locals(node, source))
        case ast.Assign() | ast.AugAssign() | ast.Return() | ast.Expr():
            yield from _exchanged(node, source)
        case ast.If(test) | ast.While(test):
            yield from _exchanged(test, source)


def _locals(node: ast.expr, source: SourceEditor) -> list[str]:
    """Those that are bound by then, the nearest first."""
    if not (function := source.enclosing_function(node)):
        return []
    statement = source.enclosing_statement(node)
    last = statement.lineno if isinstance(statement, ast.If | ast.For | ast.While) else statement.end_lineno or 0
    lines = {each.arg: each.lineno for each in ast.walk(function) if isinstance(each, ast.arg) and each.lineno <= last}
    names = [each for each in source.find_nodes(function, ast.Name) if each.lineno <= last]
    bound = {*lines, *(each.id for each in names if isinstance(each.ctx, ast.Store))}
    lines |= {each.id: each.lineno for each in names if each.id in bound}
    return sorted(lines, key=lambda name: -lines[name])[:_MAX_NAMES]


def _variables(node: ast.Name, source: SourceEditor) -> Iterator[Edit]:
    local, parent = _locals(node, source), source.parent(node)
    shared = [each.id for each in source.find_nodes(source.module, ast.Name) if isinstance(each.ctx, ast.Store)]
    defined = [each.name for each in source.find_nodes(source.module, FunctionNode | ast.ClassDef)]
    if node.id not in local:
        known = dict.fromkeys(each for each in (*local, *shared, *defined, *dir(builtins)) if each != node.id)
        is_known = node.id in (*shared, *defined, *dir(builtins))
        for other in difflib.get_close_matches(node.id, known, cutoff=0.7):
            yield source.replace(node, other, 0.2 if is_known else 0.8)
    if node is getattr(parent, "func", None):
        others = defined[:_MAX_NAMES] if node.id in defined else []
        yield from (source.replace(node, other, 0.2) for other in others if other != node.id)
        return
    is_read = isinstance(node.ctx, ast.Load)
    yield from (source.replace(node, other, 0.45 if is_read else 0.2) for other in local if other != node.id)
    if is_read:
        yield from (source.replace(node, other, 0.1) for other in _small_expressions(node, source))
        if not isinstance(parent, ast.Attribute) and node is not getattr(parent, "value", None):
            yield from (source.replace(node, other, 0.06) for other in "012")


def _small_expressions(node: ast.Name, source: SourceEditor) -> list[str]:
    """Such as `len(items)` or `self.size`, from elsewhere in the function."""
    found = source.find_nodes(source.enclosing_scope(node), ast.Call | ast.Subscript | ast.Attribute)
    usable = (each for each in found if each is not getattr(source.parent(each), "func", None))
    return list(dict.fromkeys(text for each in usable if len(text := source[each]) <= 24))[:8]


def _attributes(node: ast.Attribute, source: SourceEditor) -> Iterator[Edit]:
    def is_called(each: ast.Attribute) -> bool:
        return each is getattr(source.parent(each), "func", None)

    home = next((each for each in source.ancestors(node) if isinstance(each, ast.ClassDef)), source.module)
    owner = source[node.value]
    uses = sorted(source.find_nodes(home, ast.Attribute), key=lambda each: abs(each.lineno - node.lineno))
    siblings = [each.attr for each in uses if is_called(each) == is_called(node) and source[each.value] == owner]
    siblings += [each.name for each in source.find_nodes(home, FunctionNode) if owner == "self" and is_called(node)]
    spellings = dict.fromkeys((*siblings, *dir(str), *dir(list), *dir(dict), *dir(set)))
    others = dict.fromkeys(list(dict.fromkeys(siblings))[:_MAX_NAMES], 0.3)
    others |= dict.fromkeys(difflib.get_close_matches(node.attr, spellings, cutoff=0.8), 0.4)
    others |= dict(sorted(related_names(node.attr, _RELATED_NAMES), key=lambda each: each[1]))
    end = source.span(node)[1]
    for other, odds in others.items():
        if other != node.attr:
            yield source.edit(node, (end - len(node.attr), end), other, odds)


def _exchanged(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    """Two variables that have each other's place, or one that stands for another, all through a statement."""
    uses = source.find_nodes(node, ast.Name)
    local = _locals(uses[0], source) if uses else []
    used = [name for name in dict.fromkeys(each.id for each in uses) if name in local]
    renamings = [({first: second, second: first}, 0.3) for first, second in combinations(used[:6], 2)]
    repeated = [name for name in used if sum(each.id == name for each in uses) > 1]
    renamings += (({name: other}, 0.2) for name in repeated for other in local if other != name)
    for renaming, odds in renamings:
        yield source.replace_spans(
            node, {source.span(each): renaming[each.id] for each in uses if each.id in renaming}, odds
        )
