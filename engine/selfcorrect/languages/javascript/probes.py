"""Describes the probes of JavaScript and TypeScript for `languages.probes`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from selfcorrect.languages.javascript.syntax import DECLARATION_TYPES, parse
from selfcorrect.languages.probes import ProbeSyntax, is_main, parent_type
from selfcorrect.languages.treesitter_nodes import child_field, node_text

if TYPE_CHECKING:
    from tree_sitter import Node

_STATEMENT_LISTS = ("program", "statement_block", "switch_case", "switch_default")
_BODY_FIELDS = {
    "if_statement": "consequence", "for_statement": "body", "for_in_statement": "body", "while_statement": "body",
    "do_statement": "body", "arrow_function": "body",
}  # fmt: skip
_NOT_LOGIC = ("import_statement", "export_statement", "empty_statement")
# A directive and `super()` must come first. The others only import or export, start the program, or are unreachable.
_NOT_LOGIC_CODE = re.compile(
    r"""["']use |super\s*\(|namespace\b|(?:module\.)?exports\b|[^=;(]*=\s*require\("""
    r"|(?:return |await |void )?(?:main|assertNever|assertUnreachable)\("
)
_RUNS_AS_PROGRAM = re.compile(r"require\.main\b|import\.meta\.(?:main\b|url\s*==)")
# As text for `Function`, the code passes any type checker, and works in both kinds of module. Jest's mocks do not reach
# it. `Object(Object)` is `Object` with the type `any`.
_PROBE = (
    'Object(Object).ranNUMBER || Object.constructor("'
    "const fs = process.getBuiltinModule?.('fs') ?? process.mainModule.require('fs');"
    " const log = fs.openSync(process.env.SANDBOX_OUT + '/probes.log', 'a');"
    " fs.writeSync(log, 'NUMBER\\\\n'); fs.closeSync(log);"
    """ Object.defineProperty(Object, 'ranNUMBER', { value: true });")()"""
)


def _is_site(node: Node) -> bool:
    parent = parent_type(node)
    is_body = parent == "else_clause" or (
        parent in _BODY_FIELDS and child_field(node.parent, _BODY_FIELDS[parent]) == node
    )
    if parent == "arrow_function":
        return is_body and node.type != "statement_block"
    is_logic = node.type in DECLARATION_TYPES or (node.type.endswith("_statement") and node.type not in _NOT_LOGIC)
    return is_logic and (is_body or parent in _STATEMENT_LISTS) and not _NOT_LOGIC_CODE.match(node_text(node))


def _is_exempt(node: Node) -> bool:
    if node.type == "if_statement":
        return bool(_RUNS_AS_PROGRAM.search(node_text(child_field(node, "condition"))))
    return node.type == "ambient_declaration" or is_main(node)


def _probe(node: Node, number: int, file_number: int) -> tuple[str, str]:
    call = _PROBE.replace("NUMBER", str(number))
    end = "\n" if "//" in node_text(node).rpartition("\n")[2] else ""  # without a semicolon, it may end in a comment
    if parent_type(node) == "arrow_function":
        return f"({call}, ", f"{end})"
    return (f"{call}; ", "") if parent_type(node) in _STATEMENT_LISTS else (f"{{ {call}; ", f"{end}}}")


PROBES = ProbeSyntax(parse=parse, is_site=_is_site, is_exempt=_is_exempt, probe=_probe)
