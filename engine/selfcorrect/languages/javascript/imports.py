"""What a file takes from other modules, by `import` or by `require`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.languages.javascript.syntax import (
    DECLARATION_TYPES,
    child_field,
    named_children,
    node_text,
    parse,
    string_value,
    walk,
)

if TYPE_CHECKING:
    from tree_sitter import Node

NAMESPACE_IMPORT, DEFAULT_IMPORT = "*", "default"


@dataclass(frozen=True)
class ImportBinding:
    module: str
    name: str
    """What the module calls it: a name, `DEFAULT` or `WHOLE`."""
    local: str
    """Empty if the module is loaded only for its effect."""


def find_specifiers(text: str) -> dict[str, int]:
    """Every module that is named anywhere, with the first line that names it."""
    found: dict[str, int] = {}
    for node in walk(parse(text)):
        named = (
            string_value(child_field(node, "source"))
            if node.type.endswith(("port_statement", "_clause"))
            else _loaded(node)
        )
        if named:
            found.setdefault(named, node.start_point[0] + 1)
    return found


def parse_imports(text: str) -> list[ImportBinding]:
    return [binding for statement in named_children(parse(text)) for binding in parse_import_statement(statement)]


def parse_import_statement(statement: Node) -> list[ImportBinding]:
    """Empty for a statement that is no import."""
    if statement.type == "import_statement" and (module := string_value(child_field(statement, "source"))):
        return list(_imported(statement, module)) or [ImportBinding(module, NAMESPACE_IMPORT, "")]
    if statement.type == "expression_statement" and (module := _loaded(named_children(statement)[0])):
        return [ImportBinding(module, NAMESPACE_IMPORT, "")]
    if statement.type in DECLARATION_TYPES:
        required = [list(_required(declarator)) for declarator in named_children(statement)]
        return [binding for each in required for binding in each] if all(required) else []
    return []


def is_es_module(text: str) -> bool:
    """Whether it is written with `import` and `export`."""
    return any(node.type in ("import_statement", "export_statement") for node in named_children(parse(text)))


def render_imports(bindings: Sequence[ImportBinding], *, as_module: bool) -> str:
    lines = []
    for module in dict.fromkeys(binding.module for binding in bindings):
        own = [binding for binding in dict.fromkeys(bindings) if binding.module == module and binding.local]
        whole = [binding for binding in own if binding.name in (NAMESPACE_IMPORT, DEFAULT_IMPORT)]
        rename = " as " if as_module else ": "
        named = [each.local if each.name == each.local else each.name + rename + each.local for each in own]
        named = [text for text, each in zip(named, own, strict=True) if each not in whole]
        clauses = [
            f"* as {each.local}" if as_module and each.name == NAMESPACE_IMPORT else each.local for each in whole
        ]
        for clause in (*clauses, *([f"{{ {', '.join(named)} }}"] if named else [])):
            lines.append(f'import {clause} from "{module}";' if as_module else f'const {clause} = require("{module}");')
    return "".join(f"{line}\n" for line in lines)


def _loaded(node: Node | None) -> str | None:
    if (
        node
        and node.type == "call_expression"
        and re.fullmatch("require|import", node_text(child_field(node, "function")))
    ):
        return string_value(next(iter(named_children(child_field(node, "arguments"))), None))
    return None


def _imported(statement: Node, module: str) -> Iterator[ImportBinding]:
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


def _required(declarator: Node) -> Iterator[ImportBinding]:
    pattern, value = child_field(declarator, "name"), child_field(declarator, "value")
    if pattern and pattern.type == "identifier":
        if module := _loaded(value):
            yield ImportBinding(module, NAMESPACE_IMPORT, node_text(pattern))
        elif module := _loaded(child_field(value, "object")):
            yield ImportBinding(module, node_text(child_field(value, "property")), node_text(pattern))
    elif module := _loaded(value):
        for entry in named_children(pattern):
            yield ImportBinding(
                module, node_text(child_field(entry, "key") or entry), node_text(child_field(entry, "value") or entry)
            )
