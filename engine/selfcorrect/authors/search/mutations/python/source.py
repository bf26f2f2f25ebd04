"""A parsed file, and the means to turn a change of a node into a change of its text.

How strongly expressions bind, so that an edit has the parentheses that it needs and no others.
"""

import ast
import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

from selfcorrect.authors.search.edit import Edit, FailureHints, FunctionSpan
from selfcorrect.core.text import split_lines_keepends

CONDITIONAL, NOT, COMPARISON, SUM, PRODUCT, SIGN, ATOM = 1, 4, 5, 10, 11, 12, 15

_OPERATOR_PRECEDENCE = {
    ast.Or: 2, ast.And: 3, ast.Not: NOT, ast.BitOr: 6, ast.BitXor: 7, ast.BitAnd: 8, ast.LShift: 9, ast.RShift: 9,
    ast.Add: SUM, ast.Sub: SUM, ast.USub: SIGN, ast.UAdd: SIGN, ast.Invert: SIGN, ast.Pow: 13,
}  # fmt: skip


def precedence(node: ast.AST) -> int:
    match node:
        case ast.BoolOp(op=operator) | ast.BinOp(op=operator) | ast.UnaryOp(op=operator):
            return _OPERATOR_PRECEDENCE.get(type(operator), PRODUCT)
        case ast.Compare():
            return COMPARISON
        case ast.IfExp() | ast.Lambda():
            return CONDITIONAL
        case ast.NamedExpr() | ast.Yield() | ast.YieldFrom():
            return -1
        case ast.Await():
            return ATOM - 1
    return ATOM


def required_precedence(parent: ast.AST, child: ast.expr) -> int:
    """The least binding that may stand in the child's place without parentheses."""
    match parent:
        case ast.BinOp(left=left, op=operator):
            return precedence(parent) + ((child is left) == isinstance(operator, ast.Pow))
        case ast.BoolOp() | ast.UnaryOp():
            return precedence(parent)
        case ast.Compare() | ast.Starred():
            return COMPARISON + 1
        case ast.IfExp() | ast.comprehension():
            return CONDITIONAL + 1
        case ast.Attribute(value=head) | ast.Subscript(value=head) | ast.Call(func=head) | ast.Await(value=head):
            return ATOM if child is head else 0
    return 0


FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
EditableNode = ast.expr | ast.stmt | ast.keyword

_NOT_BEHAVIOUR = frozenset({"annotation", "returns", "type_params", "decorator_list", "bases", "pattern"})


