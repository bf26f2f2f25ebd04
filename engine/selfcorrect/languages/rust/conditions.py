"""Finds the code under each `#[cfg]` in a Rust file, and evaluates the conditions for the options of a build."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

from selfcorrect.languages.rust.grammar import GRAMMAR
from selfcorrect.languages.treesitter import code_only, parse
from selfcorrect.languages.treesitter_nodes import child_field, is_comment, node_text

if TYPE_CHECKING:
    from tree_sitter import Node

_ATTRIBUTE = re.compile(rb"#!?\[\s*cfg(?:_attr)?\s*\(")
_LINT_OR_DOC = re.compile(r"(?:allow|warn|deny|forbid|expect|doc|rustfmt\w*|clippy)\b")
_TOKEN = re.compile(r'\w+(?:="[^"]*")?\(?|\)')
_HOLDS_ITS_ATTRIBUTES = ("match_arm", "field_initializer", "shorthand_field_initializer", "field_pattern")
_ITEM_KEYWORDS = frozenset({"fn", "impl", "struct", "enum", "trait", "type", "const", "static", "let"})
# A macro that puts one condition on each item that it is given.
_WRAPPER = re.compile(
    r"macro_rules!\s*(\w+)\s*\{\s*\(\s*\$\(\s*\$(\w+)\s*:\s*item\s*\)\s*\*\s*\)\s*=>\s*\{\s*\$\(\s*"
    r"(?:#\[[^\]]*\]\s*)*?#\[cfg(\([^\]]*\))\]\s*(?:#\[[^\]]*\]\s*)*\$\2\s*\)\s*\*\s*\}\s*;?\s*\}"
)


@dataclass(frozen=True)
class Region:
    """Code that is compiled only if a condition holds."""

    start: int
    end: int
    """Byte offsets in the file."""
    condition: str
    """A predicate of `cfg`, without white space."""
    is_whole_file: bool = False
    is_attribute: bool = False
    """Whether it is a `#[cfg_attr]`, whose condition does not apply to the item below it."""


def holds(condition: str, options: Container[str]) -> bool:
    """Return whether a condition holds where `options`, such as `unix` and `feature="std"`, are set."""
    calls: list[tuple[str, list[bool]]] = [("all(", [])]
    for token in _TOKEN.findall(condition):
        if token.endswith("("):
            calls.append((token, []))
        elif token != ")":
            calls[-1][1].append(token == "true" or token in options)
        elif len(calls) > 1:
            name, values = calls.pop()
            calls[-1][1].append(any(values) if name == "any(" else all(values) != (name == "not("))
    return all(calls[0][1])


def named_options(condition: str) -> list[str]:
    """Return the options that a condition tests."""
    return [token for token in _TOKEN.findall(condition) if not token.endswith(("(", ")"))]


def find_wrapper_macros(text: str) -> dict[str, str]:
    """Map each macro that only puts a condition on the items in it, such as tokio's `cfg_rt!`, to that condition."""
    matches = _WRAPPER.findall(text) if "macro_rules!" in text else ()
    return {name: "all" + "".join(condition.split()) for name, _, condition in matches}


@lru_cache(maxsize=1024)
def find_regions(text: str, wrappers: tuple[tuple[str, str], ...] = ()) -> tuple[Region, ...]:
    """Return the conditional regions of a file, each before those inside it. `wrappers` are macros with conditions."""
    data = text.encode(errors="replace")
    starts = [match.start() for match in _ATTRIBUTE.finditer(data)]
    calls = [
        (match.start(), condition)
        for name, condition in wrappers
        if name in text
        for match in re.finditer(rb"\b%s!" % name.encode(), data)
    ]
    if not starts and not calls:
        return ()
    root, regions = parse(GRAMMAR, text), list[Region]()
    for start in starts:
        token = root.descendant_for_byte_range(start, start + 1)
        if token and token.type == "#" and (parent := token.parent):
            regions += _regions_in_macro(token) if parent.type.startswith("token_") else _attribute_region(parent)
    for start, condition in calls:
        name = root.descendant_for_byte_range(start, start + 1)
        if name and name.type == "identifier" and name.next_sibling and (body := name.next_sibling.next_sibling):
            regions.append(Region(start, body.end_byte, condition))
    return tuple(sorted(regions, key=lambda region: (region.start, -region.end)))


