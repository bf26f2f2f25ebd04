"""Keeps a Go file's imports compilable after an edit: Go refuses one that is missing, unused or repeated."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.core.text import split_lines_keepends
from selfcorrect.core.tree import Tree
from selfcorrect.languages.go import modules
from selfcorrect.languages.go.grammar import GRAMMAR, default_package_name
from selfcorrect.languages.treesitter import Import, parse
from selfcorrect.languages.treesitter_nodes import child_field, node_text, walk

if TYPE_CHECKING:
    from tree_sitter import Node

# Only packages whose name is theirs alone: `rand` and `template` each stand for two.
_STANDARD_PACKAGES = """
bufio bytes cmp container/heap container/list context crypto/md5 crypto/sha1 crypto/sha256 embed encoding/base64
encoding/binary encoding/csv encoding/hex encoding/json encoding/xml errors flag fmt io io/fs iter log log/slog maps
math math/big math/bits net net/http net/http/httptest net/url os os/exec os/signal path path/filepath reflect regexp
runtime slices sort strconv strings sync sync/atomic syscall testing text/tabwriter time unicode unicode/utf8 unsafe
"""
STANDARD_PACKAGES = {default_package_name(path): path for path in _STANDARD_PACKAGES.split()}


@dataclass(frozen=True)
class _Entry:
    """An import with its lines, which hold its comments, as they would stand in a group."""

    imported: Import
    lines: tuple[str, ...]

    @property
    def is_standard(self) -> bool:
        return "." not in self.imported.target.partition("/")[0]


def find_missing_imports(tree: Tree, path: str) -> str:
    """Return an import line for each package that a file uses without importing, if the name leaves no doubt.

    It is a package that another file of the same package imports, or else one of the standard library.
    """
    root = parse(GRAMMAR, tree.text(path))
    qualifiers, other_names = _used_names(root)
    missing = qualifiers - other_names - {each.name for each in _imports(root)}
    if root.has_error or not missing:
        return ""
    siblings = [other for other in modules.files_by_folder(tree).get(posixpath.dirname(path), ()) if other != path]
    sources = {name: {f'import "{target}"'} for name, target in STANDARD_PACKAGES.items()}
    beside = {each for other in siblings for each in _imports(parse(GRAMMAR, tree.text(other)))}
    sources |= {name: {each.source for each in beside if each.name == name} for name in {each.name for each in beside}}
    missing -= {name for other in siblings for name in modules.declared_names(tree, other)}
    return "".join(f"{min(sources[name])}\n" for name in sorted(missing) if len(sources.get(name, ())) == 1)


def tidy_imports(text: str, before: str) -> str:
    """Return an edited file without unused or repeated imports, and with the new ones in its import group."""
    root, old_root = parse(GRAMMAR, text), parse(GRAMMAR, before)
    # The comment above `import "C"` is C code, so that declaration has to stay as it is.
    declarations = [
        node for node in root.named_children if node.type in GRAMMAR.imports and '"C"' not in node_text(node)
    ]
    lines = split_lines_keepends(text)
    if root.has_error or not all(_has_own_lines(node, lines) for node in declarations):
        return text
    blocks = [block for node in declarations for block in _blocks(node, lines)]
    entries = [entry for block in blocks for entry in block]
    old = set(_imports(old_root))
    used, used_before = _used_names(root)[0], _used_names(old_root)[0]
    unexplained = used - {entry.imported.name for entry in entries} - _used_names(root)[1]

    def is_unused(entry: _Entry) -> bool:
        name = entry.imported.name
        # A package's name need not be the end of its path, so a qualifier that nothing else explains may be this one.
        return bool(name) and name not in used and (name in used_before or name in STANDARD_PACKAGES or not unexplained)

    # Of two imports with one name, the edit's is meant.
    by_name = {
        entry.imported.name or entry.imported: entry for entry in sorted(entries, key=lambda e: e.imported not in old)
    }
    kept = [entry for entry in by_name.values() if not is_unused(entry)]
    if len(kept) == len(entries) and (len(declarations) < 2 or all(entry.imported in old for entry in entries)):
        return text

    groups = [[entry for entry in block if entry in kept and entry.imported in old] for block in blocks]
    groups = [group for group in groups if group]
    for entry in (entry for entry in kept if entry.imported not in old):
        if not (fitting := [group for group in groups if group[0].is_standard == entry.is_standard]):
            fitting = [[]]
            groups.insert(0 if entry.is_standard else len(groups), fitting[0])
        fitting[0].append(entry)
        fitting[0].sort(key=lambda each: each.imported.target)
    for node in reversed(declarations):
        start, end = node.start_point[0], node.end_point[0] + 1
        replacement = _render(groups, was_group=end - start > 1) if node is declarations[0] else []
        has_gap = not replacement and start > 0 and not lines[start - 1].strip()
        is_followed = end < len(lines) and bool(lines[end].strip()) and not lines[end].startswith("import")
        lines[start - (has_gap and not is_followed) : end] = replacement
    return "".join(lines)


def _render(groups: list[list[_Entry]], *, was_group: bool) -> list[str]:
    lines = [line for group in groups for line in (*(line for entry in group for line in entry.lines), "")][:-1]
    if len(lines) == 1 and not was_group:
        return [f"import {lines[0]}\n"]
    return ["import (\n", *(f"\t{line}\n" if line else "\n" for line in lines), ")\n"] if lines else []


def _blocks(declaration: Node, lines: list[str]) -> list[list[_Entry]]:
    """Return the imports of a declaration, split at its blank lines."""
    imports = list(GRAMMAR.read_import(declaration))
    rows = [node.start_point[0] for node in walk(declaration) if node.type == "import_spec"]
    blocks: list[list[_Entry]] = [[]]
    previous = declaration.start_point[0]
    for imported, row in zip(imports, rows, strict=True):
        above = [line.strip() for line in lines[previous + 1 : row]]
        if "" in above:
            blocks.append([])
        spec, own = imported.source.removeprefix("import "), lines[row].strip().removeprefix("import ")
        is_alone = rows.count(row) == 1 and own.startswith(spec) and own[len(spec) :].strip()[:2] in ("", "//")
        blocks[-1].append(_Entry(imported, (*filter(None, above), own if is_alone else spec)))
        previous = row
    return blocks


def _has_own_lines(node: Node, lines: list[str]) -> bool:
    rest = lines[node.end_point[0]].encode(errors="replace")[node.end_point[1] :].strip()
    return node.start_point[1] == 0 and rest[:2] in (b"", b"//")


def _imports(root: Node) -> list[Import]:
    return [each for node in root.named_children if node.type in GRAMMAR.imports for each in GRAMMAR.read_import(node)]


def _used_names(root: Node) -> tuple[set[str], set[str]]:
    """Return the names that stand before a dot, and those that stand anywhere else and so are not packages."""
    qualifiers, others, seen = set[str](), set[str](), set[int]()
    for node in walk(root, lambda node: node.type not in GRAMMAR.imports):
        if node.type in ("selector_expression", "qualified_type"):
            first = child_field(node, "operand") or child_field(node, "package")
            if first and first.type.endswith("identifier"):
                qualifiers.add(node_text(first))
                seen.add(first.id)
        elif node.type in ("identifier", "type_identifier") and node.id not in seen:
            others.add(node_text(node))
    return qualifiers, others
