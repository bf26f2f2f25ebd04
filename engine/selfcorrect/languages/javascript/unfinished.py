"""Finds swallowed errors and stubs in JavaScript and TypeScript."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfcorrect.languages.error_handlers import NO_OP_NAME, TODO_MARKER, SwallowingHandler, find_added_handler_lines
from selfcorrect.languages.javascript.syntax import (
    CLASS_TYPES,
    FUNCTION_TYPES,
    child_field,
    named_children,
    node_text,
    parse,
    start_line,
    string_value,
    walk,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_PASSES_ON = re.compile(r"(?:Promise\.)?reject|process\.abort|\w*[pP]rogram\.error")
_EMPTY = re.compile(r"(?:return(?: undefined| null)?)?;?")
_TRIVIAL = re.compile(r"""throw\b.*|console\.\w+\(.*|return\s*(?:[\w.-]*|\[\]|\{\}|(["'`]).*\1);?|;""", re.S)


def find_swallowed_errors(before: str, after: str, *, broad_only: bool = False) -> list[int]:
    """The lines of the handlers that the change adds, and that neither throw again nor exit with a failure."""
    return find_added_handler_lines(_handlers(before), _handlers(after), broad_only)


def find_stubs(before: str, after: str) -> list[str]:
    """The functions that the change adds or leaves with no real body.

    A stub that was there before counts only if it is a module's function and says that it is unfinished.
    """
    old = dict(_stubs(before))
    return [
        name for name, is_marked in dict(_stubs(after)).items() if name not in old or (is_marked and "." not in name)
    ]


def _handlers(text: str) -> Iterator[SwallowingHandler]:
    """All are broad: a handler that picks its errors throws the others again."""
    root = parse(text)
    named = {_name(node): node for node in walk(root) if node.type in FUNCTION_TYPES}
    failing = {
        name
        for name, node in named.items()
        if name and _fails((named_children(child_field(node, "body")) or [node])[-1], set())
    }
    for node in walk(root):
        handler, guarded, place = None, None, node
        if node.type == "catch_clause":
            handler, guarded = node, child_field(node.parent, "body")
        elif node.type == "finally_clause":
            # Leaving a `finally` block discards the error in flight.
            leaving = re.compile(r"return\b|process\.exit\(0?\)")
            handler = next(
                (each for each in named_children(child_field(node, "body")) if leaving.match(node_text(each))), None
            )
        elif node.type == "call_expression" and (arguments := named_children(child_field(node, "arguments"))):
            place = child_field(node, "function", "property") or node
            is_global = string_value(arguments[0]) in ("uncaughtException", "unhandledRejection")
            if node_text(place) == "catch" or (len(arguments) == 2 and (is_global or node_text(place) == "then")):
                handler, guarded = arguments[-1], child_field(node, "function", "object")
        if (
            handler
            and not _PASSES_ON.fullmatch(node_text(handler))
            and not _fails(named.get(node_text(handler), handler), failing)
        ):
            yield SwallowingHandler(start_line(place), True, "".join(node_text(handler).split()), node_text(guarded))


def _fails(handler: Node, failing: set[str]) -> bool:
    for node in walk(handler):
        callee = node_text(child_field(node, "function"))
        if node.type == "throw_statement" or callee in failing or _PASSES_ON.fullmatch(callee):
            return True
        if callee in ("process.exit", "exit", "Deno.exit") and node_text(child_field(node, "arguments")) not in (
            "()",
            "(0)",
        ):
            return True
        if node_text(child_field(node, "left")) == "process.exitCode" and node_text(child_field(node, "right")) != "0":
            return True
    return False


def _stubs(text: str) -> Iterator[tuple[str, bool]]:
    """Each stub's name, and whether it says that it is one."""
    for node in walk(parse(text)):
        body, name = child_field(node, "body"), _name(node)
        if node.type not in FUNCTION_TYPES or not name or not body or _is_nested(node):
            continue
        owner = node.parent.parent if node.parent and node.type == "method_definition" else None
        owner = owner if owner and owner.type in CLASS_TYPES else None
        if owner and _is_abstract(owner, text):
            continue
        is_block = body.type == "statement_block"
        statements = [node_text(each) for each in named_children(body)] if is_block else [f"return {node_text(body)}"]
        full = f"{node_text(child_field(owner, 'name'))}.{name}" if owner else name
        if all(map(_TRIVIAL.fullmatch, statements)) and TODO_MARKER.search(node_text(body)):
            yield full, True
        elif all(map(_EMPTY.fullmatch, statements)) and not NO_OP_NAME.search(name):
            # An empty override turns a hook off.
            is_hook = name == "constructor" or any(each.type == "class_heritage" for each in named_children(owner))
            if not is_hook:
                yield full, False


def _name(function: Node) -> str:
    """Empty for a callback."""
    holder = function.parent
    name = child_field(function, "name") or child_field(holder, "name")
    if holder and holder.type == "assignment_expression" and "exports" in node_text(child_field(holder, "left")):
        return node_text(child_field(holder, "left", "property"))
    is_default = holder is not None and holder.type == "export_statement"
    return node_text(name) or ("default" if is_default else "")


def _is_nested(node: Node) -> bool:
    outer = node.parent
    while outer and outer.type not in FUNCTION_TYPES:
        outer = outer.parent
    return outer is not None


def _is_abstract(owner: Node, text: str) -> bool:
    name = node_text(child_field(owner, "name"))
    is_extended = bool(name and re.search(rf"\bextends\s+{re.escape(name)}\b", text))
    return is_extended or owner.type == "abstract_class_declaration" or bool(re.search("^(Base|Abstract)|Error$", name))