def _condition(attribute: Node) -> str:
    """Return the condition in `#[cfg(...)]` or in `[cfg(...)]`."""
    return "all" + "".join(code_only(attribute, keep_strings=True).split()).partition("cfg")[2].removesuffix("]")


def _conditional_attribute(attribute: Node, start: int) -> Iterator[Region]:
    """Yield the region of a `cfg_attr`, unless it only sets lints or documentation."""
    text = "".join(code_only(attribute, keep_strings=True).split()).partition("(")[2].removesuffix(")]")
    arguments, depth = [""], 0
    for token in re.findall(r'"(?:\\.|[^"\\])*"|.', text):
        depth += (token == "(") - (token == ")")
        if token == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += token
    condition, *attributes = arguments
    if "docsrs" not in named_options(condition) and not all(map(_LINT_OR_DOC.match, filter(None, attributes))):
        yield Region(start, attribute.end_byte, f"all({condition})", is_attribute=True)


def _is_cfg_attr(attribute: Node) -> bool:
    return bool(re.match(r"#?!?\[\s*cfg_attr", node_text(attribute)))


def _item_start(attribute: Node) -> int:
    """Return the offset of the first attribute or doc comment of the item that an attribute belongs to."""
    first, node = attribute, attribute.prev_sibling
    while node:
        if node.type == "token_tree" and node.prev_sibling and node.prev_sibling.type == "#":  # among a macro's tokens
            first = node = node.prev_sibling
        elif node.type == "attribute_item" or (is_comment(node) and child_field(node, "outer")):
            first = node
        elif not is_comment(node):
            break
        node = node.prev_sibling
    return first.start_byte


def _attribute_region(attribute: Node) -> Iterator[Region]:
    if not (parent := attribute.parent):
        return
    condition = _condition(attribute)
    if _is_cfg_attr(attribute):
        yield from _conditional_attribute(attribute, attribute.start_byte)
    elif attribute.type == "inner_attribute_item":
        owner = parent.parent
        is_item = owner and owner.type in ("mod_item", "impl_item", "trait_item", "function_item")
        block = owner if owner and is_item else parent
        yield Region(block.start_byte if owner else 0, block.end_byte, condition, is_whole_file=not owner)
    elif parent.type in _HOLDS_ITS_ATTRIBUTES:
        yield Region(_item_start(attribute), parent.end_byte, condition)
    else:
        subject = attribute.next_named_sibling
        while subject and (subject.type in ("attribute_item", "visibility_modifier") or is_comment(subject)):
            subject = subject.next_named_sibling
        yield Region(_item_start(attribute), (subject or attribute).end_byte, condition)


def _regions_in_macro(mark: Node) -> Iterator[Region]:
    """Yield the regions for an attribute among a macro's tokens, which are not parsed. `mark` is its `#`."""
    attribute = mark.next_sibling
    if not attribute or not node_text(attribute).startswith("[") or "$" in node_text(attribute) or _is_quoted(mark):
        return
    if _is_cfg_attr(attribute):
        yield from _conditional_attribute(attribute, mark.start_byte)
        return
    if node_text(mark.prev_sibling) == "if":
        yield from _branches(mark)
        return
    last, is_item = attribute, False
    while (token := last.next_sibling) and token.next_sibling:  # the last token closes the macro
        last, is_item = token, is_item or node_text(token) in _ITEM_KEYWORDS
        if node_text(token).startswith(("{", ";")) or (token.type == "," and not is_item):
            break
    yield Region(_item_start(mark), last.end_byte, _condition(attribute))


def _branches(mark: Node) -> Iterator[Region]:
    """Yield the region of one `if` of `cfg_if!`, and one for all that follows its `else`."""
    attribute = mark.next_sibling
    if not attribute or not (body := attribute.next_sibling):
        return
    yield Region(mark.start_byte, body.end_byte, _condition(attribute))
    last, first = body, None
    while (token := last.next_sibling) and node_text(token) == "else":
        while token.next_sibling and not node_text(token).startswith("{"):
            token = token.next_sibling
        first, last = first or last.next_sibling, token
    if first:
        yield Region(first.start_byte, last.end_byte, f"not({_condition(attribute)})")


def _is_quoted(node: Node) -> bool:
    """Return whether a token is in a macro such as `quote!`, whose content is data."""
    while node.parent and node.type != "macro_invocation":
        node = node.parent
    return bool(re.search(r"quote|stringify", node_text(child_field(node, "macro"))))
