"""Describes Java's syntax for `languages.treesitter`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfcorrect.languages.treesitter import Definition, Grammar, Import
from selfcorrect.languages.treesitter_nodes import child_field, named_children, node_text

if TYPE_CHECKING:
    from tree_sitter import Node

_TEST_ANNOTATION = r"@(?:\w+\.)*(?:Test|ParameterizedTest|RepeatedTest|TestFactory|TestTemplate)\b"


def _identify(node: Node) -> tuple[tuple[str, ...], str]:
    """Give a method its parameter types as the role, which tells overloads apart."""
    if declarators := node.children_by_field_name("declarator"):
        return tuple(node_text(child_field(declarator, "name")) for declarator in declarators), ""
    name = node_text(child_field(node, "name"))
    if node.type not in ("method_declaration", "constructor_declaration"):
        return (name,) if name else (), ""
    return (name,), f"({','.join(map(_erased_type, named_children(child_field(node, 'parameters'))))})"


def _erased_type(parameter: Node) -> str:
    """Return a parameter's type without its package and type arguments, which do not make an overload."""
    declared = next((node_text(child) for child in named_children(parameter) if child.type != "modifiers"), "")
    dimensions = "[]" if parameter.type == "spread_parameter" else node_text(child_field(parameter, "dimensions"))
    return re.sub(r"<.*>|\s", "", declared + dimensions, flags=re.S).rpartition(".")[2]


def _read_import(node: Node) -> Iterator[Import]:
    target = re.sub(r"^import\s+(?:static\s+)?|[\s;]", "", node_text(node))
    yield Import(target, target.rpartition(".")[2].replace("*", ""), node_text(node))


def _is_test(method: Definition) -> bool:
    if method.has_attribute(_TEST_ANNOTATION):
        return True
    superclass = node_text(child_field(method.parent.node, "superclass")) if method.parent else ""
    is_junit3 = superclass.endswith("TestCase") and method.name.startswith("test")
    return is_junit3 and not named_children(child_field(method.node, "parameters"))


GRAMMAR = Grammar(
    module="tree_sitter_java",
    functions={"method_declaration", "constructor_declaration", "compact_constructor_declaration"},
    types={"annotation_type_declaration"},
    containers={"class_declaration", "interface_declaration", "enum_declaration", "record_declaration"},
    member_lists={"class_body", "interface_body", "enum_body_declarations"},
    values={"field_declaration", "constant_declaration", "local_variable_declaration"},
    imports={"import_declaration"},
    headers={"package_declaration"},
    attributes={"annotation", "marker_annotation"},
    doc_comments=("/**",),
    member_wrapper="class Wrapper {",
    identify=_identify,
    read_import=_read_import,
    is_method=lambda function: True,
    is_test=_is_test,
    assertion=r"\bassert\w*\b(?! *\(? *true *[,;)])|\b(?:fail|verify\w*|expect\w*) *\(|\bexpected(?:Exceptions)? *=",
    skip=r"@(?:\w+\.)*(?:Disabled|Enabled|Ignore)\w*|\bassum(?:e[A-Z]\w*|ingThat)\(|\benabled *= *false",
    stub=r"""throw new [\w.]*(?:NotImplemented\w*\(.*\)|"""
    r"""\("(?i:[^"]*(?:not (?:yet )?implemented|unimplemented|not supported yet|\btodo\b))[^"]*"\));""",
)
