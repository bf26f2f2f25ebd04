"""Finds and parses the assertion at which a JavaScript test failed."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.core.assertion import Assertion, ExpectedError, LiteralValue, parse_literal
from selfcorrect.core.verdict import Finding, split_test_id
from selfcorrect.languages.javascript.outline import parse_outline
from selfcorrect.languages.javascript.syntax import DECLARATION_TYPES, FUNCTION_TYPES, TestCall, named_children, parse
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_ASSERT_WORD = re.compile(
    r"\b(?:assert|expect)\b|\bt\.(?!(?:end|plan|log|comment|teardown|context|mock|timeout)\b)\w+\("
)
_EQUALITY_MATCHER = re.compile(
    r"(?:deep|strict|deepStrict)?[eE]qual|toBe|to(?:Strict)?Equal|toBeCloseTo|is|same|strictSame|eql"
)
_RELATIONS = {"toContain": "contains", "toBeGreaterThan": ">", "toBeLessThan": "<", "notEqual": "!=", "not": "!="}
_TRUTH_MATCHERS = {
    "assert": True, "ok": True, "toBeTruthy": True, "true": True, "truthy": True,
    "toBeFalsy": False, "false": False, "falsy": False, "notOk": False,
}  # fmt: skip


@dataclass(frozen=True)
class _ParsedAssertion:
    expression: Node
    relation: str
    expected: LiteralValue | ExpectedError
    expected_node: Node | None = None
    """Where the test states the value that the expression must equal."""


def find_failed_assertion(text: str, finding: Finding) -> Assertion | None:
    """Return the assertion that failed in the test file `text`.

    Returns None unless the assertion is at the test's top level and compares an expression with a literal.
    """
    path, name = split_test_id(finding.test or "")
    definition = parse_outline(text).definitions().get(name)
    if not definition:
        return None
    test_node, steps = _find_test_at(text, definition.head)
    if not test_node:
        return None
    assertions = [step for step in steps if _ASSERT_WORD.search(node_text(step))]
    lines = [frame.line for frame in finding.frames if frame.file == path and definition.contains_line(frame.line)]
    failed = _pick_failed(assertions, lines)
    if not failed:
        return None
    context = [*_enclosing_statements(test_node), *steps[: steps.index(failed)]]
    parsed = _parse_assertion(failed, _constants(context))
    if not parsed:
        return None
    expression = node_text(parsed.expression)
    is_alone = assertions == [step for step in steps if not node_text(step).startswith("t.end(")][-1:]
    setup = _setup_code(context, expression)

    def rewrite(value: LiteralValue) -> str | None:
        return _replace_expected(text, failed, parsed, value)

    return Assertion(setup, expression, parsed.relation, parsed.expected, is_alone, rewrite)


def _find_test_at(text: str, row: int) -> tuple[Node | None, list[Node]]:
    """Return the test that starts on a zero-based row, and the statements of its body."""
    for node in walk(parse(text)):
        if node.start_point[0] == row and (test := TestCall.from_statement(node)):
            body = child_field(test.function, "body")
            return (node, test.statements or [body]) if body else (None, [])
    return None, []


def _pick_failed(assertions: list[Node], stack_lines: list[int]) -> Node | None:
    """Return the only assertion, or else the first one that ends on or after the innermost stack line."""
    if len(assertions) == 1:
        return assertions[0]
    if not stack_lines:
        return None
    return next((node for node in assertions if node.end_point[0] + 1 >= stack_lines[-1]), None)


def _replace_expected(text: str, statement: Node, parsed: _ParsedAssertion, value: LiteralValue) -> str | None:
    """Return the file's text with the assertion expecting `value`, or None if JSON cannot express the value."""
    try:
        literal = json.dumps(value.data, ensure_ascii=False)
    except TypeError:
        return None
    expression = node_text(parsed.expression)
    semicolon = ";" if node_text(statement).endswith(";") else ""
    if parsed.expected_node:
        old, new = parsed.expected_node, literal
    elif node_text(statement).startswith("expect"):
        old, new = statement, f"expect({expression}).toEqual({literal}){semicolon}"
    elif node_text(statement).startswith("t."):
        matcher = "strictSame" if re.search(r"""["']tap["']""", text) else "deepEqual"
        old, new = statement, f"t.{matcher}({expression}, {literal}){semicolon}"
    else:
        old, new = statement, f"assert.deepStrictEqual({expression}, {literal}){semicolon}"
    data = text.encode()
    return data[: old.start_byte].decode() + new + data[old.end_byte :].decode()


