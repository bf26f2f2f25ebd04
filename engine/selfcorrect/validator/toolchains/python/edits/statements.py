"""Statements that are missing, too many, out of order or at the wrong depth."""

import ast
import re
from collections.abc import Iterator

from selfcorrect.core.edit import Edit
from selfcorrect.validator.toolchains.python.edits.source import Def, Source

_SIMPLE = ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr | ast.Return | ast.Break | ast.Continue | ast.Delete
_KEYWORDS = {"break": "continue", "continue": "break", "while": "if", "elif": "if"}


def edits(node: ast.expr | ast.stmt, source: Source) -> Iterator[Edit]:
    if not isinstance(node, ast.stmt) or isinstance(node, Def | ast.ClassDef) or not source.function_of(node):
        return
    if source.indent_of(node).strip():  # it shares its line
        return
    block = source.block_of(node)
    following = next(iter(block[block.index(node) + 1 :]), None)
    following = following if following and not source.indent_of(following).strip() else None
    yield from _keywords(node, following, source)
    if source[node].startswith("elif"):
        return
    yield from _moved(node, following, source)
    yield from _added(node, following, source)
    if len(block) > 1 and (isinstance(node, _SIMPLE | ast.For) or (isinstance(node, ast.If) and not _raises(node))):
        yield source.edit(node, _lines(node, node, source), "", 0.2, removes=True)
        if len(block) > 2 and isinstance(node, ast.Assign) and isinstance(following, ast.Assign):
            yield source.edit(node, _lines(node, following, source), "", 0.05, removes=True)


def _raises(node: ast.If) -> bool:
    """Nobody checks input by accident."""
    return any(isinstance(each, ast.Raise) for each in node.body)


def _lines(first: ast.stmt, last: ast.stmt, source: Source) -> tuple[int, int]:
    return source.line_start(first.lineno), source.line_start((last.end_lineno or 0) + 1)


def _text(node: ast.stmt, source: Source) -> str:
    return source.text[slice(*_lines(node, node, source))].removesuffix("\n") + "\n"


def _keywords(node: ast.stmt, following: ast.stmt | None, source: Source) -> Iterator[Edit]:
    start, word = source.span(node)[0], re.split(r"\W", source[node], maxsplit=1)[0]
    if other := _KEYWORDS.get(word):
        yield source.edit(node, (start, start + len(word)), other, 0.4)
    if isinstance(node, ast.If) and word == "if":
        if not node.orelse:
            yield source.edit(node, (start, start + 2), "while", 0.25)
        if isinstance(following, ast.If):
            at = source.span(following)[0]
            yield source.edit(node, (at, at), "el", 0.25)
    if isinstance(node, ast.Expr):
        yield source.edit(node, (start, start), "return ", 0.1 if following else 0.6)
        match node.value:  # strings do not change in place
            case ast.Call(ast.Attribute(ast.Name(name))) | ast.Call(ast.Name(), [ast.Name(name), *_]) if name != "self":
                yield source.edit(node, (start, start), f"{name} = ", 0.3)


def _moved(node: ast.stmt, following: ast.stmt | None, source: Source) -> Iterator[Edit]:
    parent = source.parent(node)
    if following and not isinstance(following, ast.Return):
        between = source.text[_lines(node, node, source)[1] : source.line_start(following.lineno)]
        text = _text(following, source) + between + _text(node, source)
        yield source.edit(node, _lines(node, following, source), text, 0.15)
    if isinstance(parent, ast.For | ast.While | ast.If) and not parent.orelse and node in parent.body[1:][-1:]:
        yield from _at_depth_of(parent, node, 0.4, source)
    if isinstance(node, ast.For | ast.While | ast.If) and not node.orelse and following:
        yield from _at_depth_of(node.body[0], following, 0.15, source)


def _at_depth_of(model: ast.stmt, node: ast.stmt, odds: float, source: Source) -> Iterator[Edit]:
    old, new = source.indent_of(node), source.indent_of(model)
    text = re.sub(rf"(?m)^{re.escape(old)}", lambda _: new, _text(node, source))
    if source.can_shift(node):
        yield source.edit(node, _lines(node, node, source), text, odds)


def _added(node: ast.stmt, following: ast.stmt | None, source: Source) -> Iterator[Edit]:
    def after(last: ast.stmt, text: str, odds: float) -> Edit:
        end = _lines(last, last, source)[1]
        opening = "" if source.text[:end].endswith("\n") else "\n"
        return source.edit(node, (end, end), f"{opening}{source.indent_of(last)}{text}\n", odds)

    parent = source.parent(node)
    if isinstance(node, ast.While):  # a loop that does not advance
        for name in dict.fromkeys(each.id for each in source.within(node.test, ast.Name)):
            yield from (after(node.body[-1], f"{name} {step} 1", 0.3) for step in ("+=", "-="))
    if following or isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue):
        return
    if isinstance(parent, Def):
        stored = (each.id for each in source.within(parent, ast.Name) if isinstance(each.ctx, ast.Store))
        yield from (after(node, f"return {name}", 0.4) for name in dict.fromkeys(stored))
    elif isinstance(parent, ast.If) and any(isinstance(each, ast.For | ast.While) for each in source.ancestors(node)):
        yield from (after(node, word, 0.15) for word in ("break", "continue"))
