"""Describes Java's probes for `languages.probes`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from selfcorrect.languages.java.grammar import GRAMMAR
from selfcorrect.languages.probes import ProbeSyntax, is_main, parent_type
from selfcorrect.languages.treesitter import parse
from selfcorrect.languages.treesitter_nodes import node_text

if TYPE_CHECKING:
    from tree_sitter import Node

_STATEMENT_LISTS = ("block", "constructor_body", "switch_block_statement_group")
_TAKES_ONE_STATEMENT = ("if_statement", "for_statement", "enhanced_for_statement", "while_statement", "do_statement")
_SUPPORT = """
final class SelfcorrectProbeFILE {
    private static final java.util.Set<String> SEEN = java.util.concurrent.ConcurrentHashMap.newKeySet();

    static void log(String line) {
        if (SEEN.add(line)) {
            String path = System.getenv("SANDBOX_OUT") + "/probes.log";
            try (java.io.OutputStream log = new java.io.FileOutputStream(path, true)) {
                log.write(line.getBytes("UTF-8"));
            } catch (java.io.IOException error) {
                throw new Error(error);
            }
        }
    }
}
"""


def _is_site(node: Node) -> bool:
    if parent_type(node) in _TAKES_ONE_STATEMENT:
        return node.type.endswith("_statement")
    is_logic = node.type.endswith("_statement") or node.type in ("local_variable_declaration", "switch_expression")
    return is_logic and parent_type(node) in _STATEMENT_LISTS


def _is_exempt(node: Node) -> bool:
    return is_main(node) or (node.type == "throw_statement" and "AssertionError" in node_text(node))


def _probe(node: Node, number: int, file_number: int) -> tuple[str, str]:
    call = f'SelfcorrectProbe{file_number}.log("{number}\\n"); '
    return (call, "") if parent_type(node) in _STATEMENT_LISTS else ("{ " + call, " }")


PROBES = ProbeSyntax(
    parse=partial(parse, GRAMMAR),
    is_site=_is_site,
    is_exempt=_is_exempt,
    probe=_probe,
    support=lambda root, file_number: [(root.end_byte, _SUPPORT.replace("FILE", str(file_number)))],
)
