"""What a file takes from other modules, by `import` or by `require`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.validator.toolchains.javascript.syntax import DECLARATIONS, field, parse, parts, source, string, walk

if TYPE_CHECKING:
    from tree_sitter import Node

WHOLE, DEFAULT = "*", "default"


@dataclass(frozen=True)
class Binding:
    module: str
    name: str
    """What the module calls it: a name, `DEFAULT` or `WHOLE`."""
    local: str
    """Empty if the module is loaded only for its effect."""


def specifiers(text: str) -> dict[str, int]:
    """Every module that is named anywhere, with the first line that names it."""
    found: dict[str, int] = {}
    for node in walk(parse(text)):
        named = string(field(node, "source")) if node.type.endswith(("port_statement", "_clause")) else _loaded(node)
        if named:
            found.setdefault(named, node.start_point[0] + 1)
    return found


def bindings_in(text: str) -> list[Binding]:
    return [binding for statement in parts(parse(text)) for binding in bindings_of(statement)]


def bindings_of(statement: Node) -> list[Binding]:
    """Empty for a statement that is no import."""
    if statement.type == "import_statement" and (module := string(field(statement, "source"))):
        return list(_imported(statement, module)) or [Binding(module, WHOLE, "")]
    if statement.type == "expression_statement" and (module := _loaded(parts(statement)[0])):
        return [Binding(module, WHOLE, "")]
    if statement.type in DECLARATIONS:
        required = [list(_required(declarator)) for declarator in parts(statement)]
        return [binding for each in required for binding in each] if all(required) else []
    return []


def is_module(text: str) -> bool:
    """Whether it is written with `import` and `export`."""
    return any(node.type in ("import_statement", "export_statement") for node in parts(parse(text)))


def render(bindings: Sequence[Binding], *, as_module: bool) -> str:
    lines = []
    for module in dict.fromkeys(binding.module for binding in bindings):
        own = [binding for binding in dict.fromkeys(bindings) if binding.module == module and binding.local]
        whole = [binding for binding in own if binding.name in (WHOLE, DEFAULT)]
        rename = " as " if as_module else ": "
        named = [each.local if each.name == each.local else each.name + rename + each.local for each in own]
        named = [text for text, each in zip(named, own, strict=True) if each not in whole]
        clauses = [f"* as {each.local}" if as_module and each.name == WHOLE else each.local for each in whole]
        for clause in (*clauses, *([f"{{ {', '.join(named)} }}"] if named else [])):
            lines.append(f'import {clause} from "{module}";' if as_module else f'const {clause} = require("{module}");')
    return "".join(f"{line}\n" for line in lines)


def _loaded(node: Node | None) -> str | None:
    if node and node.type == "call_expression" and re.fullmatch("require|import", source(field(node, "function"))):
        return string(next(iter(parts(field(node, "arguments"))), None))
    return None


def _imported(statement: Node, module: str) -> Iterator[Binding]:
    for node in walk(statement):
        if node.type == "import_specifier":
            yield Binding(module, source(field(node, "name")), source(field(node, "alias") or field(node, "name")))
        elif node.type == "identifier" and node.parent and node.parent.type != "import_specifier":
            yield Binding(module, WHOLE if node.parent.type == "namespace_import" else DEFAULT, source(node))


def _required(declarator: Node) -> Iterator[Binding]:
    pattern, value = field(declarator, "name"), field(declarator, "value")
    if pattern and pattern.type == "identifier":
        if module := _loaded(value):
            yield Binding(module, WHOLE, source(pattern))
        elif module := _loaded(field(value, "object")):
            yield Binding(module, source(field(value, "property")), source(pattern))
    elif module := _loaded(value):
        for entry in parts(pattern):
            yield Binding(module, source(field(entry, "key") or entry), source(field(entry, "value") or entry))
