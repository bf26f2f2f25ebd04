"""Small edits that undo the usual slips in JavaScript and TypeScript. Each needs a run of its own, so they are few."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import TYPE_CHECKING

from selfcorrect.core.edit import Clues, Edit
from selfcorrect.core.tree import Tree
from selfcorrect.validator.toolchains import slips
from selfcorrect.validator.toolchains.javascript import syntax
from selfcorrect.validator.toolchains.javascript.syntax import field, parts, source

if TYPE_CHECKING:
    from tree_sitter import Node

Change = tuple["Node", str, float]
"""A node, its new text, and the odds."""

_FAMILIES = (
    "min max", "floor ceil", "floor ceil round trunc", "some every", "push unshift", "pop shift", "slice splice",
    "toLowerCase toUpperCase", "trim trimStart trimEnd", "startsWith endsWith", "indexOf lastIndexOf",
    "find findIndex", "map filter forEach", "keys values entries", "replace replaceAll", "padStart padEnd",
    "parseInt parseFloat", "length size",
)  # fmt: skip
_OPPOSITES = {"true": "false", "false": "true", "break": "continue", "continue": "break", "++": "--", "--": "++"}
_SIMPLE = frozenset({"identifier", "member_expression", "call_expression", "subscript_expression"})
_UNRUN = frozenset({"type_annotation", "type_arguments", "type_parameters"})


def small_edits(tree: Tree, path: str, lines: Collection[int], clues: Clues) -> Iterator[Edit]:
    data = (text := tree.text(path)).encode(errors="replace")

    def edit(node: Node, new: str, odds: float, *, removes: bool = False) -> Edit:
        start = len(data[: node.start_byte].decode())
        return Edit(path, start, start + len(source(node)), new, syntax.line_of(node), odds, removes)

    for node in syntax.walk(syntax.parse(text)):
        if syntax.line_of(node) in lines and not any(each.type in _UNRUN for each in _ancestors(node)):
            changes = (*_operators(node), *_values(node, clues), *_names(node), *_order(node))
            yield from (edit(*change) for change in changes)
            yield from (edit(*change, removes=True) for change in _removals(node))


def _ancestors(node: Node | None) -> Iterator[Node]:
    while node := node and node.parent:
        yield node


def _around(node: Node) -> list[Node]:
    """All that is in its outermost function."""
    functions = [each for each in _ancestors(node) if each.type in syntax.FUNCTIONS]
    return list(syntax.walk(functions[-1])) if functions else []


def _operators(node: Node) -> Iterator[Change]:
    operator = field(node, "operator")
    if not node.children and node.type in _OPPOSITES:
        yield node, _OPPOSITES[node.type], 0.7
    elif operator and node.type in ("binary_expression", "augmented_assignment_expression"):
        assigns = "" if node.type == "binary_expression" else "="
        others = slips.other_operators(source(operator).removesuffix(assigns), ("===", "!=="))
        others |= {"": 0.5} if assigns else {f"{source(operator)}=": 0.6} if source(operator) in ("==", "!=") else {}
        yield from ((operator, other + assigns, odds) for other, odds in others.items() if other != "//")
    elif node.type == "unary_expression" and source(operator) in ("!", "-"):
        yield node, source(field(node, "argument")), 0.8
    elif node.type in _SIMPLE and _is_condition(node):
        yield node, f"!{source(node)}", 0.8


def _is_condition(node: Node) -> bool:
    if not (parent := node.parent):
        return False
    held = parent if parent.type == "parenthesized_expression" else node
    return field(held.parent, "condition") == held or source(field(parent, "operator")) in ("&&", "||")


def _values(node: Node, clues: Clues) -> Iterator[Change]:
    text = source(node)
    if node.type == "number" and node.is_named and text.replace(".", "", 1).isdecimal():
        others = slips.other_numbers(float(text) if "." in text else int(text), (), ())
        yield from ((node, str(other), odds) for other, odds in others.items())
    elif node.type == "string" and node.is_named and (value := syntax.string(node)) is not None:
        nearby = dict.fromkeys(filter(None, map(syntax.string, _around(node))))
        strings = slips.other_strings(value, nearby, clues)
        yield from ((node, slips.quoted(other, text[0]), odds) for other, odds in strings.items())
    elif node.type in _SIMPLE and (field(node.parent, "index") == node or text.endswith(".length")):
        yield from ((node, f"{text} {step} 1", 0.4) for step in "+-")


def _names(node: Node) -> Iterator[Change]:
    if node.type not in ("identifier", "property_identifier") or field(node.parent, "name") == node:
        return
    name = source(node)
    yield from ((node, other, odds) for other, odds in slips.relatives(name, _FAMILIES))
    local = dict.fromkeys(each for found in _around(node) if found.end_byte < node.start_byte for each in _bound(found))
    if node.type == "identifier" and name in local:
        yield from ((node, other, 0.35) for other in list(local)[-8:] if other != name)


def _bound(node: Node) -> list[str]:
    if node.type == "variable_declarator":
        return syntax.bound_names(field(node, "name"))
    is_parameter = node.parent and (node.parent.type == "formal_parameters" or field(node.parent, "parameter") == node)
    return syntax.bound_names(field(node, "pattern") or node) if is_parameter else []


def _order(node: Node) -> Iterator[Change]:
    items, is_list = parts(node), node.type in ("arguments", "array", "array_pattern")
    if node.type == "ternary_expression":
        items = items[1:]
    elif not is_list and source(field(node, "operator")) not in ("-", "/", "%"):
        return
    data = node.text or b""
    for first, second in combinations(items if len(items) <= 4 else (), 2):
        a, b, c, d = (at - node.start_byte for each in (first, second) for at in (each.start_byte, each.end_byte))
        yield node, (data[:a] + data[c:d] + data[b:c] + data[a:b] + data[d:]).decode(), 0.5


def _removals(node: Node) -> Iterator[Change]:
    if node.type == "binary_expression" and source(field(node, "operator")) in ("+", "-", "*", "/", "&&", "||"):
        yield from ((node, source(each), 0.3) for each in parts(node) if each.type != "number")
    elif node.type == "call_expression" and (owner := field(node, "function", "object")):
        arguments = parts(field(node, "arguments"))
        yield node, source(arguments[0] if source(owner) == "Math" and arguments else owner), 0.25
