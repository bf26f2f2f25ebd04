"""Reads the assertion at which a Jest, Vitest or `node:test` test failed."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.core.assertion import Assertion, ExpectedError, LiteralValue, parse_literal
from selfcorrect.core.verdict import Finding, split_test_id
from selfcorrect.languages.javascript.outline import parse_outline
from selfcorrect.languages.javascript.syntax import (
    DECLARATION_TYPES,
    FUNCTION_TYPES,
    TestCall,
    child_field,
    named_children,
    node_text,
    parse,
    walk,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_ASSERTS = re.compile(r"\b(?:assert|expect)\b")
_EQUAL = re.compile(r"(?:deep|strict|deepStrict)?[eE]qual|toBe|to(?:Strict)?Equal|toBeCloseTo")
_RELATIONS = {"toContain": "contains", "toBeGreaterThan": ">", "toBeLessThan": "<", "notEqual": "!="}
_TRUTHS = {"assert": True, "ok": True, "toBeTruthy": True, "toBeFalsy": False}


@dataclass(frozen=True)
class _ParsedAssertion:
    expression: Node
    relation: str
    expected: LiteralValue | ExpectedError
    written: Node | None = None
    """Where the test states the value that the expression must equal."""


def find_failed_assertion(text: str, finding: Finding) -> Assertion | None:
    """Returns None unless it stands at the test's top level and compares an expression with a literal."""
    path, name = split_test_id(finding.test or "")
    found = parse_outline(text).definitions().get(name)
    statements = (node for node in walk(parse(text)) if found and node.start_point[0] == found.head)
    node, test = next(((each, call) for each in statements if (call := TestCall.from_statement(each))), (None, None))
    if not node or not test or not (body := child_field(test.function, "body")):
        return None
    steps = test.statements or [body]
    asserting = [step for step in steps if _ASSERTS.search(node_text(step))]
    lines = [frame.line for frame in finding.frames if frame.file == path and found and found.contains_line(frame.line)]
    reached = [step for step in asserting if lines and step.end_point[0] + 1 >= lines[-1]]
    if not (step := asserting[0] if len(asserting) == 1 else next(iter(reached), None)):
        return None
    earlier = steps[: steps.index(step)]
    if not (claim := _parse_assertion(step, _constants([*_surroundings(node), *earlier]))):
        return None

    def corrected(value: LiteralValue) -> str | None:
        try:
            literal = json.dumps(value.data, ensure_ascii=False)
        except TypeError:
            return None
        expression = node_text(claim.expression)
        check = f"assert.deepStrictEqual({expression}, {literal})"
        check = f"expect({expression}).toEqual({literal})" if node_text(step).startswith("expect") else check
        old, new = (claim.written, literal) if claim.written else (step, check + ";" * node_text(step).endswith(";"))
        data = text.encode()
        return data[: old.start_byte].decode() + new + data[old.end_byte :].decode()

    setup = _setup([*_surroundings(node), *earlier], node_text(claim.expression))
    is_alone = asserting == [steps[-1]]
    return Assertion(setup, node_text(claim.expression), claim.relation, claim.expected, is_alone, corrected)


def _surroundings(test: Node) -> list[Node]:
    """The imports, declarations and hooks of the file and of the suites around a test."""
    around: list[Node] = []
    scope = test.parent
    while scope:
        if scope.type in ("program", "statement_block"):
            around[:0] = [each for each in named_children(scope) if not TestCall.from_statement(each)]
        scope = scope.parent
    return around


def _constants(steps: list[Node]) -> dict[str, LiteralValue]:
    declared = (each for step in steps if node_text(step).startswith("const ") for each in named_children(step))
    values = {
        node_text(child_field(each, "name")): parse_literal(node_text(child_field(each, "value"))) for each in declared
    }
    return {name: value for name, value in values.items() if value}


def _parse_assertion(step: Node, constants: dict[str, LiteralValue]) -> _ParsedAssertion | None:
    call = named_children(step)[0] if step.type == "expression_statement" else step
    callee, arguments = child_field(call, "function"), named_children(child_field(call, "arguments"))
    name, owner = node_text(child_field(callee, "property") or callee), child_field(callee, "object")
    if owner and node_text(child_field(owner, "function")) == "expect":
        arguments = [*named_children(child_field(owner, "arguments"))[:1], *arguments]
    elif node_text(owner or callee) != "assert":
        return None
    if not arguments:
        return None
    subject = arguments[0]
    if name in ("throws", "toThrow", "toThrowError") and subject.type in FUNCTION_TYPES:
        body = child_field(subject, "body")
        inner = named_children(body) if body and body.type == "statement_block" else []
        body = named_children(inner[0])[0] if len(inner) == 1 and inner[0].type == "expression_statement" else body
        error = "".join(node_text(each) for each in arguments[1:2] if each.type == "identifier")
        return _ParsedAssertion(body, "==", ExpectedError(error)) if body and body.type != "statement_block" else None
    if name in _TRUTHS and node_text(child_field(subject, "operator")) in ("===", "=="):
        name, arguments = "equal" if _TRUTHS[name] else "notEqual", named_children(subject)
    elif name in _TRUTHS:
        is_negated = node_text(child_field(subject, "operator")) == "!"
        subject = named_children(subject)[0] if is_negated else subject
        is_plain = subject.type in ("call_expression", "identifier", "member_expression")
        return _ParsedAssertion(subject, "truth", LiteralValue(_TRUTHS[name] != is_negated)) if is_plain else None
    relation = "==" if _EQUAL.fullmatch(name) else _RELATIONS.get(name)
    if not relation or len(arguments) < 2:
        return None
    for subject, other in (arguments[:2], arguments[1::-1])[: 2 if relation == "==" else 1]:
        value = constants.get(node_text(other)) or parse_literal(node_text(other))
        if value and not parse_literal(node_text(subject)):
            return _ParsedAssertion(subject, relation, value, other if relation == "==" else None)
    return None


def _setup(steps: list[Node], expression: str) -> str:
    """Only what the expression needs. Of an earlier assertion, the call stays, since it may change what comes later."""
    kept = [expression]
    for step in reversed(steps):
        text, needed = node_text(step), set(re.findall(r"[\w$]+", " ".join(kept)))
        if step.type in DECLARATION_TYPES or step.type == "import_statement":
            bound = set(re.findall(r"[\w$]+", re.split(r"=| from ", text)[0])) - {"const", "let", "var", "import"}
            kept += [text] if bound & needed else []
        elif not _ASSERTS.search(text):
            kept.append(text)
        elif claim := _parse_assertion(step, _constants(steps)):
            kept.append(f"{node_text(claim.expression)};")
    return "\n".join(reversed(kept[1:]))