class SourceEditor:
    def __init__(self, path: str, text: str, module: ast.Module, clues: FailureHints) -> None:
        self.path, self.text, self.module, self.clues = path, text, module, clues
        self._lines = split_lines_keepends(text)
        self._starts = [0, *accumulate(map(len, self._lines))]
        self._parents = {child: node for node in ast.walk(module) for child in ast.iter_child_nodes(node)}
        self.find_nodes = cache(self._find_nodes)

    # Reading

    def nodes_on_lines(self, lines: Collection[int]) -> Iterator[ast.expr | ast.stmt]:
        """What is on these lines, and what the functions on them take from outside: defaults and constants."""
        chosen = [node for node in _acting(self.module) if self._is_on(node, lines)]
        yield from chosen
        read = {getattr(node, "id", getattr(node, "attr", None)) for node in chosen}
        outside: list[ast.AST] = [
            function.args for function in dict.fromkeys(filter(None, map(self.enclosing_function, chosen)))
        ]
        for node in self.find_nodes(self.module, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            if (
                node.value
                and not self.enclosing_function(node)
                and read & {getattr(each, "id", "") for each in targets}
            ):
                outside.append(node)
        yield from (node for each in outside for node in _acting(each) if not self._is_on(node, lines))

    def _is_on(self, node: ast.expr | ast.stmt, lines: Collection[int]) -> bool:
        return node.lineno in lines or self.enclosing_statement(node).lineno in lines

    def parent(self, node: ast.AST) -> ast.AST:
        return self._parents[node]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            yield (node := self._parents[node])

    def enclosing_statement(self, node: ast.AST) -> ast.stmt:
        return next(each for each in (node, *self.ancestors(node)) if isinstance(each, ast.stmt))

    def enclosing_function(self, node: ast.AST) -> FunctionNode | None:
        """The outermost one whose body holds the node."""
        downward = pairwise(reversed([node, *self.ancestors(node)]))
        return next(
            (each for each, part in downward if isinstance(each, FunctionNode) and isinstance(part, ast.stmt)), None
        )

    def enclosing_scope(self, node: ast.AST) -> ast.AST:
        return self.enclosing_function(node) or self.enclosing_statement(node)

    def _find_nodes(self, scope: ast.AST, kind: Any) -> list[Any]:
        return [node for node in _acting(scope) if isinstance(node, kind)]

    def enclosing_block(self, statement: ast.stmt) -> list[ast.stmt]:
        fields = (value for _, value in ast.iter_fields(self.parent(statement)))
        return next(block for block in fields if isinstance(block, list) and statement in block)

    def line_start(self, line: int) -> int:
        return self._starts[line - 1]

    def indentation(self, node: ast.stmt) -> str:
        """More than blanks, if it shares its line."""
        return self.text[self.line_start(node.lineno) : self.span(node)[0]]

    def can_reindent(self, node: ast.stmt) -> bool:
        """A string of several lines would change with the indentation."""
        return all(each.lineno == each.end_lineno for each in self.find_nodes(node, ast.Constant | ast.JoinedStr))

    def span(self, node: EditableNode) -> tuple[int, int]:
        return self._at(node.lineno, node.col_offset), self._at(node.end_lineno or 0, node.end_col_offset or 0)

    def _at(self, line: int, column: int) -> int:
        """`ast` counts columns in bytes."""
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode(errors="ignore"))

    def __getitem__(self, node: EditableNode) -> str:
        return self.text[slice(*self.span(node))]

    def parenthesize(self, node: ast.expr, strength: int) -> str:
        """Its text, in parentheses if it binds less strongly than that."""
        return self[node] if precedence(node) >= strength else f"({self[node]})"

    def is_in_parentheses(self, node: ast.expr) -> bool:
        start, end = self.span(node)
        return self.text[start - 1 : start] == "(" and self.text[end : end + 1] == ")"

    def outer_span(self, node: EditableNode) -> tuple[int, int]:
        """With its parentheses."""
        (start, end), step = self.span(node), isinstance(node, ast.expr) and self.is_in_parentheses(node)
        return start - step, end + step

    def operator_span(self, left: EditableNode, right: EditableNode) -> tuple[int, int]:
        """The span of the operator between two nodes."""
        start, end = self.span(left)[1], self.span(right)[0]
        gap = re.sub(r"#.*|[()\\]", lambda found: " " * len(found[0]), self.text[start:end])
        return end - len(gap.lstrip()), start + len(gap.rstrip())

    # Editing

    def edit(self, node: EditableNode, span: tuple[int, int], text: str, odds: float, *, removes: bool = False) -> Edit:
        extent = None
        if function := self.enclosing_function(node):
            first = min(each.lineno for each in (function, *function.decorator_list))
            owner = next((each.name for each in self.ancestors(function) if isinstance(each, ast.ClassDef)), None)
            extent = FunctionSpan(self.line_start(first), self._starts[function.end_lineno or 0], owner)
        return Edit(self.path, *span, text, self.enclosing_statement(node).lineno, odds, removes, extent)

    def replace(self, node: ast.expr, text: str, odds: float, strength: int = 99, *, removes: bool = False) -> Edit:
        """`strength` is how strongly `text` binds."""
        if strength < required_precedence(self.parent(node), node) and not self.is_in_parentheses(node):
            text = f"({text})"
        return self.edit(node, self.span(node), text, odds, removes=removes)

    def replace_spans(self, node: EditableNode, changes: dict[tuple[int, int], str], odds: float) -> Edit:
        """Several changes as one."""
        spans = sorted(changes)
        text, at = "", spans[0][0]
        for span in spans:
            text, at = text + self.text[at : span[0]] + changes[span], span[1]
        return self.edit(node, (spans[0][0], at), text, odds)

    def swap(self, first: ast.expr, second: ast.expr, odds: float) -> Edit:
        changes = {}
        for old, new in ((first, second), (second, first)):
            text = (
                f"({self[new]})"
                if self.is_in_parentheses(new)
                else self.parenthesize(new, required_precedence(self.parent(old), old))
            )
            changes[self.outer_span(old)] = text
        return self.replace_spans(first, changes, odds)


def _acting(root: ast.AST) -> Iterator[ast.expr | ast.stmt]:
    """In the order of the text, without annotations, docstrings and the like."""
    stack = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        if isinstance(node, ast.expr | ast.stmt):
            yield node
        if isinstance(node, ast.JoinedStr) and node.end_lineno != node.lineno:
            continue  # before Python 3.12, the positions of its parts are wrong
        fields = (value for name, value in ast.iter_fields(node) if name not in _NOT_BEHAVIOUR)
        children = [child for value in fields for child in (value if isinstance(value, list) else [value])]
        stack += (child for child in reversed(children) if isinstance(child, ast.AST))
