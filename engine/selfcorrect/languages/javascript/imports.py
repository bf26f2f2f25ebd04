"""Parses and writes `import` statements and `require` calls."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.languages.javascript.syntax import DECLARATION_TYPES, named_children, parse, string_value
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

NAMESPACE_IMPORT, DEFAULT_IMPORT = "*", "default"


@dataclass(frozen=True)
class ImportBinding:
    """One name that a file imports from a module."""

    module: str
    name: str
    """The exported name, `DEFAULT_IMPORT` or `NAMESPACE_IMPORT`."""
    local: str
    """The name in the importing file. Empty if the module is loaded only for its side effects."""


def find_specifiers(text: str) -> dict[str, int]:
    """Map each module that is imported, required or re-exported anywhere to the first line that names it."""
    lines: dict[str, int] = {}
    for node in walk(parse(text)):
        if node.type.endswith(("import_statement", "export_statement", "_clause")):
            specifier = string_value(child_field(node, "source"))
        else:
            specifier = _loaded_module(node)
        if specifier:
            lines.setdefault(specifier, node.start_point[0] + 1)
    return lines


def parse_imports(text: str) -> list[ImportBinding]:
    """Return the bindings of a file's top-level imports."""
    return [binding for statement in named_children(parse(text)) for binding in parse_import_statement(statement)]


def parse_import_statement(statement: Node) -> list[ImportBinding]:
    """Return the bindings of an `import` or `require` statement, or an empty list for any other statement."""
    if statement.type == "import_statement" and (module := string_value(child_field(statement, "source"))):
        return list(_import_bindings(statement, module)) or [ImportBinding(module, NAMESPACE_IMPORT, "")]
    if statement.type == "expression_statement" and (module := _loaded_module(named_children(statement)[0])):
        return [ImportBinding(module, NAMESPACE_IMPORT, "")]
    if statement.type in DECLARATION_TYPES:
        required = [list(_require_bindings(declarator)) for declarator in named_children(statement)]
        return [binding for bindings in required for binding in bindings] if all(required) else []
    return []


def is_es_module(text: str) -> bool:
    """Return whether the code uses `import` or `export` statements."""
    return any(node.type in ("import_statement", "export_statement") for node in named_children(parse(text)))


def render_imports(bindings: Sequence[ImportBinding], *, as_module: bool) -> str:
    """Return source lines for the bindings: `import` statements if `as_module`, otherwise `require` calls."""
    lines = []
    for module in dict.fromkeys(binding.module for binding in bindings):
        own = [binding for binding in dict.fromkeys(bindings) if binding.module == module and binding.local]
        for clause in _import_clauses(own, as_module=as_module):
            lines.append(f'import {clause} from "{module}";' if as_module else f'const {clause} = require("{module}");')
    return "".join(f"{line}\n" for line in lines)


def _import_clauses(bindings: list[ImportBinding], *, as_module: bool) -> list[str]:
    """Return a clause for each default or namespace import, and one `{ ... }` clause for all named imports."""
    clauses, named = [], []
    separator = " as " if as_module else ": "
    for binding in bindings:
        if binding.name == NAMESPACE_IMPORT and as_module:
            clauses.append(f"* as {binding.local}")
        elif binding.name in (NAMESPACE_IMPORT, DEFAULT_IMPORT):
            clauses.append(binding.local)
        elif binding.name == binding.local:
            named.append(binding.local)
        else:
            named.append(binding.name + separator + binding.local)
    if named:
        clauses.append(f"{{ {', '.join(named)} }}")
    return clauses


def _loaded_module(node: Node | None) -> str | None:
    """Return the module that a `require(...)` or `import(...)` call loads, or None for any other node."""
    if (
        node
        and node.type == "call_expression"
        and re.fullmatch("require|import", node_text(child_field(node, "function")))
    ):
        return string_value(next(iter(named_children(child_field(node, "arguments"))), None))
    return None


def _import_bindings(statement: Node, module: str) -> Iterator[ImportBinding]:
    for node in walk(statement):
        if node.type == "import_specifier":
            yield ImportBinding(
                module,
                node_text(child_field(node, "name")),
                node_text(child_field(node, "alias") or child_field(node, "name")),
            )
        elif node.type == "identifier" and node.parent and node.parent.type != "import_specifier":
            yield ImportBinding(
                module, NAMESPACE_IMPORT if node.parent.type == "namespace_import" else DEFAULT_IMPORT, node_text(node)
            )


def _require_bindings(declarator: Node) -> Iterator[ImportBinding]:
    pattern, value = child_field(declarator, "name"), child_field(declarator, "value")
    if pattern and pattern.type == "identifier":
        if module := _loaded_module(value):
            yield ImportBinding(module, NAMESPACE_IMPORT, node_text(pattern))
        elif module := _loaded_module(child_field(value, "object")):
            yield ImportBinding(module, node_text(child_field(value, "property")), node_text(pattern))
    elif module := _loaded_module(value):
        for entry in named_children(pattern):
            yield ImportBinding(
                module, node_text(child_field(entry, "key") or entry), node_text(child_field(entry, "value") or entry)
            )
