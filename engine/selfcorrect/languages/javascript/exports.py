"""Preserves a file's exports when a model's reply leaves them out or writes them in another style."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.core.outline import Outline, Statement
from selfcorrect.languages.javascript.imports import is_es_module
from selfcorrect.languages.javascript.outline import EXPORT_LIST, MODULE_EXPORTS, classify_statement, parse_outline
from selfcorrect.languages.javascript.syntax import named_children, parse
from selfcorrect.languages.treesitter_nodes import child_field, node_text

if TYPE_CHECKING:
    from tree_sitter import Node

_EXPORT_KEYWORD = re.compile(r"export (?:default )?")
_EXPORT_ASSIGNMENT = re.compile(r"(?:module\.exports(?:\.[\w$]+)?|exports\.[\w$]+)\s*=\s*")
_DECLARATION = re.compile(r"^(?:const|let|var) [\w$]+\s*=\s*")
_BARE_CLASS = re.compile(r"class [\w$]+\s*\{\s*")


def preserve_exports(code: str, before: str) -> str:
    """Rewrite a reply so that, once spliced in, the file still exports all that it did, in its own style.

    Args:
        code: The model's code for the file.
        before: The file's current text.
    """
    old, new = parse_outline(before), parse_outline(code)
    if not any(_export_prefix(old, statement) for statement in old.statements) or _keeps_exports(old, new):
        return code
    return _ExportRewriter(old, new, is_es_module(before)).rewrite()


def _keeps_exports(old: Outline, new: Outline) -> bool:
    """Return whether a reply has each of the file's exports in the same form, but for names that are not defined."""
    counterparts = {(statement.names, statement.role): statement for statement in new.statements}
    defined = {name for statement in old.statements for name in statement.names}
    for statement in old.statements:
        if not (prefix := _export_prefix(old, statement)):
            continue
        counterpart = counterparts.get((statement.names, statement.role))
        if not counterpart or _export_prefix(new, counterpart) != prefix:
            return False
        if len(counterpart.members) < len(statement.members):  # the class may be abridged, its header too
            return False
        if _is_export_list(statement) and _is_export_list(counterpart):
            entries = _entries(old, statement) or {}
            needed = {name for name, text in entries.items() if name != text or name in defined}
            if not needed <= (_entries(new, counterpart) or {}).keys():
                return False
    return is_es_module("".join(old.lines)) == is_es_module("".join(new.lines))


