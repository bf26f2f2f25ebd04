"""Describes Rust's probes for `languages.probes`."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

from selfcorrect.languages.probes import ProbeSyntax, is_main, parent_type
from selfcorrect.languages.rust.grammar import GRAMMAR
from selfcorrect.languages.treesitter import parse
from selfcorrect.languages.treesitter_nodes import child_field, is_comment, node_text

if TYPE_CHECKING:
    from tree_sitter import Node

_NOT_LOGIC = ("_item", "use_declaration", "crate_declaration", "macro_definition", "empty_statement", "label")
_COMPILE_TIME = ("const_item", "static_item", "const_block", "type_arguments", "enum_variant", "array_type")
_TEST_OR_CONDITION = re.compile(r"#\[\s*(?:\w+::)*(?:cfg|test|rstest|test_case|bench)\b")
# The crate may be `no_std`.
_PROBE = """#[allow(unreachable_code)] {
    extern crate std as probe_std;
    static ONCE: probe_std::sync::Once = probe_std::sync::Once::new();
    ONCE.call_once(|| {
        let path = probe_std::env::var("SANDBOX_OUT").unwrap() + "/probes.log";
        let mut log = probe_std::fs::OpenOptions::new().create(true).append(true).open(path).unwrap();
        probe_std::io::Write::write_all(&mut log, b"NUMBER\\n").unwrap();
    });
}; """


def _is_site(node: Node) -> bool:
    if not node.is_named or parent_type(node) != "block" or is_comment(node) or node.type.endswith(_NOT_LOGIC):
        return False
    return not _attributes(node)  # a probe would take them over


def _is_exempt(node: Node) -> bool:
    if node.type in _COMPILE_TIME or is_main(node) or any(map(_TEST_OR_CONDITION.match, _attributes(node))):
        return True
    if parent_type(node) == "array_expression":
        return child_field(node.parent, "length") == node
    if node.type == "function_item":
        return any(child.type == "function_modifiers" and "const" in node_text(child) for child in node.children)
    return parent_type(node) == "block" and node_text(node).startswith("unreachable!")


def _attributes(node: Node) -> list[str]:
    """Return the attributes above a node. In the syntax tree they are its siblings."""
    found, above = [], node.prev_named_sibling
    while above and (above.type == "attribute_item" or is_comment(above)):
        found += [] if is_comment(above) else [node_text(above)]
        above = above.prev_named_sibling
    return found


PROBES = ProbeSyntax(
    parse=partial(parse, GRAMMAR),
    is_site=_is_site,
    is_exempt=_is_exempt,
    probe=lambda node, number, file_number: (_PROBE.replace("NUMBER", str(number)), ""),
)
