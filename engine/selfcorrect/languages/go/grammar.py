"""Describes Go's syntax for `languages.treesitter`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfcorrect.languages.treesitter import Definition, Grammar, Import
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

_SPECS = ("type_spec", "type_alias", "var_spec", "const_spec")
_TEST_NAME = re.compile(r"(?:Test|Fuzz|Example)(?![a-z])\w*")
_EXAMPLE_OUTPUT = re.compile(r"(?://|/\*)\s*(?:unordered )?output:", re.I)


def default_package_name(import_path: str) -> str:
    """Return the name that a package most likely has, by the conventions that `goimports` also assumes."""
    last = re.sub(r"/v\d+$", "", import_path).rpartition("/")[2].removeprefix("go-")
    return re.split(r"\W", last)[0]


def _identify(node: Node) -> tuple[tuple[str, ...], str]:
    """Name a method `Type.Method`, since it stands outside its type."""
    if name := node_text(child_field(node, "name")):
        receiver = child_field(node, "receiver")
        owner = receiver and next((node_text(each) for each in walk(receiver) if each.type == "type_identifier"), "")
        return (f"{owner}.{name}" if owner else name,), ""
    specs = (each for each in walk(node, lambda each: each.type not in _SPECS) if each.type in _SPECS)
    names = tuple(node_text(name) for spec in specs for name in spec.children_by_field_name("name") if name.is_named)
    # A file may have any number of assertions such as `var _ io.Reader = (*T)(nil)`.
    return names, "".join(node_text(node).split()) if set(names) == {"_"} else ""


def _read_import(node: Node) -> Iterator[Import]:
    for spec in walk(node):
        if spec.type == "import_spec":
            path, alias = node_text(child_field(spec, "path"))[1:-1], node_text(child_field(spec, "name"))
            name = "" if alias in ("_", ".") else alias or default_package_name(path)
            yield Import(path, name, f"import {node_text(spec)}")


def _is_test(function: Definition) -> bool:
    if not _TEST_NAME.fullmatch(function.name):
        return False
    if function.name.startswith("Example"):  # without an expected output it is compiled, but not run
        return bool(_EXAMPLE_OUTPUT.search(node_text(child_field(function.node, "body"))))
    return bool(re.search(r"[*.][TF]\b", node_text(child_field(function.node, "parameters"))))


GRAMMAR = Grammar(
    module="tree_sitter_go",
    functions={"function_declaration", "method_declaration"},
    types={"type_declaration"},
    values={"var_declaration", "const_declaration"},
    imports={"import_declaration"},
    headers={"package_clause"},
    doc_comments=("//", "/*"),
    identify=_identify,
    read_import=_read_import,
    is_test=_is_test,
    assertion=(
        r"(?<!fmt)(?<!errors)\.(?:(?:Errorf?|Fatalf?)\((?!\))|Fail(?:Now)?\()|\b(?:assert|require|is|qt)\w*(?:\.\w+)*\("
        r"|\b(?:s|suite|c)\.(?:Assert|Check|Require|(?:Not)?(?:Equal|Nil|Empty|Contains)|NoError|True|False|Len)\w*\("
        r"|\b(?:Expect|So)\("
    ),
    skip=r"\.Skip(?:f|Now)?\(",
    stub=r"""(?i:(?:panic|return [\w", ]*(?:errors\.New|fmt\.Errorf))\(["`][^"`]*"""
    r"""(?:not (?:yet )?implemented|unimplemented|implement me|\btodo\b)[^"`]*["`]\))""",
)
