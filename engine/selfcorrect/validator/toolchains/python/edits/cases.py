"""A case that was forgotten, and a condition that should not be there."""

import ast
import re
import textwrap
from collections.abc import Iterator
from itertools import combinations

from selfcorrect.core.edit import Edit
from selfcorrect.validator.toolchains.python.edits.precedence import binding
from selfcorrect.validator.toolchains.python.edits.source import Source

_NOTHING = {"0": 0.06, "None": 0.05, "False": 0.04, "[]": 0.04, '""': 0.04, "True": 0.03}


def edits(node: ast.expr | ast.stmt, source: Source) -> Iterator[Edit]:
    match node:
        case ast.BoolOp():
            yield from _one_clause_more(node, source)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            for loop in (each for each in node.generators if len(each.ifs) == 1):
                span = source.span(loop.iter)[1], source.span(loop.ifs[0])[1]
                yield source.edit(node, span, "", 0.2, removes=True)
        case ast.If(orelse=[]) if source[node].startswith("if") and source.can_shift(node):
            yield from _unconditional(node, source)
    if isinstance(node, ast.stmt) and source.function_of(node) and not source.indent_of(node).strip():
        yield from _guards(node, source)


def _unconditional(node: ast.If, source: Source) -> Iterator[Edit]:
    if not source.indent_of(first := node.body[0]).strip():
        above = source.text[source.span(node.test)[1] : source.line_start(first.lineno)]
        comments = "".join(re.findall(r"(?m)^[ \t]+#.*\n", above.partition("\n")[2]))
        body = textwrap.dedent(comments + source.text[source.line_start(first.lineno) : source.span(node)[1]])
        text = textwrap.indent(body, source.indent_of(node)).lstrip(" \t")
        yield source.edit(node, source.span(node), text, 0.15, removes=True)


def _one_clause_more(node: ast.BoolOp, source: Source) -> Iterator[Edit]:
    """Like the last one, but for another of the variables."""
    word, end = "and" if isinstance(node.op, ast.And) else "or", source.span(node)[1]
    uses = (each for each in source.within(node, ast.Name) if each is not getattr(source.parent(each), "func", None))
    last = source.grouped(node.values[-1], binding(node) + 1)
    last = f"({source[node.values[-1]]})" if source.is_in_parentheses(node.values[-1]) else last
    for first, second in combinations(list(dict.fromkeys(each.id for each in uses))[:4], 2):
        clause = _renamed(last, {first: second, second: first})
        yield source.edit(node, (end, end), f" {word} {clause}", 0.1)


def _renamed(text: str, names: dict[str, str]) -> str:
    return re.sub(r"(?<![\w.])\w+", lambda word: names.get(word[0], word[0]), text)


def _guards(node: ast.stmt, source: Source) -> Iterator[Edit]:
    """An early return, before a statement that cannot take what is empty or zero."""
    if not isinstance(node, ast.Return | ast.Assign):
        return
    function = source.function_of(node)
    indent, start = source.indent_of(node), source.span(node)[0]
    step = source.indent_of(function.body[0]).removeprefix(source.indent_of(function)) if function else ""
    parts = (_needs_something(each) for each in source.within(node, ast.expr))
    for name in dict.fromkeys(each.id for each in parts if isinstance(each, ast.Name)):
        for value, odds in _NOTHING.items():
            yield source.edit(node, (start, start), f"if not {name}:\n{indent}{step}return {value}\n{indent}", odds)


def _needs_something(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.BinOp(_, ast.Div() | ast.FloorDiv() | ast.Mod(), ast.Call(ast.Name("len"), [part]) | part):
            return part
        case ast.Subscript(part, ast.Constant() | ast.UnaryOp()) | ast.Call(ast.Name("min" | "max"), [part]):
            return part
    return None
