"""Finds swallowed errors and stubs in JavaScript and TypeScript."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfcorrect.validator.toolchains.handlers import NO_OP_NAME, TODO, Handler, added_lines
from selfcorrect.validator.toolchains.javascript.syntax import (
    CLASSES,
    FUNCTIONS,
    field,
    line_of,
    parse,
    parts,
    source,
    string,
    walk,
)

if TYPE_CHECKING:
    from tree_sitter import Node

_PASSES_ON = re.compile(r"(?:Promise\.)?reject|process\.abort|\w*[pP]rogram\.error")
_EMPTY = re.compile(r"(?:return(?: undefined| null)?)?;?")
_TRIVIAL = re.compile(r"""throw\b.*|console\.\w+\(.*|return\s*(?:[\w.-]*|\[\]|\{\}|(["'`]).*\1);?|;""", re.S)


def swallowed_errors(before: str, after: str, *, broad_only: bool = False) -> list[int]:
    """The lines of the handlers that the change adds, and that neither throw again nor exit with a failure."""
    return added_lines(_handlers(before), _handlers(after), broad_only)


def stubs(before: str, after: str) -> list[str]:
    """The functions that the change adds or leaves with no real body.

    A stub that was there before counts only if it is a module's function and says that it is unfinished.
    """
    old = dict(_stubs(before))
    return [
        name for name, is_marked in dict(_stubs(after)).items() if name not in old or (is_marked and "." not in name)
    ]


def _handlers(text: str) -> Iterator[Handler]:
    """All are broad: a handler that picks its errors throws the others again."""
    root = parse(text)
    named = {_name(node): node for node in walk(root) if node.type in FUNCTIONS}
    failing = {
        name for name, node in named.items() if name and _fails((parts(field(node, "body")) or [node])[-1], set())
    }
    for node in walk(root):
        handler, guarded, place = None, None, node
        if node.type == "catch_clause":
            handler, guarded = node, field(node.parent, "body")
        elif node.type == "finally_clause":
            # Leaving a `finally` block discards the error in flight.
            leaving = re.compile(r"return\b|process\.exit\(0?\)")
            handler = next((each for each in parts(field(node, "body")) if leaving.match(source(each))), None)
        elif node.type == "call_expression" and (arguments := parts(field(node, "arguments"))):
            place = field(node, "function", "property") or node
            is_global = string(arguments[0]) in ("uncaughtException", "unhandledRejection")
            if source(place) == "catch" or (len(arguments) == 2 and (is_global or source(place) == "then")):
                handler, guarded = arguments[-1], field(node, "function", "object")
        if (
            handler
            and not _PASSES_ON.fullmatch(source(handler))
            and not _fails(named.get(source(handler), handler), failing)
        ):
            yield Handler(line_of(place), True, "".join(source(handler).split()), source(guarded))


def _fails(handler: Node, failing: set[str]) -> bool:
    for node in walk(handler):
        callee = source(field(node, "function"))
        if node.type == "throw_statement" or callee in failing or _PASSES_ON.fullmatch(callee):
            return True
        if callee in ("process.exit", "exit", "Deno.exit") and source(field(node, "arguments")) not in ("()", "(0)"):
            return True
        if source(field(node, "left")) == "process.exitCode" and source(field(node, "right")) != "0":
            return True
    return False


def _stubs(text: str) -> Iterator[tuple[str, bool]]:
    """Each stub's name, and whether it says that it is one."""
    for node in walk(parse(text)):
        body, name = field(node, "body"), _name(node)
        if node.type not in FUNCTIONS or not name or not body or _is_nested(node):
            continue
        owner = node.parent.parent if node.parent and node.type == "method_definition" else None
        owner = owner if owner and owner.type in CLASSES else None
        if owner and _is_abstract(owner, text):
            continue
        is_block = body.type == "statement_block"
        statements = [source(each) for each in parts(body)] if is_block else [f"return {source(body)}"]
        full = f"{source(field(owner, 'name'))}.{name}" if owner else name
        if all(map(_TRIVIAL.fullmatch, statements)) and TODO.search(source(body)):
            yield full, True
        elif all(map(_EMPTY.fullmatch, statements)) and not NO_OP_NAME.search(name):
            # An empty override turns a hook off.
            is_hook = name == "constructor" or any(each.type == "class_heritage" for each in parts(owner))
            if not is_hook:
                yield full, False


def _name(function: Node) -> str:
    """Empty for a callback."""
    holder = function.parent
    name = field(function, "name") or field(holder, "name")
    if holder and holder.type == "assignment_expression" and "exports" in source(field(holder, "left")):
        return source(field(holder, "left", "property"))
    is_default = holder is not None and holder.type == "export_statement"
    return source(name) or ("default" if is_default else "")


def _is_nested(node: Node) -> bool:
    outer = node.parent
    while outer and outer.type not in FUNCTIONS:
        outer = outer.parent
    return outer is not None


def _is_abstract(owner: Node, text: str) -> bool:
    name = source(field(owner, "name"))
    is_extended = bool(name and re.search(rf"\bextends\s+{re.escape(name)}\b", text))
    return is_extended or owner.type == "abstract_class_declaration" or bool(re.search("^(Base|Abstract)|Error$", name))
