"""Mutation operators for JavaScript and TypeScript. Each edit needs a test run of its own, so there are few."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import combinations
from typing import TYPE_CHECKING

from selfcorrect.authors.search.edit import Edit, FailureHints
from selfcorrect.authors.search.mutations import replacements
from selfcorrect.core.tree import Tree
from selfcorrect.languages.javascript import syntax
from selfcorrect.languages.javascript.syntax import named_children
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

NodeReplacement = tuple["Node", str, float]
"""A node, its new text, and the edit's odds."""

_RELATED_NAMES = (
    "min max", "floor ceil", "floor ceil round trunc", "some every", "push unshift", "pop shift", "slice splice",
    "toLowerCase toUpperCase", "trim trimStart trimEnd", "startsWith endsWith", "indexOf lastIndexOf",
    "find findIndex", "map filter forEach", "keys values entries", "replace replaceAll", "padStart padEnd",
    "parseInt parseFloat", "length size",
)  # fmt: skip
_OPPOSITES = {"true": "false", "false": "true", "break": "continue", "continue": "break", "++": "--", "--": "++"}
_SIMPLE_EXPRESSIONS = frozenset({"identifier", "member_expression", "call_expression", "subscript_expression"})
_TYPE_NODES = frozenset({"type_annotation", "type_arguments", "type_parameters"})


def generate_javascript_mutations(tree: Tree, path: str, lines: Collection[int], hints: FailureHints) -> Iterator[Edit]:
    """Yield the edits that would fix a common mistake on one of these lines of `path`."""
    text = tree.text(path)
    data = text.encode(errors="replace")

    def edit(node: Node, new: str, odds: float, *, removes: bool = False) -> Edit:
        start = len(data[: node.start_byte].decode())
        end = start + len(node_text(node))
        return Edit(path, start, end, new, line=syntax.start_line(node), odds=odds, removes=removes)

    for node in walk(syntax.parse(text)):
        if syntax.start_line(node) in lines and not any(ancestor.type in _TYPE_NODES for ancestor in _ancestors(node)):
            changes = (
                *_mutate_operators(node),
                *_mutate_values(node, hints),
                *_mutate_names(node),
                *_swap_operands(node),
            )
            yield from (edit(*change) for change in changes)
            yield from (edit(*change, removes=True) for change in _remove_operands(node))


def _ancestors(node: Node) -> Iterator[Node]:
    ancestor = node.parent
    while ancestor:
        yield ancestor
        ancestor = ancestor.parent


def _nodes_in_function(node: Node) -> list[Node]:
    """Return all the nodes of the outermost function around `node`."""
    functions = [ancestor for ancestor in _ancestors(node) if ancestor.type in syntax.FUNCTION_TYPES]
    return list(walk(functions[-1])) if functions else []


def _mutate_operators(node: Node) -> Iterator[NodeReplacement]:
    operator = child_field(node, "operator")
    if not node.children and node.type in _OPPOSITES:
        yield node, _OPPOSITES[node.type], 0.7
    elif operator and node.type in ("binary_expression", "augmented_assignment_expression"):
        suffix = "" if node.type == "binary_expression" else "="
        others = replacements.operator_replacements(node_text(operator).removesuffix(suffix), ("===", "!=="))
        if suffix:
            others[""] = 0.5
        elif node_text(operator) in ("==", "!="):
            others[f"{node_text(operator)}="] = 0.6
        yield from ((operator, other + suffix, odds) for other, odds in others.items() if other != "//")
    elif node.type == "unary_expression" and node_text(operator) in ("!", "-"):
        yield node, node_text(child_field(node, "argument")), 0.8
    elif node.type in _SIMPLE_EXPRESSIONS and _is_condition(node):
        yield node, f"!{node_text(node)}", 0.8


def _is_condition(node: Node) -> bool:
    if not (parent := node.parent):
        return False
    outer = parent if parent.type == "parenthesized_expression" else node
    return child_field(outer.parent, "condition") == outer or node_text(child_field(parent, "operator")) in ("&&", "||")


def _mutate_values(node: Node, hints: FailureHints) -> Iterator[NodeReplacement]:
    text = node_text(node)
    if node.type == "number" and node.is_named and text.replace(".", "", 1).isdecimal():
        others = replacements.number_replacements(float(text) if "." in text else int(text), (), ())
        yield from ((node, str(other), odds) for other, odds in others.items())
    elif node.type == "string" and node.is_named and (value := syntax.string_value(node)) is not None:
        nearby = dict.fromkeys(filter(None, map(syntax.string_value, _nodes_in_function(node))))
        strings = replacements.string_replacements(value, nearby, hints)
        yield from ((node, replacements.quote_string(other, text[0]), odds) for other, odds in strings.items())
    elif node.type in _SIMPLE_EXPRESSIONS and (child_field(node.parent, "index") == node or text.endswith(".length")):
        yield from ((node, f"{text} {step} 1", 0.4) for step in "+-")


def _mutate_names(node: Node) -> Iterator[NodeReplacement]:
    if node.type not in ("identifier", "property_identifier") or child_field(node.parent, "name") == node:
        return
    name = node_text(node)
    yield from ((node, other, odds) for other, odds in replacements.related_names(name, _RELATED_NAMES))
    local_names = dict.fromkeys(
        bound for other in _nodes_in_function(node) if other.end_byte < node.start_byte for bound in _bound_names(other)
    )
    if node.type == "identifier" and name in local_names:
        yield from ((node, other, 0.35) for other in list(local_names)[-8:] if other != name)


def _bound_names(node: Node) -> list[str]:
    if node.type == "variable_declarator":
        return syntax.bound_names(child_field(node, "name"))
    is_parameter = node.parent and (
        node.parent.type == "formal_parameters" or child_field(node.parent, "parameter") == node
    )
    return syntax.bound_names(child_field(node, "pattern") or node) if is_parameter else []


def _swap_operands(node: Node) -> Iterator[NodeReplacement]:
    items, is_list = named_children(node), node.type in ("arguments", "array", "array_pattern")
    if node.type == "ternary_expression":
        items = items[1:]
    elif not is_list and node_text(child_field(node, "operator")) not in ("-", "/", "%"):
        return
    data = node.text or b""
    for first, second in combinations(items if len(items) <= 4 else (), 2):
        first_start, first_end = first.start_byte - node.start_byte, first.end_byte - node.start_byte
        second_start, second_end = second.start_byte - node.start_byte, second.end_byte - node.start_byte
        before, between, after = data[:first_start], data[first_end:second_start], data[second_end:]
        swapped = before + data[second_start:second_end] + between + data[first_start:first_end] + after
        yield node, swapped.decode(), 0.5


def _remove_operands(node: Node) -> Iterator[NodeReplacement]:
    operator = node_text(child_field(node, "operator"))
    if node.type == "binary_expression" and operator in ("+", "-", "*", "/", "&&", "||"):
        yield from ((node, node_text(operand), 0.3) for operand in named_children(node) if operand.type != "number")
    elif node.type == "call_expression" and (owner := child_field(node, "function", "object")):
        arguments = named_children(child_field(node, "arguments"))
        yield node, node_text(arguments[0] if node_text(owner) == "Math" and arguments else owner), 0.25
