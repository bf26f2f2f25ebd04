"""Splits JavaScript or TypeScript source into an `Outline`, and classifies its statements.

A definition's JSDoc comment is treated like one of its decorators.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from selfcorrect.core.outline import Outline, Statement, StatementKind
from selfcorrect.core.text import split_lines_keepends
from selfcorrect.languages.javascript.imports import parse_import_statement
from selfcorrect.languages.javascript.syntax import (
    CLASS_TYPES,
    DECLARATION_TYPES,
    FUNCTION_TYPES,
    TestCall,
    bound_names,
    named_children,
    parse,
    string_value,
)
from selfcorrect.languages.source_helpers import indent_width
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

MODULE_EXPORTS, EXPORT_LIST = "module.exports", "export {}"
TEST_ROLE = "test"
"""The role of a test or a suite, which is named by its title."""

_EXPORTED = re.compile(r"(?:module\.)?exports\.([\w$]+)")
_MAIN = re.compile(r"require\.main\b|import\.meta\.(?:main|url|filename)|module\.parent|process\.argv\[1\]")
_DEMO = re.compile(r"(?:console\.(?:log|assert)|assert(?:\.\w+)*|expect)\(")

_MAX_DEPTH = 20
_CONTINUES = re.compile(r"[)\]}{?:|&*+>]|\.(?!\.\.)|(?:else|catch|finally)\b")
_HEADER = re.compile(
    r"\s*(?:(?:export|default|abstract|async|static|public|private|protected|get|set)\s+)*(?:"
    r"class\s+(?P<class>[\w$]+)|function[\s*]+(?P<function>[\w$]+)|"
    r"(?:(?:const|let|var)\s+|(?:module\.)?exports\.)(?P<variable>[\w$]+)\s*=.*(?:=>|\bfunction\b)|"
    r"(?!(?:if|for|while|switch|catch|function)\b)(?P<method>[\w$#]+)\s*\((?!.*(?:=>|\bfunction\b)).*\{\s*$)"
)
_PLACEHOLDER = re.compile(r"\{\s*(?:\.\.\.|…);?\s*\}")
_NOT_IMPLEMENTED = re.compile(
    r"""\{\s*throw new Error\(\s*["'`](?:not (?:yet )?implemented|todo)[^)]*\);?\s*\}""", re.I
)


@dataclass(frozen=True)
class StatementInfo:
    """The kind of a statement, and the names that it binds."""

    kind: StatementKind
    names: tuple[str, ...] = ()
    role: str = ""
    value: Node | None = None
    """The function, class or other value that it defines."""


@lru_cache(maxsize=256)
def parse_outline(text: str) -> Outline:
    """Return the outline of source text. Statements that do not parse are marked `broken`."""
    lines, root = split_lines_keepends(text), parse(text)
    strings = (node for node in walk(root) if node.type in ("template_string", "string"))
    string_rows = frozenset(line for node in strings for line in range(node.start_point[0] + 1, node.end_point[0] + 1))
    statements = (
        _FallbackParser(lines, string_rows).split(0, len(lines), 0) if root.has_error else _statements(root, 0, 0)
    )
    return Outline(tuple(lines), statements, string_rows)


def classify_statement(node: Node) -> StatementInfo:
    """Return the kind, names and value of a statement or a class member."""
    if bindings := parse_import_statement(node):
        return StatementInfo("import", tuple(binding.local for binding in bindings if binding.local))
    if node.type == "export_statement":
        return _classify_export(node)
    if node.type in DECLARATION_TYPES:
        declarators = named_children(node)
        names = tuple(name for declarator in declarators for name in bound_names(child_field(declarator, "name")))
        return _classify_value(child_field(declarators[0], "value") if len(names) == 1 else None, names)
    if node.type == "expression_statement":
        return _classify_expression(node)
    if name := node_text(child_field(node, "name") or child_field(node, "property")):
        return _classify_named(node, name)
    is_main = node.type == "if_statement" and _MAIN.search(node_text(child_field(node, "condition")))
    return StatementInfo("main" if is_main else "other")


def _classify_value(value: Node | None, names: tuple[str, ...], role: str = "") -> StatementInfo:
    if value and value.type in FUNCTION_TYPES:
        return StatementInfo("function", names, role, value)
    if value and value.type in CLASS_TYPES:
        return StatementInfo("class", names, role, value)
    return StatementInfo("assignment", names, role, value)


def _classify_export(node: Node) -> StatementInfo:
    if declaration := child_field(node, "declaration"):
        return classify_statement(declaration)
    if value := child_field(node, "value"):
        return _classify_value(value, ("default",))
    if module := string_value(child_field(node, "source")):
        return StatementInfo("assignment", (EXPORT_LIST,), module, named_children(node)[0])
    return StatementInfo("assignment", (EXPORT_LIST,), value=next(iter(named_children(node)), None))


def _classify_expression(node: Node) -> StatementInfo:
    expression = named_children(node)[0]
    if (test := TestCall.from_statement(node)) and test.title and test.function:
        return StatementInfo("class" if test.is_suite else "function", (test.title,), TEST_ROLE, test.function)
    if expression.type == "string":
        return StatementInfo("docstring")  # "use strict" has to stay first, as a docstring does
    target, value = node_text(child_field(expression, "left")), child_field(expression, "right")
    if expression.type == "assignment_expression" and value:
        is_definition = value.type in FUNCTION_TYPES | CLASS_TYPES
        if (exported := _EXPORTED.fullmatch(target)) and is_definition:
            return _classify_value(value, (exported[1],))
        if target == MODULE_EXPORTS:
            return _classify_value(value, (node_text(child_field(value, "name")) or target,))
        if exported or (is_definition and "." in target):
            return _classify_value(value, (target,))
    return StatementInfo("demo" if _DEMO.match(node_text(node)) else "other")


def _classify_named(node: Node, name: str) -> StatementInfo:
    """Classify a declaration or a member of a class."""
    role = " ".join(child.type for child in node.children if child.type in ("static", "set"))
    if node.type in FUNCTION_TYPES | CLASS_TYPES:
        return _classify_value(node, (name,), role)
    if node.type.endswith("field_definition"):
        return _classify_value(child_field(node, "value"), (name,), role)
    # An overload shares its name with the function, and a type may share it with a value.
    if node.type.endswith("signature"):
        parameters = "".join(node_text(child_field(node, "parameters")).split())
        return StatementInfo("assignment", (name,), role=parameters)
    return StatementInfo("assignment", (name,), role="type")


def _statements(block: Node, offset: int, depth: int) -> tuple[Statement, ...]:
    result: list[Statement] = []
    for node in named_children(block):
        if node.type in ("decorator", "hash_bang_line", "empty_statement"):
            continue
        statement = _statement(node, offset, depth)
        if result and statement.start < result[-1].end:  # statements that share a line are replaced together
            last = result.pop()
            statement = Statement("other", last.start, statement.end, last.shape + statement.shape)
        result.append(statement)
    return tuple(result)


def _statement(node: Node, offset: int, depth: int) -> Statement:
    """Convert a node to a `Statement`. `offset` is added to its rows, and `depth` counts the enclosing classes."""
    info = classify_statement(node)
    head = next((child for child in node.children if child.type != "decorator"), node).start_point[0] + offset
    end = node.end_point[0] + 1 + offset
    if info.kind == "import":
        words = sorted(f"{binding.module}:{binding.name}:{binding.local}" for binding in parse_import_statement(node))
        return Statement("import", head, end, shape=" ".join(words), names=info.names)

    is_definition = info.kind in ("function", "class")
    nodes = [above for above in _leading_nodes(node) if is_definition or above.type == "decorator"] + [node]
    start = nodes[0].start_point[0] + offset
    statement = Statement(info.kind, start, end, shape=_shape(*nodes), names=info.names, role=info.role)
    if not is_definition:
        return statement

    body = child_field(info.value, "body")
    body_start, is_stub = head + 1, False
    members: tuple[Statement, ...] = ()
    if body and body.type in ("statement_block", "class_body"):
        children = named_children(body)
        body_start = body.start_point[0] + 1 + offset
        is_stub = info.role != TEST_ROLE and (not children or bool(_NOT_IMPLEMENTED.fullmatch(node_text(body))))
        if info.kind == "class" and depth < _MAX_DEPTH and all(_has_own_lines(child, body) for child in children):
            members = _statements(body, offset, depth + 1)
    is_method = node.type == "method_definition"
    return replace(
        statement, head=head, doc=body_start, body=body_start, members=members, is_stub=is_stub, method=is_method
    )


def _has_own_lines(member: Node, body: Node) -> bool:
    return body.start_point[0] < member.start_point[0] and member.end_point[0] < body.end_point[0]


def _leading_nodes(node: Node) -> list[Node]:
    """Return the decorators and the JSDoc comment directly above a node."""
    lead = [node]
    while (above := lead[0].prev_named_sibling) and above.type == "decorator":
        lead.insert(0, above)
    if above and node_text(above).startswith("/**") and above.end_point[0] + 1 == lead[0].start_point[0]:
        earlier = above.prev_sibling
        if not earlier or earlier.end_point[0] < above.start_point[0]:
            lead.insert(0, above)
    return lead[:-1]


def _shape(*nodes: Node) -> str:
    """Return the nodes' tokens in a form that ignores layout, comments, quote style and optional semicolons."""
    return " ".join(filter(None, (_normalized_token(descendant) for node in nodes for descendant in walk(node))))


def _normalized_token(node: Node) -> str:
    if node.child_count:
        # Mark where statements begin, which matters even without semicolons: `return` ends at a line break.
        return ";" if node.type.endswith("_statement") else ""
    if node.type in ("comment", ";"):
        return ""
    return '"' if node.type == "'" else node_text(node)


class _FallbackParser:
    """A parser for text with syntax errors. It splits the text by indentation and parses each piece alone."""

    def __init__(self, lines: Sequence[str], string_rows: frozenset[int]) -> None:
        self._lines, self._string_rows = lines, string_rows

    def split(self, start: int, end: int, depth: int) -> tuple[Statement, ...]:
        return tuple(
            statement for first, last in self._spans(start, end) for statement in self._parse_piece(first, last, depth)
        )

    def _spans(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        lines = self._lines
        code_rows = [
            row for row in range(start, end) if lines[row].strip() and not re.match(r"\s*(?://|/?\*|#!)", lines[row])
        ]
        if not code_rows:
            return
        first = last = code_rows[0]
        for row in code_rows[1:]:
            is_outer = indent_width(lines[row]) <= indent_width(lines[code_rows[0]]) and row not in self._string_rows
            if is_outer and not _CONTINUES.match(lines[row].lstrip()) and not lines[last].lstrip().startswith("@"):
                yield first, last + 1
                first = row
            last = row
        yield first, last + 1

    def _parse_piece(self, start: int, end: int, depth: int) -> tuple[Statement, ...]:
        text = "".join(self._lines[start:end])
        top_level, in_class = parse(text), parse(f"class _ {{\n{text}\n}}")
        members = None if in_class.has_error else child_field(named_children(in_class)[0], "body")
        if members and (depth or top_level.has_error):
            return _statements(members, start - 1, depth)
        return (
            (self._broken_statement(text, start, end, depth),)
            if top_level.has_error
            else _statements(top_level, start, depth)
        )

    def _broken_statement(self, text: str, start: int, end: int, depth: int) -> Statement:
        is_dots = text.strip(" \t\n;") in ("...", "…")
        broken = Statement("other", start, end, " ".join(text.split()), broken=True, is_stub=is_dots)
        if not (header := _HEADER.match(self._lines[start][:500])):
            return broken
        is_closed = self._lines[end - 1].rstrip(";\n") == self._lines[start][: indent_width(text)] + "}"
        # Without its closing brace, a class can only be replaced whole.
        has_members = header["class"] and is_closed and depth < _MAX_DEPTH
        members = self.split(start + 1, end - 1, depth + 1) if has_members else ()
        return replace(
            broken,
            kind="class" if header["class"] else "function",
            names=(header[header.lastgroup or 0],),
            head=start,
            doc=start + 1,
            body=start + 1,
            members=members,
            is_stub=not header["class"] and bool(_PLACEHOLDER.search(text)),
            method=bool(header["method"]),
        )
