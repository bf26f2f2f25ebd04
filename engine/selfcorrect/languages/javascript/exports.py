"""Keeping a file's exports when a reply leaves them out, or writes them in another way."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from selfcorrect.core.outline import Outline, Statement
from selfcorrect.languages.javascript.imports import is_es_module
from selfcorrect.languages.javascript.outline import EXPORT_LIST, MODULE_EXPORTS, classify_statement, parse_outline
from selfcorrect.languages.javascript.syntax import child_field, named_children, node_text, parse

if TYPE_CHECKING:
    from tree_sitter import Node

_KEYWORD = re.compile(r"export (?:default )?")
_ASSIGNED = re.compile(r"(?:module\.exports(?:\.[\w$]+)?|exports\.[\w$]+)\s*=\s*")
_DECLARED = re.compile(r"^(?:const|let|var) [\w$]+\s*=\s*")
_BARE_CLASS = re.compile(r"class [\w$]+\s*\{\s*")


def preserve_exports(code: str, before: str) -> str:
    """The reply, rewritten so that splicing it in exports all that the file did, in the file's own style."""
    old, new = parse_outline(before), parse_outline(code)
    if not any(_prefix(old, each) for each in old.statements):
        return code
    return _Exports(old, new, is_es_module(before)).rewrite()


@dataclass(frozen=True)
class _Exports:
    old: Outline
    new: Outline
    is_module: bool

    def rewrite(self) -> str:
        lines = list(self.new.lines)
        lists = [each for each in self.new.statements if self._is_mergeable(each)]
        added = {name: text for each in lists for name, text in (_entries(self.new, each) or {}).items()}
        for statement in (each for each in self.new.statements if each.names and each not in lists):
            at, was = _head(statement), self._counterpart(statement)
            lines[at] = self._first_line(statement, was)
            if _prefix(self.new, statement).startswith("export ") and not lines[at].startswith("export "):
                added |= {name: name for name in statement.names}
        for statement in lists:
            lines[statement.start : statement.end] = [""] * (statement.end - statement.start)
        merged = self._list(added)
        return "".join(lines).rstrip("\n") + "\n" + merged + self._left_out(has_list=bool(merged))

    @property
    def _old_list(self) -> Statement | None:
        return next((each for each in reversed(self.old.statements) if _is_list(each)), None)

    def _is_mergeable(self, statement: Statement) -> bool:
        """Going from `module.exports = add` to `{ add }`, or back, loses nothing and may be the very fix."""
        if not _is_list(statement) or (entries := _entries(self.new, statement)) is None:
            return False
        if self._old_list is None:
            return True
        had = _entries(self.old, self._old_list)
        return (
            had is not None
            and _is_braced(self.old, self._old_list)
            and (_is_braced(self.new, statement) or bool(had.keys() - entries.keys()))
        )

    def _counterpart(self, statement: Statement) -> Statement | None:
        same = (each for each in self.old.statements if (each.names, each.role) == (statement.names, statement.role))
        return next(same, None)

    def _first_line(self, statement: Statement, was: Statement | None) -> str:
        line, own = self.new.lines[_head(statement)], _prefix(self.new, statement)
        bare, prefix = line.removeprefix(own), _prefix(self.old, was) if was else ""
        if _is_list(statement) or statement.method or statement.kind == "import" or statement.names == ("default",):
            return line
        if was and was.members and was.doc - was.head == 1 and _BARE_CLASS.fullmatch(bare):
            return self.old.lines[was.head]
        if prefix.startswith("export "):
            # Named in place of default, or the other way, may be the very fix.
            return line if own else prefix.replace("default ", "" if _DECLARED.match(bare) else "default ") + bare
        if prefix and not _ASSIGNED.match(own):
            return prefix + _DECLARED.sub("", bare)
        listed = (_entries(self.old, self._old_list) or {}) if self._old_list else {}
        is_foreign = own.startswith("export ") and (not self.is_module or statement.names[0] in listed)
        return bare if is_foreign else line

    def _list(self, added: dict[str, str]) -> str:
        """One statement for the old list's entries and the new ones."""
        inline = {name for each in self.old.statements if _prefix(self.old, each) for name in each.names}
        inline |= {name.rpartition("exports.")[2] for name in inline}
        had = (_entries(self.old, self._old_list) if self._old_list else None) or {}
        entries = had | {name: text for name, text in added.items() if name not in inline}
        if entries == had:
            return ""
        if not self.is_module and not (self._old_list and _is_braced(self.old, self._old_list)):
            return "".join(f"module.exports.{name} = {name};\n" for name in entries if name not in had)
        opening = "export" if self.is_module else "module.exports ="
        if any("\n" in text for text in entries.values()) or len(", ".join(entries.values())) > 80:
            return f"\n{opening} {{\n{''.join(f'  {text},{chr(10)}' for text in entries.values())}}};\n"
        return f"\n{opening} {{ {', '.join(entries.values())} }};\n"

    def _left_out(self, *, has_list: bool) -> str:
        """A reply that rewrites a script supersedes the statements that it lacks."""
        if not any(each.kind in ("main", "demo", "other") for each in self.new.statements):
            return ""
        given = {each.names for each in self.new.statements if not self._is_mergeable(each)}
        given |= {(MODULE_EXPORTS,), (EXPORT_LIST,)} if has_list else set()
        lacking = (each for each in self.old.statements if not each.is_definition and each.names not in given)
        return "".join(self.old.text(each).rstrip("\n") + "\n" for each in lacking if _prefix(self.old, each))


def _head(statement: Statement) -> int:
    return statement.head if statement.is_definition else statement.start


def _prefix(shape: Outline, statement: Statement) -> str:
    line = shape.lines[_head(statement)]
    return found[0] if (found := _KEYWORD.match(line) or _ASSIGNED.match(line)) else ""


def _is_list(statement: Statement) -> bool:
    return statement.names in ((MODULE_EXPORTS,), (EXPORT_LIST,)) and not statement.role and not statement.is_definition


def _value(shape: Outline, statement: Statement) -> Node | None:
    return classify_statement(named_children(parse(shape.text(statement)))[0]).value


def _is_braced(shape: Outline, statement: Statement) -> bool:
    return node_text(_value(shape, statement)).startswith("{")


def _entries(shape: Outline, statement: Statement) -> dict[str, str] | None:
    """The text of each entry, by the name that it exports. None if what is exported is no list of names."""
    value = _value(shape, statement)
    if not value or value.type not in ("identifier", "object", "export_clause"):
        return None
    entries = [value] if value.type == "identifier" else named_children(value)
    keys = (
        child_field(each, "alias") or child_field(each, "key") or child_field(each, "name") or each for each in entries
    )
    return dict(zip(map(node_text, keys), map(node_text, entries), strict=True))
