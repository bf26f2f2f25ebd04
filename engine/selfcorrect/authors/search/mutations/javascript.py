"""Small edits that undo the usual slips in JavaScript and TypeScript. Each needs a run of its own, so they are few."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import TYPE_CHECKING

from selfcorrect.authors.search.edit import Edit, FailureHints
from selfcorrect.authors.search.mutations import replacements
from selfcorrect.core.tree import Tree
from selfcorrect.languages.javascript import syntax
from selfcorrect.languages.javascript.syntax import child_field, named_children, node_text

if TYPE_CHECKING:
    from tree_sitter import Node

NodeReplacement = tuple["Node", str, float]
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


def generate_javascript_mutations(tree: Tree, path: str, lines: Collection[int], clues: FailureHints) -> Iterator[Edit]:
    data = (text := tree.text(path)).encode(errors="replace")

    def edit(node: Node, new: str, odds: float, *, removes: bool = False) -> Edit:
        start = len(data[: node.start_byte].decode())
        return Edit(path, start, start + len(node_text(node)), new, syntax.start_line(node), odds, removes)

    for node in syntax.walk(syntax.parse(text)):
        if syntax.start_line(node) in lines and not any(each.type in _UNRUN for each in _ancestors(node)):
            changes = (*_operators(node), *_values(node, clues), *_names(node), *_order(node))
            yield from (edit(*change) for change in changes)
            yield from (edit(*change, removes=True) for change in _removals(node))


def _ancestors(node: Node | None) -> Iterator[Node]:
    while node := node and node.parent:
        yield node


def _around(node: Node) -> list[Node]:
    """All that is in its outermost function."""
    functions = [each for each in _ancestors(node) if each.type in syntax.FUNCTION_TYPES]
    return list(syntax.walk(functions[-1])) if functions else []


def _operators(node: Node) -> Iterator[NodeReplacement]:
    operator = child_field(node, "operator")
    if not node.children and node.type in _OPPOSITES:
        yield node, _OPPOSITES[node.type], 0.7
    elif operator and node.type in ("binary_expression", "augmented_assignment_expression"):
        assigns = "" if node.type == "binary_expression" else "="
        others = replacements.operator_replacements(node_text(operator).removesuffix(assigns), ("===", "!=="))
        others |= (
            {"": 0.5} if assigns else {f"{node_text(operator)}=": 0.6} if node_text(operator) in ("==", "!=") else {}
        )
        yield from ((operator, other + assigns, odds) for other, odds in others.items() if other != "//")
    elif node.type == "unary_expression" and node_text(operator) in ("!", "-"):
        yield node, node_text(child_field(node, "argument")), 0.8
    elif node.type in _SIMPLE and _is_condition(node):
        yield node, f"!{node_text(node)}", 0.8


def _is_condition(node: Node) -> bool:
    if not (parent := node.parent):
        return False
    held = parent if parent.type == "parenthesized_expression" else node
    return child_field(held.parent, "condition") == held or node_text(child_field(parent, "operator")) in ("&&", "||")


def _values(node: Node, clues: FailureHints) -> Iterator[NodeReplacement]:
    text = node_text(node)
    if node.type == "number" and node.is_named and text.replace(".", "", 1).isdecimal():
        others = replacements.number_replacements(float(text) if "." in text else int(text), (), ())
        yield from ((node, str(other), odds) for other, odds in others.items())
    elif node.type == "string" and node.is_named and (value := syntax.string_value(node)) is not None:
        nearby = dict.fromkeys(filter(None, map(syntax.string_value, _around(node))))
        strings = replacements.string_replacements(value, nearby, clues)
        yield from ((node, replacements.quote_string(other, text[0]), odds) for other, odds in strings.items())
    elif node.type in _SIMPLE and (child_field(node.parent, "index") == node or text.endswith(".length")):
        yield from ((node, f"{text} {step} 1", 0.4) for step in "+-")


def _names(node: Node) -> Iterator[NodeReplacement]:
    if node.type not in ("identifier", "property_identifier") or child_field(node.parent, "name") == node:
        return
    name = node_text(node)
    yield from ((node, other, odds) for other, odds in replacements.related_names(name, _FAMILIES))
    local = dict.fromkeys(each for found in _around(node) if found.end_byte < node.start_byte for each in _bound(found))
    if node.type == "identifier" and name in local:
        yield from ((node, other, 0.35) for other in list(local)[-8:] if other != name)


def _bound(node: Node) -> list[str]:
    if node.type == "variable_declarator":
        return syntax.bound_names(child_field(node, "name"))
    is_parameter = node.parent and (
        node.parent.type == "formal_parameters" or child_field(node.parent, "parameter") == node
    )
    return syntax.bound_names(child_field(node, "pattern") or node) if is_parameter else []


def _order(node: Node) -> Iterator[NodeReplacement]:
    items, is_list = named_children(node), node.type in ("arguments", "array", "array_pattern")
    if node.type == "ternary_expression":
        items = items[1:]
    elif not is_list and node_text(child_field(node, "operator")) not in ("-", "/", "%"):
        return
    data = node.text or b""
    for first, second in combinations(items if len(items) <= 4 else (), 2):
        a, b, c, d = (at - node.start_byte for each in (first, second) for at in (each.start_byte, each.end_byte))
        yield node, (data[:a] + data[c:d] + data[b:c] + data[a:b] + data[d:]).decode(), 0.5


def _removals(node: Node) -> Iterator[NodeReplacement]:
    if node.type == "binary_expression" and node_text(child_field(node, "operator")) in (
        "+",
        "-",
        "*",
        "/",
        "&&",
        "||",
    ):
        yield from ((node, node_text(each), 0.3) for each in named_children(node) if each.type != "number")
    elif node.type == "call_expression" and (owner := child_field(node, "function", "object")):
        arguments = named_children(child_field(node, "arguments"))
        yield node, node_text(arguments[0] if node_text(owner) == "Math" and arguments else owner), 0.25
