"""Reads the assertion at which a Jest, Vitest or `node:test` test failed."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.core.assertion import Assertion, Raises, Value, parse_value
from selfcorrect.core.verdict import Finding, definition_of
from selfcorrect.validator.toolchains.javascript.outline import outline
from selfcorrect.validator.toolchains.javascript.syntax import (
    DECLARATIONS,
    FUNCTIONS,
    TestCall,
    field,
    parse,
    parts,
    source,
    walk,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_ASSERTS = re.compile(r"\b(?:assert|expect)\b")
_EQUAL = re.compile(r"(?:deep|strict|deepStrict)?[eE]qual|toBe|to(?:Strict)?Equal|toBeCloseTo")
_RELATIONS = {"toContain": "contains", "toBeGreaterThan": ">", "toBeLessThan": "<", "notEqual": "!="}
_TRUTHS = {"assert": True, "ok": True, "toBeTruthy": True, "toBeFalsy": False}


@dataclass(frozen=True)
class _Claim:
    expression: Node
    relation: str
    expected: Value | Raises
    written: Node | None = None
    """Where the test states the value that the expression must equal."""


def failed_assertion(text: str, finding: Finding) -> Assertion | None:
    """Returns None unless it stands at the test's top level and compares an expression with a literal."""
    path, name = definition_of(finding.test or "")
    found = outline(text).definitions().get(name)
    statements = (node for node in walk(parse(text)) if found and node.start_point[0] == found.head)
    node, test = next(((each, call) for each in statements if (call := TestCall.of(each))), (None, None))
    if not node or not test or not (body := field(test.function, "body")):
        return None
    steps = test.statements or [body]
    asserting = [step for step in steps if _ASSERTS.search(source(step))]
    lines = [frame.line for frame in finding.frames if frame.file == path and found and found.holds(frame.line)]
    reached = [step for step in asserting if lines and step.end_point[0] + 1 >= lines[-1]]
    if not (step := asserting[0] if len(asserting) == 1 else next(iter(reached), None)):
        return None
    earlier = steps[: steps.index(step)]
    if not (claim := _claim(step, _constants([*_surroundings(node), *earlier]))):
        return None

    def corrected(value: Value) -> str | None:
        try:
            literal = json.dumps(value.data, ensure_ascii=False)
        except TypeError:
            return None
        expression = source(claim.expression)
        check = f"assert.deepStrictEqual({expression}, {literal})"
        check = f"expect({expression}).toEqual({literal})" if source(step).startswith("expect") else check
        old, new = (claim.written, literal) if claim.written else (step, check + ";" * source(step).endswith(";"))
        data = text.encode()
        return data[: old.start_byte].decode() + new + data[old.end_byte :].decode()

    setup = _setup([*_surroundings(node), *earlier], source(claim.expression))
    is_alone = asserting == [steps[-1]]
    return Assertion(setup, source(claim.expression), claim.relation, claim.expected, is_alone, corrected)


def _surroundings(test: Node) -> list[Node]:
    """The imports, declarations and hooks of the file and of the suites around a test."""
    around: list[Node] = []
    scope = test.parent
    while scope:
        if scope.type in ("program", "statement_block"):
            around[:0] = [each for each in parts(scope) if not TestCall.of(each)]
        scope = scope.parent
    return around


def _constants(steps: list[Node]) -> dict[str, Value]:
    declared = (each for step in steps if source(step).startswith("const ") for each in parts(step))
    values = {source(field(each, "name")): parse_value(source(field(each, "value"))) for each in declared}
    return {name: value for name, value in values.items() if value}


def _claim(step: Node, constants: dict[str, Value]) -> _Claim | None:
    call = parts(step)[0] if step.type == "expression_statement" else step
    callee, arguments = field(call, "function"), parts(field(call, "arguments"))
    name, owner = source(field(callee, "property") or callee), field(callee, "object")
    if owner and source(field(owner, "function")) == "expect":
        arguments = [*parts(field(owner, "arguments"))[:1], *arguments]
    elif source(owner or callee) != "assert":
        return None
    if not arguments:
        return None
    subject = arguments[0]
    if name in ("throws", "toThrow", "toThrowError") and subject.type in FUNCTIONS:
        body = field(subject, "body")
        inner = parts(body) if body and body.type == "statement_block" else []
        body = parts(inner[0])[0] if len(inner) == 1 and inner[0].type == "expression_statement" else body
        error = "".join(source(each) for each in arguments[1:2] if each.type == "identifier")
        return _Claim(body, "==", Raises(error)) if body and body.type != "statement_block" else None
    if name in _TRUTHS and source(field(subject, "operator")) in ("===", "=="):
        name, arguments = "equal" if _TRUTHS[name] else "notEqual", parts(subject)
    elif name in _TRUTHS:
        is_negated = source(field(subject, "operator")) == "!"
        subject = parts(subject)[0] if is_negated else subject
        is_plain = subject.type in ("call_expression", "identifier", "member_expression")
        return _Claim(subject, "truth", Value(_TRUTHS[name] != is_negated)) if is_plain else None
    relation = "==" if _EQUAL.fullmatch(name) else _RELATIONS.get(name)
    if not relation or len(arguments) < 2:
        return None
    for subject, other in (arguments[:2], arguments[1::-1])[: 2 if relation == "==" else 1]:
        value = constants.get(source(other)) or parse_value(source(other))
        if value and not parse_value(source(subject)):
            return _Claim(subject, relation, value, other if relation == "==" else None)
    return None


def _setup(steps: list[Node], expression: str) -> str:
    """Only what the expression needs. Of an earlier assertion, the call stays, since it may change what comes later."""
    kept = [expression]
    for step in reversed(steps):
        text, needed = source(step), set(re.findall(r"[\w$]+", " ".join(kept)))
        if step.type in DECLARATIONS or step.type == "import_statement":
            bound = set(re.findall(r"[\w$]+", re.split(r"=| from ", text)[0])) - {"const", "let", "var", "import"}
            kept += [text] if bound & needed else []
        elif not _ASSERTS.search(text):
            kept.append(text)
        elif claim := _claim(step, _constants(steps)):
            kept.append(f"{source(claim.expression)};")
    return "\n".join(reversed(kept[1:]))
