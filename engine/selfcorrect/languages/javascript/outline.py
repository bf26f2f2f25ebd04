"""JavaScript or TypeScript source as an outline. A definition's JSDoc counts among its decorators.

What one statement is, and what it binds.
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
    child_field,
    named_children,
    node_text,
    parse,
    string_value,
    walk,
)

if TYPE_CHECKING:
    from tree_sitter import Node

MODULE_EXPORTS, EXPORT_LIST = "module.exports", "export {}"
TEST_ROLE = "test"
"""The role of a test or a suite, which is named by its title."""

_EXPORTED = re.compile(r"(?:module\.)?exports\.([\w$]+)")
_MAIN = re.compile(r"require\.main\b|import\.meta\.(?:main|url|filename)|module\.parent|process\.argv\[1\]")
_DEMO = re.compile(r"(?:console\.(?:log|assert)|assert(?:\.\w+)*|expect)\(")


@dataclass(frozen=True)
class StatementInfo:
    kind: StatementKind
    names: tuple[str, ...] = ()
    role: str = ""
    value: Node | None = None
    """The function, class or other value that it defines."""


def classify_statement(node: Node) -> StatementInfo:
    if bindings := parse_import_statement(node):
        return StatementInfo("import", tuple(binding.local for binding in bindings if binding.local))
    if node.type == "export_statement":
        return _export(node)
    if node.type in DECLARATION_TYPES:
        declarators = named_children(node)
        names = tuple(name for each in declarators for name in bound_names(child_field(each, "name")))
        return _holding(child_field(declarators[0], "value") if len(names) == 1 else None, names)
    if node.type == "expression_statement":
        return _expression(node)
    if name := node_text(child_field(node, "name") or child_field(node, "property")):
        return _named(node, name)
    is_main = node.type == "if_statement" and _MAIN.search(node_text(child_field(node, "condition")))
    return StatementInfo("main" if is_main else "other")


def _holding(value: Node | None, names: tuple[str, ...], role: str = "") -> StatementInfo:
    shape = value.type if value else ""
    return StatementInfo(
        "function" if shape in FUNCTION_TYPES else "class" if shape in CLASS_TYPES else "assignment", names, role, value
    )


def _export(node: Node) -> StatementInfo:
    if declaration := child_field(node, "declaration"):
        return classify_statement(declaration)
    if value := child_field(node, "value"):
        return _holding(value, ("default",))
    if module := string_value(child_field(node, "source")):
        return StatementInfo("assignment", (EXPORT_LIST,), module, named_children(node)[0])
    return StatementInfo("assignment", (EXPORT_LIST,), value=next(iter(named_children(node)), None))


def _expression(node: Node) -> StatementInfo:
    expression = named_children(node)[0]
    if (test := TestCall.from_statement(node)) and test.title and test.function:
        return StatementInfo("class" if test.is_suite else "function", (test.title,), TEST_ROLE, test.function)
    if expression.type == "string":
        return StatementInfo("docstring")  # "use strict" has to stay first, as a docstring does
    target, value = node_text(child_field(expression, "left")), child_field(expression, "right")
    if expression.type == "assignment_expression" and value:
        is_definition = value.type in FUNCTION_TYPES | CLASS_TYPES
        if (exported := _EXPORTED.fullmatch(target)) and is_definition:
            return _holding(value, (exported[1],))
        if target == MODULE_EXPORTS:
            return _holding(value, (node_text(child_field(value, "name")) or target,))
        if exported or (is_definition and "." in target):
            return _holding(value, (target,))
    return StatementInfo("demo" if _DEMO.match(node_text(node)) else "other")


def _named(node: Node, name: str) -> StatementInfo:
    """A declaration, or a member of a class."""
    role = " ".join(child.type for child in node.children if child.type in ("static", "set"))
    if node.type in FUNCTION_TYPES | CLASS_TYPES:
        return _holding(node, (name,), role)
    if node.type.endswith("field_definition"):
        return _holding(child_field(node, "value"), (name,), role)
    # An overload shares its name with the function, and a type may share it with a value.
    is_overload = node.type.endswith("signature")
    return StatementInfo(
        "assignment", (name,), "".join(node_text(child_field(node, "parameters")).split()) if is_overload else "type"
    )


if TYPE_CHECKING:
    from tree_sitter import Node

_MAX_DEPTH = 20
_CONTINUES = re.compile(r"[)\]}{?:|&*+>]|\.(?!\.\.)|(?:else|catch|finally)\b")
_HEADER = re.compile(
    r"\s*(?:(?:export|default|abstract|async|static|public|private|protected|get|set)\s+)*(?:"
    r"class\s+(?P<class>[\w$]+)|function[\s*]+(?P<function>[\w$]+)|"
    r"(?:(?:const|let|var)\s+|(?:module\.)?exports\.)(?P<held>[\w$]+)\s*=.*(?:=>|\bfunction\b)|"
    r"(?!(?:if|for|while|switch|catch|function)\b)(?P<method>[\w$#]+)\s*\((?!.*(?:=>|\bfunction\b)).*\{\s*$)"
)
_PLACEHOLDER = re.compile(r"\{\s*(?:\.\.\.|…);?\s*\}")
_UNWRITTEN = re.compile(r"""\{\s*throw new Error\(\s*["'`](?:not (?:yet )?implemented|todo)[^)]*\);?\s*\}""", re.I)


@lru_cache(maxsize=256)
def parse_outline(text: str) -> Outline:
    lines, root = split_lines_keepends(text), parse(text)
    strings = (node for node in walk(root) if node.type in ("template_string", "string"))
    literal = frozenset(line for node in strings for line in range(node.start_point[0] + 1, node.end_point[0] + 1))
    statements = _FallbackParser(lines, literal).cut(0, len(lines), 0) if root.has_error else _statements(root, 0, 0)
    return Outline(tuple(lines), statements, literal)


def _statements(block: Node, offset: int, depth: int) -> tuple[Statement, ...]:
    result: list[Statement] = []
    for node in named_children(block):
        if node.type in ("decorator", "hash_bang_line", "empty_statement"):
            continue
        statement = _statement(node, offset, depth)
        if result and statement.start < result[-1].end:  # `a; b` cannot be replaced apart
            last = result.pop()
            statement = Statement("other", last.start, statement.end, last.shape + statement.shape)
        result.append(statement)
    return tuple(result)


def _statement(node: Node, offset: int, depth: int) -> Statement:
    what, end = classify_statement(node), node.end_point[0] + 1 + offset
    head = next((child for child in node.children if child.type != "decorator"), node).start_point[0] + offset
    if what.kind == "import":
        words = sorted(f"{each.module}:{each.name}:{each.local}" for each in parse_import_statement(node))
        return Statement("import", head, end, " ".join(words), what.names)
    if what.kind not in ("function", "class"):
        lead = [each for each in _lead(node) if each.type == "decorator"]
        start = [*lead, node][0].start_point[0] + offset
        return Statement(what.kind, start, end, _shape(*lead, node), what.names, what.role)
    lead, body = _lead(node), child_field(what.value, "body")
    is_block = body is not None and body.type in ("statement_block", "class_body")
    inside = named_children(body)
    opening = body.start_point[0] + 1 + offset if body and is_block else head + 1
    is_spread = is_block and body is not None and all(_has_own_lines(each, body) for each in inside)
    has_members = what.kind == "class" and is_spread and depth < _MAX_DEPTH
    return Statement(
        what.kind,
        [*lead, node][0].start_point[0] + offset,
        end,
        _shape(*lead, node),
        what.names,
        what.role,
        head=head,
        doc=opening,
        body=opening,
        members=_statements(body, offset, depth + 1) if body and has_members else (),
        is_stub=what.role != TEST_ROLE and is_block and (not inside or bool(_UNWRITTEN.fullmatch(node_text(body)))),
        method=node.type == "method_definition",
    )


def _has_own_lines(member: Node, body: Node) -> bool:
    return body.start_point[0] < member.start_point[0] and member.end_point[0] < body.end_point[0]


def _lead(node: Node) -> list[Node]:
    """The decorators and the JSDoc right above it."""
    lead = [node]
    while (above := lead[0].prev_named_sibling) and above.type == "decorator":
        lead.insert(0, above)
    if above and node_text(above).startswith("/**") and above.end_point[0] + 1 == lead[0].start_point[0]:
        earlier = above.prev_sibling
        if not earlier or earlier.end_point[0] < above.start_point[0]:
            lead.insert(0, above)
    return lead[:-1]


def _shape(*nodes: Node) -> str:
    return " ".join(filter(None, (_word(each) for node in nodes for each in walk(node))))


def _word(node: Node) -> str:
    """Semicolons are a matter of style, but where statements begin is not: `return` ends at a line break."""
    if node.child_count:
        return ";" if node.type.endswith("_statement") else ""
    return "" if node.type in ("comment", ";") else '"' if node.type == "'" else node_text(node)


class _FallbackParser:
    """For text that does not parse as a whole: cut it where a statement must start, and parse each piece."""

    def __init__(self, lines: Sequence[str], literal: frozenset[int]) -> None:
        self._lines, self._literal = lines, literal

    def cut(self, start: int, end: int, depth: int) -> tuple[Statement, ...]:
        return tuple(found for first, last in self._spans(start, end) for found in self._piece(first, last, depth))

    def _spans(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        lines = self._lines
        code = [at for at in range(start, end) if lines[at].strip() and not re.match(r"\s*(?://|/?\*|#!)", lines[at])]
        if not code:
            return
        first = last = code[0]
        for at in code[1:]:
            is_outer = _indent(lines[at]) <= _indent(lines[code[0]]) and at not in self._literal
            if is_outer and not _CONTINUES.match(lines[at].lstrip()) and not lines[last].lstrip().startswith("@"):
                yield first, last + 1
                first = at
            last = at
        yield first, last + 1

    def _piece(self, start: int, end: int, depth: int) -> tuple[Statement, ...]:
        text = "".join(self._lines[start:end])
        plain, in_class = parse(text), parse(f"class _ {{\n{text}\n}}")
        members = None if in_class.has_error else child_field(named_children(in_class)[0], "body")
        if members and (depth or plain.has_error):
            return _statements(members, start - 1, depth)
        return (self._broken(text, start, end, depth),) if plain.has_error else _statements(plain, start, depth)

    def _broken(self, text: str, start: int, end: int, depth: int) -> Statement:
        is_dots = text.strip(" \t\n;") in ("...", "…")
        broken = Statement("other", start, end, " ".join(text.split()), broken=True, is_stub=is_dots)
        if not (header := _HEADER.match(self._lines[start][:500])):
            return broken
        is_closed = self._lines[end - 1].rstrip(";\n") == self._lines[start][: _indent(text)] + "}"
        # Without its closing brace, a class can only be mended whole.
        has_members = header["class"] and is_closed and depth < _MAX_DEPTH
        members = self.cut(start + 1, end - 1, depth + 1) if has_members else ()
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


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))
