"""Describes Rust's syntax for `languages.treesitter`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from selfcorrect.languages.treesitter import Grammar, Import
from selfcorrect.languages.treesitter_nodes import child_field, named_children, node_text

if TYPE_CHECKING:
    from tree_sitter import Node


def _identify(node: Node) -> tuple[tuple[str, ...], str]:
    """Name an `impl` block after its type, so that a method is `Type.method`. The role holds the trait."""
    if node.type == "impl_item":
        target, trait = ("".join(node_text(child_field(node, field)).split()) for field in ("type", "trait"))
        words = re.findall(r"\w+", re.sub(r"<.*", "", node_text(child_field(node, "type")), flags=re.S))
        arguments = re.sub(r"\b[A-Z]\b|'\w+|[<>,]", "", target.partition("<")[2])  # `S<u8>` is not `S<u16>`
        return (words[-1] if words else target,), f"impl {re.sub(r'^(?:[a-z_]+::)+', '', trait)} {arguments}".strip()
    if node.type == "inner_attribute_item":
        return ("".join(node_text(node).split()),), ""
    name = node_text(child_field(node, "name"))
    return (name,) if name else (), {"mod_item": "mod", "macro_definition": "macro"}.get(node.type, "")


def _read_import(node: Node) -> Iterator[Import]:
    if node.type == "extern_crate_declaration":
        crate = node_text(child_field(node, "name"))
        yield Import(crate, node_text(child_field(node, "alias")) or crate, node_text(node))
        return
    visibility = "".join(f"{node_text(child)} " for child in node.children if child.type == "visibility_modifier")
    for path, alias in _use_paths(child_field(node, "argument"), ""):
        name = alias or path.rpartition("::")[2]
        source = f"{visibility}use {path}{f' as {alias}' if alias else ''};"
        yield Import(path, "" if name in ("*", "_") else name, source)


def _use_paths(node: Node | None, prefix: str) -> Iterator[tuple[str, str]]:
    """Yield the full path and the alias of each leaf of a `use` tree."""
    if node is None:
        return
    if node.type == "scoped_use_list":
        yield from _use_paths(child_field(node, "list"), f"{prefix}{node_text(child_field(node, 'path'))}::")
    elif node.type == "use_list":
        for child in named_children(node):
            yield from _use_paths(child, prefix)
    else:
        path = child_field(node, "path") if node.type == "use_as_clause" else node
        yield (prefix + node_text(path)).removesuffix("::self"), node_text(child_field(node, "alias"))


GRAMMAR = Grammar(
    module="tree_sitter_rust",
    functions={"function_item", "function_signature_item"},
    types={"struct_item", "enum_item", "union_item", "macro_definition"},
    containers={"impl_item", "trait_item", "mod_item"},
    member_lists={"declaration_list"},
    values={"const_item", "static_item", "type_item", "associated_type"},
    imports={"use_declaration", "extern_crate_declaration"},
    headers={"inner_attribute_item"},
    attributes={"attribute_item"},
    doc_comments=("///", "/**"),
    identify=_identify,
    read_import=_read_import,
    is_method=lambda function: bool(re.search(r"\b[Ss]elf\b(?!::)", node_text(function).partition("{")[0])),
    is_test=lambda function: function.has_attribute(r"#\[\s*(?:\w+::)*(?:test|rstest|test_case)\b"),
    is_test_only=lambda definition: definition.has_attribute(r"#\[\s*cfg\(\s*(?:all\(\s*)?test\b"),
    assertion=r"\b\w*assert\w*!?\s*[({\[]|\b(?:panic|unreachable)!|\.(?:unwrap|expect)_err\(|#\[should_panic",
    skip=r"#\[(?:ignore\b|cfg_attr\(.*\bignore\b|cfg\((?!test\)))",
    stub=r"""(?:(?:todo|unimplemented)!\(.*\)|panic!\("(?i:[^"]*(?:not (?:yet )?implemented|\btodo\b))[^"]*"\));?""",
)
