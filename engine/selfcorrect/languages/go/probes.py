"""Describes Go's probes for `languages.probes`."""

from __future__ import annotations

import re
from functools import partial
from typing import TYPE_CHECKING

from selfcorrect.languages.go.grammar import GRAMMAR
from selfcorrect.languages.probes import Insertion, ProbeSyntax, is_main, parent_type
from selfcorrect.languages.treesitter import parse
from selfcorrect.languages.treesitter_nodes import node_text

if TYPE_CHECKING:
    from tree_sitter import Node

# A `goto` would skip a probe above its label.
_NOT_LOGIC = ("comment", "const_declaration", "type_declaration", "labeled_statement", "empty_statement")
# Other languages pass an error on without any statement.
_NEEDS_NO_TEST = re.compile(r'return\b.*(?:\berr|Err)\b|panic\("unreachable', re.S)
_IMPORTS = '; import (selfcorrectos "os"; selfcorrectsync "sync")'
# With an interface as its parameter, a probe allocates nothing after its first call. Some tests count allocations.
_SUPPORT = """
var selfcorrectSeenFILE selfcorrectsync.Map
var selfcorrectLogFILE = selfcorrectos.Getenv("SANDBOX_OUT") + "/probes.log"

func selfcorrectProbeFILE(line interface{}) {
	if _, seen := selfcorrectSeenFILE.Load(line); !seen {
		selfcorrectSeenFILE.Store(line, true)
		flags := selfcorrectos.O_WRONLY | selfcorrectos.O_CREATE | selfcorrectos.O_APPEND
		log, err := selfcorrectos.OpenFile(selfcorrectLogFILE, flags, 0644)
		if err != nil {
			panic(err)
		}
		log.WriteString(line.(string))
		log.Close()
	}
}
"""


def _is_site(node: Node) -> bool:
    return node.is_named and parent_type(node) == "statement_list" and node.type not in _NOT_LOGIC


def _is_exempt(node: Node) -> bool:
    return is_main(node) or (
        _is_site(node) and "func(" not in (code := node_text(node)) and bool(_NEEDS_NO_TEST.match(code))
    )


def _support(root: Node, file_number: int) -> list[Insertion]:
    imports = [(node.end_byte, _IMPORTS) for node in root.children if node.type == "package_clause"]
    return [*imports, (root.end_byte, _SUPPORT.replace("FILE", str(file_number)))]


PROBES = ProbeSyntax(
    parse=partial(parse, GRAMMAR),
    is_site=_is_site,
    is_exempt=_is_exempt,
    probe=lambda node, number, file_number: (f'selfcorrectProbe{file_number}("{number}\\n"); ', ""),
    support=_support,
)
