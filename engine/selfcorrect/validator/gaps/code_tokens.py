"""Splits Go and Rust source into the tokens that matter to a build, without layout and plain comments."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from selfcorrect.languages.go.grammar import GRAMMAR as GO
from selfcorrect.languages.rust.grammar import GRAMMAR as RUST
from selfcorrect.languages.rust.syntax import find_code_blocks
from selfcorrect.languages.treesitter import is_literal, parse
from selfcorrect.languages.treesitter_nodes import child_field, is_comment, named_children, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_GO_DIRECTIVE = re.compile(r"//(?:go:|export |line | ?\+build )")
_GO_STATEMENT = ("_statement", "_declaration", "_spec", "_elem")
_CFG = re.compile(r"#!?\[\s*cfg\s*\(")


class Token(NamedTuple):
    """A word, a sign, a whole string, or a comment that a tool reads."""

    text: str
    line: int
    is_condition: bool = False
    """Whether it is part of a `#[cfg]`."""


@lru_cache(maxsize=32)
def read_tokens(path: str, text: str) -> tuple[Token, ...]:
    """Return the tokens of a Go or a Rust file."""
    is_go = path.endswith(".go")
    root = parse(GO if is_go else RUST, text)
    nodes = list(walk(root, lambda node: not _is_token(node)))
    comments = list(filter(is_comment, nodes))
    kept = dict(_go_comments(comments) if is_go else _doctest_comments(comments))
    tokens, condition_end, data, position = list[Token](), 0, root.text or b"", 0
    for node in nodes:
        line, start = node.start_point[0] + 1, node.start_byte - root.start_byte
        if _is_token(node):
            # Text that the grammar hides lies between the nodes.
            tokens += (Token(word, line) for word in data[position:start].decode(errors="replace").split())
            position = node.end_byte - root.start_byte
        if node.type.endswith("attribute_item") and _CFG.match(node_text(node)):
            condition_end = node.end_byte
        elif node.type == "#" and (rest := node.next_sibling) and _CFG.match(f"#{node_text(rest)}"):
            condition_end = max(condition_end, rest.end_byte)
        if node.is_error or node.is_missing or (is_go and node.type.endswith(_GO_STATEMENT)):
            tokens.append(Token(node.type, line))  # in Go, a line break can end a statement
        if _is_token(node) and not _is_optional(node, is_go=is_go):
            word = (kept.get(node, "") if is_comment(node) else node_text(node)).strip()
            tokens += [Token(word, line, node.start_byte < condition_end)] if word else []
    return tuple(tokens)


def _is_token(node: Node) -> bool:
    return not node.child_count or is_comment(node) or is_literal(node)


def _is_optional(node: Node, *, is_go: bool) -> bool:
    """Return whether a token is a separator that a formatter may add or remove."""
    if node.type not in (",", ";") or not (parent := node.parent):
        return False
    if node.type == ";":
        return is_go and parent.type != "for_clause"
    following = node.next_sibling
    while following and is_comment(following):
        following = following.next_sibling
    if not following:
        return parent.type in ("match_arm", "where_clause")
    may_be_tuple = parent.type in ("tuple_expression", "tuple_type", "tuple_pattern")
    is_needed = may_be_tuple and len(named_children(parent)) == 1  # `(a,)` is not `(a)`
    return following.type in (")", "]", "}", ">") and not is_needed


def _go_comments(comments: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    """Yield the directives, the cgo preambles and the comments of examples, which hold the expected output."""
    for comment in comments:
        following, top = comment.next_named_sibling, comment
        while following and is_comment(following):
            following = following.next_named_sibling
        while top.parent and top.parent.parent:
            top = top.parent
        is_preamble = following and following.type.startswith("import_") and '"C"' in node_text(following)
        is_in_example = node_text(child_field(top, "name")).startswith("Example")
        if is_preamble or is_in_example or _GO_DIRECTIVE.match(node_text(comment)):
            yield comment, node_text(comment)


def _doctest_comments(comments: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    """Yield each doc comment that holds a part of a doctest, with that part."""
    lines = [
        (comment, re.sub(r"^\s*\*", "", line) if comment.type == "block_comment" else line)
        for comment in comments
        for line in node_text(child_field(comment, "doc")).splitlines()
    ]
    code: dict[Node, str] = {}
    for first, last, _ in find_code_blocks([line for _, line in lines]):
        for comment, line in lines[first : last + 1]:
            code[comment] = f"{code.get(comment, '')}\n{line.strip()}"
    yield from code.items()