def _enclosing_statements(test: Node) -> list[Node]:
    """Return the imports, declarations and hooks of the file and of the suites around a test."""
    statements: list[Node] = []
    scope = test.parent
    while scope:
        if scope.type in ("program", "statement_block"):
            statements[:0] = [node for node in named_children(scope) if not TestCall.from_statement(node)]
        scope = scope.parent
    return statements


def _constants(steps: list[Node]) -> dict[str, LiteralValue]:
    """Return the `const` names that hold a literal, with their values."""
    declarators = (node for step in steps if node_text(step).startswith("const ") for node in named_children(step))
    values = {
        node_text(child_field(node, "name")): parse_literal(node_text(child_field(node, "value")))
        for node in declarators
    }
    return {name: value for name, value in values.items() if value}


def _parse_assertion(step: Node, constants: dict[str, LiteralValue]) -> _ParsedAssertion | None:
    call = named_children(step)[0] if step.type == "expression_statement" else step
    callee, arguments = child_field(call, "function"), named_children(child_field(call, "arguments"))
    name, owner = node_text(child_field(callee, "property") or callee), child_field(callee, "object")
    while node_text(child_field(owner, "property")) in ("to", "be", "deep"):  # Chai's chains
        owner = child_field(owner, "object")
    if owner and node_text(child_field(owner, "function")) == "expect":
        arguments = [*named_children(child_field(owner, "arguments"))[:1], *arguments]
    elif node_text(owner or callee) not in ("assert", "t"):
        return None
    if not arguments:
        return None
    subject = arguments[0]
    if name in ("throws", "toThrow", "toThrowError") and subject.type in FUNCTION_TYPES:
        return _parse_throws(arguments)
    if name in _TRUTH_MATCHERS and node_text(child_field(subject, "operator")) in ("===", "=="):
        return _parse_comparison("equal" if _TRUTH_MATCHERS[name] else "notEqual", named_children(subject), constants)
    if name in _TRUTH_MATCHERS:
        return _parse_truth(subject, expected=_TRUTH_MATCHERS[name])
    return _parse_comparison(name, arguments, constants)


def _parse_throws(arguments: list[Node]) -> _ParsedAssertion | None:
    """Parse the arguments of `throws(() => expression, ErrorType)`."""
    body = child_field(arguments[0], "body")
    statements = named_children(body) if body and body.type == "statement_block" else []
    if len(statements) == 1 and statements[0].type == "expression_statement":
        body = named_children(statements[0])[0]
    if not body or body.type == "statement_block":
        return None
    names_error = len(arguments) > 1 and arguments[1].type == "identifier"
    return _ParsedAssertion(body, "==", ExpectedError(node_text(arguments[1]) if names_error else ""))


def _parse_truth(subject: Node, *, expected: bool) -> _ParsedAssertion | None:
    if node_text(child_field(subject, "operator")) == "!":
        subject, expected = named_children(subject)[0], not expected
    if subject.type not in ("call_expression", "identifier", "member_expression"):
        return None
    return _ParsedAssertion(subject, "truth", LiteralValue(expected))


def _parse_comparison(name: str, arguments: list[Node], constants: dict[str, LiteralValue]) -> _ParsedAssertion | None:
    relation = "==" if _EQUALITY_MATCHER.fullmatch(name) else _RELATIONS.get(name)
    if not relation or len(arguments) < 2:
        return None
    pairs = [(arguments[0], arguments[1])]
    if relation == "==":  # the expected value may be on either side
        pairs.append((arguments[1], arguments[0]))
    for subject, other in pairs:
        value = constants.get(node_text(other)) or parse_literal(node_text(other))
        if value and not parse_literal(node_text(subject)):
            return _ParsedAssertion(subject, relation, value, other if relation == "==" else None)
    return None


def _setup_code(steps: list[Node], expression: str) -> str:
    """Return the code that must run before `expression`, without the declarations that it does not need.

    An earlier assertion is reduced to its expression, which may have side effects.
    """
    kept = [expression]
    for step in reversed(steps):
        text, needed = node_text(step), set(re.findall(r"[\w$]+", " ".join(kept)))
        if step.type in DECLARATION_TYPES or step.type == "import_statement":
            bound = set(re.findall(r"[\w$]+", re.split(r"=| from ", text)[0])) - {"const", "let", "var", "import"}
            if bound & needed:
                kept.append(text)
        elif text.startswith("t.") and not _ASSERT_WORD.search(text):
            continue  # `t.plan(1)` means nothing outside the runner
        elif not _ASSERT_WORD.search(text):
            kept.append(text)
        elif parsed := _parse_assertion(step, _constants(steps)):
            kept.append(f"{node_text(parsed.expression)};")
    return "\n".join(reversed(kept[1:]))
