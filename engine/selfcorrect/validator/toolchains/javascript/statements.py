"""What one statement is, and what it binds."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.core.outline import StatementKind
from selfcorrect.validator.toolchains.javascript.bindings import bindings_of
from selfcorrect.validator.toolchains.javascript.syntax import (
    CLASSES,
    DECLARATIONS,
    FUNCTIONS,
    TestCall,
    bound_names,
    field,
    parts,
    source,
    string,
)

if TYPE_CHECKING:
    from tree_sitter import Node

MODULE_EXPORTS, EXPORT_LIST = "module.exports", "export {}"
TEST = "test"
"""The role of a test or a suite, which is named by its title."""

_EXPORTED = re.compile(r"(?:module\.)?exports\.([\w$]+)")
_MAIN = re.compile(r"require\.main\b|import\.meta\.(?:main|url|filename)|module\.parent|process\.argv\[1\]")
_DEMO = re.compile(r"(?:console\.(?:log|assert)|assert(?:\.\w+)*|expect)\(")


@dataclass(frozen=True)
class Meaning:
    kind: StatementKind
    names: tuple[str, ...] = ()
    role: str = ""
    value: Node | None = None
    """The function, class or other value that it defines."""


def meaning(node: Node) -> Meaning:
    if bindings := bindings_of(node):
        return Meaning("import", tuple(binding.local for binding in bindings if binding.local))
    if node.type == "export_statement":
        return _export(node)
    if node.type in DECLARATIONS:
        declarators = parts(node)
        names = tuple(name for each in declarators for name in bound_names(field(each, "name")))
        return _holding(field(declarators[0], "value") if len(names) == 1 else None, names)
    if node.type == "expression_statement":
        return _expression(node)
    if name := source(field(node, "name") or field(node, "property")):
        return _named(node, name)
    is_main = node.type == "if_statement" and _MAIN.search(source(field(node, "condition")))
    return Meaning("main" if is_main else "other")


def _holding(value: Node | None, names: tuple[str, ...], role: str = "") -> Meaning:
    shape = value.type if value else ""
    return Meaning(
        "function" if shape in FUNCTIONS else "class" if shape in CLASSES else "assignment", names, role, value
    )


def _export(node: Node) -> Meaning:
    if declaration := field(node, "declaration"):
        return meaning(declaration)
    if value := field(node, "value"):
        return _holding(value, ("default",))
    if module := string(field(node, "source")):
        return Meaning("assignment", (EXPORT_LIST,), module, parts(node)[0])
    return Meaning("assignment", (EXPORT_LIST,), value=next(iter(parts(node)), None))


def _expression(node: Node) -> Meaning:
    expression = parts(node)[0]
    if (test := TestCall.of(node)) and test.title and test.function:
        return Meaning("class" if test.is_suite else "function", (test.title,), TEST, test.function)
    if expression.type == "string":
        return Meaning("docstring")  # "use strict" has to stay first, as a docstring does
    target, value = source(field(expression, "left")), field(expression, "right")
    if expression.type == "assignment_expression" and value:
        is_definition = value.type in FUNCTIONS | CLASSES
        if (exported := _EXPORTED.fullmatch(target)) and is_definition:
            return _holding(value, (exported[1],))
        if target == MODULE_EXPORTS:
            return _holding(value, (source(field(value, "name")) or target,))
        if exported or (is_definition and "." in target):
            return _holding(value, (target,))
    return Meaning("demo" if _DEMO.match(source(node)) else "other")


def _named(node: Node, name: str) -> Meaning:
    """A declaration, or a member of a class."""
    role = " ".join(child.type for child in node.children if child.type in ("static", "set"))
    if node.type in FUNCTIONS | CLASSES:
        return _holding(node, (name,), role)
    if node.type.endswith("field_definition"):
        return _holding(field(node, "value"), (name,), role)
    # An overload shares its name with the function, and a type may share it with a value.
    is_overload = node.type.endswith("signature")
    return Meaning("assignment", (name,), "".join(source(field(node, "parameters")).split()) if is_overload else "type")
