"""Splits a failed `if got != want { t.Errorf(...) }` into the expression under test and the expected value."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

from selfcorrect.core.assertion import Assertion, LiteralValue, parse_literal
from selfcorrect.core.verdict import Finding
from selfcorrect.languages.go.grammar import GRAMMAR
from selfcorrect.languages.treesitter import code_only, parse
from selfcorrect.languages.treesitter_nodes import child_field, named_children, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node


def find_failed_assertion(text: str, finding: Finding) -> Assertion | None:
    """Return the comparison that failed, if it stands directly in its test and expects a number, string or boolean."""
    if not finding.line or finding.file != (finding.test or "").partition("::")[0]:
        return None
    row = finding.line - 1
    test = _child_at(parse(GRAMMAR, text), row)
    body = next(iter(named_children(child_field(test, "body"))), None)
    check = body and _child_at(body, row)
    condition = child_field(check, "condition")
    if not body or not check or node_text(child_field(condition, "operator")) != "!=":
        return None
    earlier = [node for node in named_children(body) if node.end_byte <= check.start_byte]
    values = _assigned_values([*earlier, *filter(None, [child_field(check, "initializer")])])
    sides = [values.get(node_text(side), side) for side in named_children(condition)]
    calls = [side for side in sides if side.type == "call_expression"]
    literal = next((side for side in sides if side not in calls and not node_text(side).startswith("'")), None)
    expected = parse_literal(node_text(literal)) if calls else None
    if not literal or not expected or not isinstance(expected.data, int | float | str):
        return None
    # The setup must not give away what the test expects.
    inputs = (node for node in earlier if literal not in walk(node) and calls[0] not in walk(node))
    setup = "\n".join(node_text(node) for node in inputs if not re.search(GRAMMAR.assertion, code_only(node)))

    def with_expected(value: LiteralValue) -> str | None:
        written = json.dumps(value.data, ensure_ascii=False)
        if type(value.data) is not type(expected.data) or written.lstrip("-") in ("Infinity", "NaN"):
            return None
        data = text.encode(errors="replace")
        return data[: literal.start_byte].decode() + written + data[literal.end_byte :].decode()

    is_only_assertion = len(re.findall(GRAMMAR.assertion, code_only(body))) == 1
    return Assertion(setup, node_text(calls[0]), "==", expected, is_only_assertion, with_expected)


def _child_at(parent: Node, row: int) -> Node | None:
    return next((node for node in named_children(parent) if node.start_point[0] <= row <= node.end_point[0]), None)


def _assigned_values(statements: list[Node]) -> dict[str, Node]:
    """Map each variable to the expression that it was last given."""
    values: dict[str, Node] = {}
    for statement in statements:
        if statement.type in ("short_var_declaration", "assignment_statement"):
            names, expressions = (named_children(child_field(statement, side)) for side in ("left", "right"))
            values.update(zip(map(node_text, names), expressions, strict=False))
    return values
