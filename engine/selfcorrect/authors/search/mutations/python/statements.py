"""Mutations of Python statements: missing, extra, out of order or wrongly indented, and missing or extra conditions."""

import ast
import re
import textwrap
from collections.abc import Iterator
from itertools import combinations

from selfcorrect.authors.search.edit import Edit
from selfcorrect.authors.search.mutations.python.precedence import precedence
from selfcorrect.authors.search.mutations.python.source import SourceEditor
from selfcorrect.languages.source_helpers import FunctionNode

_SIMPLE_STATEMENT = (
    ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return | ast.Break | ast.Continue | ast.Delete
)
_KEYWORD_REPLACEMENTS = {"break": "continue", "continue": "break", "while": "if", "elif": "if"}

_GUARD_RETURN_VALUES = {"0": 0.06, "None": 0.05, "False": 0.04, "[]": 0.04, '""': 0.04, "True": 0.03}


def mutate_statements(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that change a statement's keyword, or move, add or remove a statement in a function."""
    if (
        not isinstance(node, ast.stmt)
        or isinstance(node, FunctionNode | ast.ClassDef)
        or not source.enclosing_function(node)
    ):
        return
    if source.indentation(node).strip():  # it shares its line
        return
    block = source.enclosing_block(node)
    following = block[block.index(node) + 1] if node is not block[-1] else None
    if following and source.indentation(following).strip():
        following = None
    yield from _mutate_keyword(node, following, source)
    if source[node].startswith("elif"):
        return
    yield from _move_statement(node, following, source)
    yield from _add_statement(node, following, source)
    if len(block) > 1 and (
        isinstance(node, _SIMPLE_STATEMENT | ast.For) or (isinstance(node, ast.If) and not _raises(node))
    ):
        yield source.edit(node, _line_span(node, node, source), "", 0.2, removes=True)
        if len(block) > 2 and isinstance(node, ast.Assign) and isinstance(following, ast.Assign):
            yield source.edit(node, _line_span(node, following, source), "", 0.05, removes=True)


def mutate_conditions(node: ast.expr | ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that add a clause or a guard, or remove a condition."""
    match node:
        case ast.BoolOp():
            yield from _add_clause(node, source)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            for loop in (generator for generator in node.generators if len(generator.ifs) == 1):
                span = source.span(loop.iter)[1], source.span(loop.ifs[0])[1]
                yield source.edit(node, span, "", 0.2, removes=True)
        case ast.If(orelse=[]) if source[node].startswith("if") and source.can_reindent(node):
            yield from _remove_condition(node, source)
    if isinstance(node, ast.stmt) and source.enclosing_function(node) and not source.indentation(node).strip():
        yield from _add_guard(node, source)


def _raises(node: ast.If) -> bool:
    """Return whether an `if` raises. Such a check of input is deliberate, so it is never removed."""
    return any(isinstance(statement, ast.Raise) for statement in node.body)


def _line_span(first: ast.stmt, last: ast.stmt, source: SourceEditor) -> tuple[int, int]:
    return source.line_start(first.lineno), source.line_start((last.end_lineno or 0) + 1)


def _line_text(node: ast.stmt, source: SourceEditor) -> str:
    return source.text[slice(*_line_span(node, node, source))].removesuffix("\n") + "\n"


def _mutate_keyword(node: ast.stmt, following: ast.stmt | None, source: SourceEditor) -> Iterator[Edit]:
    start, word = source.span(node)[0], re.split(r"\W", source[node], maxsplit=1)[0]
    if other := _KEYWORD_REPLACEMENTS.get(word):
        yield source.edit(node, (start, start + len(word)), other, 0.4)
    if isinstance(node, ast.If) and word == "if":
        if not node.orelse:
            yield source.edit(node, (start, start + 2), "while", 0.25)
        if isinstance(following, ast.If):
            position = source.span(following)[0]
            yield source.edit(node, (position, position), "el", 0.25)
    if isinstance(node, ast.Expr):
        yield source.edit(node, (start, start), "return ", 0.1 if following else 0.6)
        match node.value:  # strings do not change in place
            case ast.Call(ast.Attribute(ast.Name(name))) | ast.Call(ast.Name(), [ast.Name(name), *_]) if name != "self":
                yield source.edit(node, (start, start), f"{name} = ", 0.3)


def _move_statement(node: ast.stmt, following: ast.stmt | None, source: SourceEditor) -> Iterator[Edit]:
    parent = source.parent(node)
    if following and not isinstance(following, ast.Return):
        between = source.text[_line_span(node, node, source)[1] : source.line_start(following.lineno)]
        text = _line_text(following, source) + between + _line_text(node, source)
        yield source.edit(node, _line_span(node, following, source), text, 0.15)
    if isinstance(parent, ast.For | ast.While | ast.If) and not parent.orelse and node in parent.body[1:][-1:]:
        yield from _reindent_like(parent, node, 0.4, source)
    if isinstance(node, ast.For | ast.While | ast.If) and not node.orelse and following:
        yield from _reindent_like(node.body[0], following, 0.15, source)


def _reindent_like(reference: ast.stmt, node: ast.stmt, odds: float, source: SourceEditor) -> Iterator[Edit]:
    old, new = source.indentation(node), source.indentation(reference)
    text = re.sub(rf"(?m)^{re.escape(old)}", lambda _: new, _line_text(node, source))
    if source.can_reindent(node):
        yield source.edit(node, _line_span(node, node, source), text, odds)


def _add_statement(node: ast.stmt, following: ast.stmt | None, source: SourceEditor) -> Iterator[Edit]:
    def after(last: ast.stmt, text: str, odds: float) -> Edit:
        end = _line_span(last, last, source)[1]
        opening = "" if source.text[:end].endswith("\n") else "\n"
        return source.edit(node, (end, end), f"{opening}{source.indentation(last)}{text}\n", odds)

    parent = source.parent(node)
    if isinstance(node, ast.While):  # a loop that does not advance
        for name in dict.fromkeys(use.id for use in source.find_nodes(node.test, ast.Name)):
            yield from (after(node.body[-1], f"{name} {step} 1", 0.3) for step in ("+=", "-="))
    if following or isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
        return
    if isinstance(parent, FunctionNode):
        stored = (use.id for use in source.find_nodes(parent, ast.Name) if isinstance(use.ctx, ast.Store))
        yield from (after(node, f"return {name}", 0.4) for name in dict.fromkeys(stored))
    elif isinstance(parent, ast.If) and any(
        isinstance(ancestor, ast.For | ast.While) for ancestor in source.ancestors(node)
    ):
        yield from (after(node, word, 0.15) for word in ("break", "continue"))


def _remove_condition(node: ast.If, source: SourceEditor) -> Iterator[Edit]:
    first = node.body[0]
    if not source.indentation(first).strip():
        above = source.text[source.span(node.test)[1] : source.line_start(first.lineno)]
        comments = "".join(re.findall(r"(?m)^[ \t]+#.*\n", above.partition("\n")[2]))
        body = textwrap.dedent(comments + source.text[source.line_start(first.lineno) : source.span(node)[1]])
        text = textwrap.indent(body, source.indentation(node)).lstrip(" \t")
        yield source.edit(node, source.span(node), text, 0.15, removes=True)


def _add_clause(node: ast.BoolOp, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that append a copy of the last clause, with two of the variables swapped."""
    word, end = "and" if isinstance(node.op, ast.And) else "or", source.span(node)[1]
    uses = (use for use in source.find_nodes(node, ast.Name) if use is not getattr(source.parent(use), "func", None))
    if source.is_in_parentheses(node.values[-1]):
        last = f"({source[node.values[-1]]})"
    else:
        last = source.parenthesize(node.values[-1], precedence(node) + 1)
    for first, second in combinations(list(dict.fromkeys(use.id for use in uses))[:4], 2):
        clause = _rename(last, {first: second, second: first})
        yield source.edit(node, (end, end), f" {word} {clause}", 0.1)


def _rename(text: str, names: dict[str, str]) -> str:
    return re.sub(r"(?<![\w.])\w+", lambda word: names.get(word[0], word[0]), text)


def _add_guard(node: ast.stmt, source: SourceEditor) -> Iterator[Edit]:
    """Yield edits that add an early return before a statement that fails on an empty or zero value."""
    if not isinstance(node, ast.Return | ast.Assign):
        return
    function = source.enclosing_function(node)
    indent, start = source.indentation(node), source.span(node)[0]
    indent_unit = source.indentation(function.body[0]).removeprefix(source.indentation(function)) if function else ""
    operands = (_nonempty_operand(expression) for expression in source.find_nodes(node, ast.expr))
    for name in dict.fromkeys(operand.id for operand in operands if isinstance(operand, ast.Name)):
        for value, odds in _GUARD_RETURN_VALUES.items():
            yield source.edit(
                node, (start, start), f"if not {name}:\n{indent}{indent_unit}return {value}\n{indent}", odds
            )


def _nonempty_operand(node: ast.expr) -> ast.expr | None:
    """Return the operand that must not be empty or zero, such as a divisor or the argument of `max`."""
    match node:
        case ast.BinOp(_, ast.Div() | ast.FloorDiv() | ast.Mod(), ast.Call(ast.Name("len"), [part]) | part):
            return part
        case ast.Subscript(part, ast.Constant() | ast.UnaryOp()) | ast.Call(ast.Name("min" | "max"), [part]):
            return part
    return None
