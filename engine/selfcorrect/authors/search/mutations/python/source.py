"""A parsed Python file that turns a change of a syntax node into an `Edit` of its text."""

import ast
import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

from selfcorrect.authors.search.edit import Edit, FailureHints, FunctionSpan
from selfcorrect.authors.search.mutations.python.precedence import precedence, required_precedence
from selfcorrect.core.text import split_lines_keepends
from selfcorrect.languages.source_helpers import FunctionNode

EditableNode = ast.expr | ast.stmt | ast.keyword

_SKIPPED_FIELDS = frozenset({"annotation", "returns", "type_params", "decorator_list", "bases", "pattern"})


class SourceEditor:
    """A parsed file, with methods to navigate its nodes and to build edits. `source[node]` is a node's text."""

    def __init__(self, path: str, text: str, module: ast.Module, hints: FailureHints) -> None:
        self.path, self.text, self.module, self.hints = path, text, module, hints
        self._lines = split_lines_keepends(text)
        self._line_starts = [0, *accumulate(map(len, self._lines))]
        self._parents = {child: node for node in ast.walk(module) for child in ast.iter_child_nodes(node)}
        self.find_nodes = cache(self._find_nodes)

    # Reading

    def nodes_on_lines(self, lines: Collection[int]) -> Iterator[ast.expr | ast.stmt]:
        """Yield the nodes on these lines, and then those of the parameter defaults and constants that they use."""
        on_lines = [node for node in _runtime_nodes(self.module) if self._is_on_lines(node, lines)]
        yield from on_lines
        used_names = {getattr(node, "id", getattr(node, "attr", None)) for node in on_lines}
        functions = dict.fromkeys(filter(None, map(self.enclosing_function, on_lines)))
        roots: list[ast.AST] = [function.args for function in functions]
        for assignment in self.find_nodes(self.module, ast.Assign | ast.AnnAssign):
            targets = assignment.targets if isinstance(assignment, ast.Assign) else [assignment.target]
            is_used = any(getattr(target, "id", "") in used_names for target in targets)
            if is_used and assignment.value and not self.enclosing_function(assignment):
                roots.append(assignment)
        for root in roots:
            yield from (node for node in _runtime_nodes(root) if not self._is_on_lines(node, lines))

    def _is_on_lines(self, node: ast.expr | ast.stmt, lines: Collection[int]) -> bool:
        return node.lineno in lines or self.enclosing_statement(node).lineno in lines

    def parent(self, node: ast.AST) -> ast.AST:
        return self._parents[node]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        """Yield the nodes around `node`, the innermost first."""
        while node in self._parents:
            node = self._parents[node]
            yield node

    def enclosing_statement(self, node: ast.AST) -> ast.stmt:
        """Return the innermost statement that is or holds `node`."""
        return next(outer for outer in (node, *self.ancestors(node)) if isinstance(outer, ast.stmt))

    def enclosing_function(self, node: ast.AST) -> FunctionNode | None:
        """Return the outermost function whose body holds `node`."""
        for parent, child in pairwise(reversed([node, *self.ancestors(node)])):
            if isinstance(parent, FunctionNode) and isinstance(child, ast.stmt):
                return parent
        return None

    def enclosing_scope(self, node: ast.AST) -> ast.AST:
        """Return the outermost function around `node`, or else its statement."""
        return self.enclosing_function(node) or self.enclosing_statement(node)

    def _find_nodes(self, scope: ast.AST, kind: Any) -> list[Any]:
        return [node for node in _runtime_nodes(scope) if isinstance(node, kind)]

    def enclosing_block(self, statement: ast.stmt) -> list[ast.stmt]:
        """Return the list of statements that holds `statement`."""
        fields = (value for _, value in ast.iter_fields(self.parent(statement)))
        return next(block for block in fields if isinstance(block, list) and statement in block)

    def line_start(self, line: int) -> int:
        """Return the offset at which a line starts. Lines are counted from 1."""
        return self._line_starts[line - 1]

    def indentation(self, node: ast.stmt) -> str:
        """Return the text before a statement on its line. It is more than blanks if the line is shared."""
        return self.text[self.line_start(node.lineno) : self.span(node)[0]]

    def can_reindent(self, node: ast.stmt) -> bool:
        """Return whether a statement is free of multi-line strings, which would change with its indentation."""
        return all(string.lineno == string.end_lineno for string in self.find_nodes(node, ast.Constant | ast.JoinedStr))

    def span(self, node: EditableNode) -> tuple[int, int]:
        """Return the character offsets at which a node starts and ends."""
        return self._offset(node.lineno, node.col_offset), self._offset(node.end_lineno or 0, node.end_col_offset or 0)

    def _offset(self, line: int, column: int) -> int:
        """Convert a position from `ast`, which counts columns in bytes, to a character offset."""
        return self._line_starts[line - 1] + len(self._lines[line - 1].encode()[:column].decode(errors="ignore"))

    def __getitem__(self, node: EditableNode) -> str:
        return self.text[slice(*self.span(node))]

    def parenthesize(self, node: ast.expr, min_precedence: int) -> str:
        """Return a node's text, in parentheses if its precedence is below `min_precedence`."""
        return self[node] if precedence(node) >= min_precedence else f"({self[node]})"

    def is_in_parentheses(self, node: ast.expr) -> bool:
        start, end = self.span(node)
        return self.text[start - 1 : start] == "(" and self.text[end : end + 1] == ")"

    def outer_span(self, node: EditableNode) -> tuple[int, int]:
        """Return a node's span, including its parentheses."""
        start, end = self.span(node)
        if isinstance(node, ast.expr) and self.is_in_parentheses(node):
            return start - 1, end + 1
        return start, end

    def operator_span(self, left: EditableNode, right: EditableNode) -> tuple[int, int]:
        """Return the span of the operator between two nodes."""
        start, end = self.span(left)[1], self.span(right)[0]
        gap = re.sub(r"#.*|[()\\]", lambda match: " " * len(match[0]), self.text[start:end])
        return end - len(gap.lstrip()), start + len(gap.rstrip())

    # Editing

    def edit(self, node: EditableNode, span: tuple[int, int], text: str, odds: float, *, removes: bool = False) -> Edit:
        """Return an edit that puts `text` in `span`. `node` decides which line and function the edit belongs to."""
        function_span = None
        if function := self.enclosing_function(node):
            first_line = min(part.lineno for part in (function, *function.decorator_list))
            owner = next(
                (ancestor.name for ancestor in self.ancestors(function) if isinstance(ancestor, ast.ClassDef)), None
            )
            function_span = FunctionSpan(
                self.line_start(first_line), self._line_starts[function.end_lineno or 0], owner
            )
        line = self.enclosing_statement(node).lineno
        return Edit(self.path, *span, text, line=line, odds=odds, removes=removes, function=function_span)

    def replace(
        self, node: ast.expr, text: str, odds: float, text_precedence: int = 99, *, removes: bool = False
    ) -> Edit:
        """Return an edit that replaces an expression by `text`, in parentheses if `text_precedence` calls for them."""
        if text_precedence < required_precedence(self.parent(node), node) and not self.is_in_parentheses(node):
            text = f"({text})"
        return self.edit(node, self.span(node), text, odds, removes=removes)

    def replace_spans(self, node: EditableNode, changes: dict[tuple[int, int], str], odds: float) -> Edit:
        """Return one edit that makes several replacements."""
        spans = sorted(changes)
        text, end = "", spans[0][0]
        for span in spans:
            text += self.text[end : span[0]] + changes[span]
            end = span[1]
        return self.edit(node, (spans[0][0], end), text, odds)

    def swap(self, first: ast.expr, second: ast.expr, odds: float) -> Edit:
        """Return an edit that swaps two expressions."""
        changes = {}
        for old, new in ((first, second), (second, first)):
            if self.is_in_parentheses(new):
                text = f"({self[new]})"
            else:
                text = self.parenthesize(new, required_precedence(self.parent(old), old))
            changes[self.outer_span(old)] = text
        return self.replace_spans(first, changes, odds)


def _runtime_nodes(root: ast.AST) -> Iterator[ast.expr | ast.stmt]:
    """Yield expressions and statements in source order, without annotations, docstrings, decorators and the like."""
    stack = [root]
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        if isinstance(node, ast.expr | ast.stmt):
            yield node
        if isinstance(node, ast.JoinedStr) and node.end_lineno != node.lineno:
            continue  # before Python 3.12, the positions of its parts are wrong
        fields = (value for name, value in ast.iter_fields(node) if name not in _SKIPPED_FIELDS)
        children = [child for value in fields for child in (value if isinstance(value, list) else [value])]
        stack += (child for child in reversed(children) if isinstance(child, ast.AST))
