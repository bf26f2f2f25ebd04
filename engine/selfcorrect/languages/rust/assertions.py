"""Splits an `assert_eq!` into the expression under test and the expected value."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.core.assertion import Assertion, LiteralValue, parse_literal
from selfcorrect.core.verdict import Finding
from selfcorrect.languages.rust import syntax
from selfcorrect.languages.rust.grammar import GRAMMAR
from selfcorrect.languages.treesitter import code_only, parse
from selfcorrect.languages.treesitter_nodes import child_field, is_comment, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_EXPECTED_NAME = re.compile(r"&?(?:expect|want)\w*", re.I)
_CONSTANT = re.compile(r"""(?:""|vec!|\b[A-Z]\w*|\b\d[\w.]*|true|false|\.to_\w+|\.into|[-&()\[\],:\s])+""")


@dataclass(frozen=True)
class Comparison:
    """A call of `assert_eq!`."""

    call: Node
    expression: str
    expected: str
    expected_span: tuple[int, int]
    """Byte offsets in the file."""
    is_reversed: bool
    """Whether the expected value comes first."""


def find_comparison(text: str, line: int) -> Comparison | None:
    """Return the `assert_eq!` that starts on a line, counted from 1."""
    row = line - 1
    for node in walk(parse(GRAMMAR, text), lambda node: node.start_point[0] <= row <= node.end_point[0]):
        is_call = node.type == "macro_invocation" and node_text(child_field(node, "macro")).endswith("assert_eq")
        if is_call and node.start_point[0] == row and len(spans := _argument_spans(node)) >= 2:
            data = text.encode(errors="replace")
            left, right = (" ".join(data[start:end].decode().split()) for start, end in spans[:2])
            if _looks_expected(left) and not _looks_expected(right):
                return Comparison(node, right, data[slice(*spans[0])].decode(), spans[0], is_reversed=True)
            return Comparison(node, left, data[slice(*spans[1])].decode(), spans[1], is_reversed=False)
    return None


def find_failed_assertion(text: str, finding: Finding) -> Assertion | None:
    """Return the `assert_eq!` that failed in a test file, if it expects a number, a string or a boolean."""
    is_in_test = finding.line and finding.file == (finding.test or "").partition("::")[0]
    comparison = find_comparison(text, finding.line or 0) if is_in_test else None
    if not comparison or not (expected := parse_literal(comparison.expected)):
        return None
    call, data = comparison.call, text.encode(errors="replace")
    tests = (item.node for item in syntax.find_items(text) if item.is_test)
    body = child_field(
        next((test for test in tests if test.start_byte < call.start_byte < test.end_byte), None), "body"
    )
    if not body or not isinstance(expected.data, int | float | str):
        return None
    earlier = (node for node in body.named_children if node.end_byte <= call.start_byte and not is_comment(node))
    setup = "\n".join(node_text(node) for node in earlier if not re.search(GRAMMAR.assertion, code_only(node)))

    def with_expected(value: LiteralValue) -> str | None:
        literal = json.dumps(value.data, ensure_ascii=False) if type(value.data) is type(expected.data) else None
        if literal is None or re.search(r"\\[ubf]|^-?Infinity|^NaN", literal):  # Rust writes these differently
            return None
        start, end = comparison.expected_span
        return data[:start].decode() + literal + data[end:].decode()

    is_only_assertion = len(re.findall(GRAMMAR.assertion, code_only(body))) == 1
    return Assertion(setup, comparison.expression, "==", expected, is_only_assertion, with_expected)


def _argument_spans(call: Node) -> list[tuple[int, int]]:
    arguments: list[list[Node]] = [[]]
    for token in call.children[-1].children[1:-1]:
        if token.type == ",":
            arguments.append([])
        elif not is_comment(token):
            arguments[-1].append(token)
    return [(tokens[0].start_byte, tokens[-1].end_byte) for tokens in arguments if tokens]


def _looks_expected(source: str) -> bool:
    code = re.sub(r'"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', '""', source)
    return bool(_EXPECTED_NAME.fullmatch(source)) or not _CONSTANT.sub("", code)
