"""Finds swallowed errors and stubs in JavaScript and TypeScript."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfcorrect.languages.error_handlers import NO_OP_NAME, TODO_MARKER, SwallowingHandler
from selfcorrect.languages.javascript.syntax import (
    CLASS_TYPES,
    FUNCTION_TYPES,
    named_children,
    parse,
    start_line,
    string_value,
)
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_PROPAGATES_ERROR = re.compile(r"(?:Promise\.)?reject|process\.abort|\w*[pP]rogram\.error")
_EMPTY = re.compile(r"(?:return(?: undefined| null)?)?;?")
_TRIVIAL = re.compile(r"""throw\b.*|console\.\w+\(.*|return\s*(?:[\w.-]*|\[\]|\{\}|(["'`]).*\1);?|;""", re.S)


def find_swallowing_handlers(text: str) -> Iterator[SwallowingHandler]:
    """Yield the handlers that neither throw again nor exit with a failure.

    All of them are broad, since a JavaScript handler that picks its errors has to throw the others again.
    """
    root = parse(text)
    functions = {_function_name(node): node for node in walk(root) if node.type in FUNCTION_TYPES}
    failing_functions = {
        name
        for name, node in functions.items()
        if name and _fails((named_children(child_field(node, "body")) or [node])[-1], set())
    }
    for node in walk(root):
        handler, guarded, location = None, None, node
        if node.type == "catch_clause":
            handler, guarded = node, child_field(node.parent, "body")
        elif node.type == "finally_clause":
            # Leaving a `finally` block discards the error in flight.
            leaves_block = re.compile(r"return\b|process\.exit\(0?\)")
            handler = next(
                (
                    statement
                    for statement in named_children(child_field(node, "body"))
                    if leaves_block.match(node_text(statement))
                ),
                None,
            )
        elif node.type == "call_expression" and (arguments := named_children(child_field(node, "arguments"))):
            location = child_field(node, "function", "property") or node
            is_global = string_value(arguments[0]) in ("uncaughtException", "unhandledRejection")
            if node_text(location) == "catch" or (len(arguments) == 2 and (is_global or node_text(location) == "then")):
                handler, guarded = arguments[-1], child_field(node, "function", "object")
        if (
            handler
            and not _PROPAGATES_ERROR.fullmatch(node_text(handler))
            and not _fails(functions.get(node_text(handler), handler), failing_functions)
        ):
            code = "".join(node_text(handler).split())
            yield SwallowingHandler(start_line(location), is_broad=True, code=code, guarded_code=node_text(guarded))


def find_stubs(text: str) -> Iterator[tuple[str, bool]]:
    """Yield the name of each function that has no real body, and whether it is marked as unfinished."""
    for node in walk(parse(text)):
        body, name = child_field(node, "body"), _function_name(node)
        if node.type not in FUNCTION_TYPES or not name or not body or _is_nested(node):
            continue
        owner = node.parent.parent if node.parent and node.type == "method_definition" else None
        owner = owner if owner and owner.type in CLASS_TYPES else None
        if owner and _is_abstract(owner, text):
            continue
        is_block = body.type == "statement_block"
        statements = [node_text(child) for child in named_children(body)] if is_block else [f"return {node_text(body)}"]
        qualified_name = f"{node_text(child_field(owner, 'name'))}.{name}" if owner else name
        if all(map(_TRIVIAL.fullmatch, statements)) and TODO_MARKER.search(node_text(body)):
            yield qualified_name, True
        elif all(map(_EMPTY.fullmatch, statements)) and not NO_OP_NAME.search(name):
            # An empty override turns a hook off.
            is_hook = name == "constructor" or any(child.type == "class_heritage" for child in named_children(owner))
            if not is_hook:
                yield qualified_name, False


def _fails(handler: Node, failing_functions: set[str]) -> bool:
    """Return whether the code throws, exits with a failure, or calls a function that does."""
    for node in walk(handler):
        callee = node_text(child_field(node, "function"))
        if node.type == "throw_statement" or callee in failing_functions or _PROPAGATES_ERROR.fullmatch(callee):
            return True
        is_exit = callee in ("process.exit", "exit", "Deno.exit")
        if is_exit and node_text(child_field(node, "arguments")) not in ("()", "(0)"):
            return True
        if node_text(child_field(node, "left")) == "process.exitCode" and node_text(child_field(node, "right")) != "0":
            return True
    return False


def _function_name(function: Node) -> str:
    """Return the name that a function is declared, assigned or exported under, or "" for a callback."""
    parent = function.parent
    name = child_field(function, "name") or child_field(parent, "name")
    if parent and parent.type == "assignment_expression" and "exports" in node_text(child_field(parent, "left")):
        return node_text(child_field(parent, "left", "property"))
    is_default = parent is not None and parent.type == "export_statement"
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