@dataclass(frozen=True)
class _ExportRewriter:
    """Rewrites a reply (`new`) to match the exports of the file (`old`).

    An "export list" is a statement such as `module.exports = { a, b }` or `export { a, b }`.
    """

    old: Outline
    new: Outline
    is_module: bool

    def rewrite(self) -> str:
        lines = list(self.new.lines)
        export_lists = [statement for statement in self.new.statements if self._is_mergeable(statement)]
        added: dict[str, str] = {}
        for statement in export_lists:
            added |= _entries(self.new, statement) or {}
        for statement in self.new.statements:
            if not statement.names or statement in export_lists:
                continue
            row = _head_row(statement)
            lines[row] = self._first_line(statement, self._counterpart(statement))
            if _export_prefix(self.new, statement).startswith("export ") and not lines[row].startswith("export "):
                added |= {name: name for name in statement.names}
        for statement in export_lists:
            lines[statement.start : statement.end] = [""] * (statement.end - statement.start)
        merged = self._render_list(added)
        return "".join(lines).rstrip("\n") + "\n" + merged + self._omitted_exports(has_list=bool(merged))

    @property
    def _old_entries(self) -> dict[str, str]:
        if not self._old_list:
            return {}
        return _entries(self.old, self._old_list) or {}

    @property
    def _old_list(self) -> Statement | None:
        return next((statement for statement in reversed(self.old.statements) if _is_export_list(statement)), None)

    def _is_mergeable(self, statement: Statement) -> bool:
        """Return whether a statement of the reply is an export list that should be merged with the file's.

        A change from `module.exports = add` to `{ add }`, or back, is not merged: it loses nothing and may be the fix.
        """
        if not _is_export_list(statement) or (entries := _entries(self.new, statement)) is None:
            return False
        if self._old_list is None:
            return True
        old_entries = _entries(self.old, self._old_list)
        return (
            old_entries is not None
            and _is_braced(self.old, self._old_list)
            and (_is_braced(self.new, statement) or bool(old_entries.keys() - entries.keys()))
        )

    def _counterpart(self, statement: Statement) -> Statement | None:
        matches = (old for old in self.old.statements if (old.names, old.role) == (statement.names, statement.role))
        return next(matches, None)

    def _first_line(self, statement: Statement, replaced: Statement | None) -> str:
        """Return the first line of a reply's statement, exported in the same way as the statement that it replaces."""
        line, new_prefix = self.new.lines[_head_row(statement)], _export_prefix(self.new, statement)
        bare, old_prefix = line.removeprefix(new_prefix), _export_prefix(self.old, replaced) if replaced else ""
        if (
            _is_export_list(statement)
            or statement.method
            or statement.kind == "import"
            or statement.names == ("default",)
        ):
            return line
        if replaced and replaced.members and replaced.doc - replaced.head == 1 and _BARE_CLASS.fullmatch(bare):
            return self.old.lines[replaced.head]
        if old_prefix.startswith("export "):
            if new_prefix:  # a change between a named and a default export may be the fix
                return line
            if _DECLARATION.match(bare):  # `export default const` is not valid
                return old_prefix.replace("default ", "") + bare
            return old_prefix + bare
        if old_prefix and not _EXPORT_ASSIGNMENT.match(new_prefix):
            return old_prefix + _DECLARATION.sub("", bare)
        is_other_style = new_prefix.startswith("export ") and (
            not self.is_module or statement.names[0] in self._old_entries
        )
        return bare if is_other_style else line

    def _render_list(self, added: dict[str, str]) -> str:
        """Return one export list with the old entries and the added ones, or "" if nothing is added."""
        inline = {
            name for statement in self.old.statements if _export_prefix(self.old, statement) for name in statement.names
        }
        inline |= {name.rpartition("exports.")[2] for name in inline}
        old_entries = self._old_entries
        entries = old_entries | {name: text for name, text in added.items() if name not in inline}
        if entries == old_entries:
            return ""
        if not self.is_module and not (self._old_list and _is_braced(self.old, self._old_list)):
            return "".join(f"module.exports.{name} = {name};\n" for name in entries if name not in old_entries)
        opening = "export" if self.is_module else "module.exports ="
        if any("\n" in text for text in entries.values()) or len(", ".join(entries.values())) > 80:
            body = "".join(f"  {text},\n" for text in entries.values())
            return f"\n{opening} {{\n{body}}};\n"
        return f"\n{opening} {{ {', '.join(entries.values())} }};\n"

    def _omitted_exports(self, *, has_list: bool) -> str:
        """Return the export statements that would be lost because the reply rewrites a script.

        Splicing such a reply drops every statement that is not a definition and is not in the reply.
        """
        if not any(statement.kind in ("main", "demo", "other") for statement in self.new.statements):
            return ""
        in_reply = {statement.names for statement in self.new.statements if not self._is_mergeable(statement)}
        if has_list:
            in_reply |= {(MODULE_EXPORTS,), (EXPORT_LIST,)}
        omitted = (
            statement
            for statement in self.old.statements
            if not statement.is_definition and statement.names not in in_reply
        )
        return "".join(
            self.old.text(statement).rstrip("\n") + "\n" for statement in omitted if _export_prefix(self.old, statement)
        )


def _head_row(statement: Statement) -> int:
    return statement.head if statement.is_definition else statement.start


def _export_prefix(outline: Outline, statement: Statement) -> str:
    """Return the text that exports a statement, such as `export default ` or `exports.add = `, or "" if none."""
    line = outline.lines[_head_row(statement)]
    match = _EXPORT_KEYWORD.match(line) or _EXPORT_ASSIGNMENT.match(line)
    return match[0] if match else ""


def _is_export_list(statement: Statement) -> bool:
    return statement.names in ((MODULE_EXPORTS,), (EXPORT_LIST,)) and not statement.role and not statement.is_definition


def _exported_value(outline: Outline, statement: Statement) -> Node | None:
    return classify_statement(named_children(parse(outline.text(statement)))[0]).value


def _is_braced(outline: Outline, statement: Statement) -> bool:
    return node_text(_exported_value(outline, statement)).startswith("{")


def _entries(outline: Outline, statement: Statement) -> dict[str, str] | None:
    """Map each name in an export list to the text of its entry. Return None if the export is not a list of names."""
    value = _exported_value(outline, statement)
    if not value or value.type not in ("identifier", "object", "export_clause"):
        return None
    entries = [value] if value.type == "identifier" else named_children(value)
    keys = (
        child_field(entry, "alias") or child_field(entry, "key") or child_field(entry, "name") or entry
        for entry in entries
    )
    return dict(zip(map(node_text, keys), map(node_text, entries), strict=True))
