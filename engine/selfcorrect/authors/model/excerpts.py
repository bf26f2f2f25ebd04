"""Showing a model as much of a file as it needs."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from selfcorrect.core.outline import Outline, Statement
from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.project.secrets import is_hidden_from_models
from selfcorrect.validator.toolchains import Toolchain

_SHORT_FILE = 60


@dataclass(frozen=True)
class Excerpt:
    path: str
    code: str
    language: str
    whole: bool = True
    is_padded: bool = False
    """It holds definitions that have no bearing on the question."""


Views = tuple[Excerpt, ...]
"""Ways to show one file, from the fullest to the shortest."""


@dataclass(frozen=True)
class Viewer:
    tree: Tree
    toolchain: Toolchain

    def whole(self, path: str) -> Views:
        """For a file that is to be changed in places not yet known."""
        return self._views(path, self.tree.text(path), self._signatures(path))

    def interface(self, path: str) -> Views:
        """For a file that is only used. A small model would copy its bodies."""
        return self._views(path, self._signatures(path) or self.tree.text(path))

    def around(self, path: str, names: Collection[str | None], hidden: Collection[str] = ()) -> Views:
        """The named definitions, first with what they refer to and then alone. None names the file's top level."""
        outline = self._outline(path)
        definitions = outline.definitions()
        chosen = {definitions[name] for name in names if name in definitions}
        if None in names:
            chosen |= {each for each in outline.statements if not each.is_definition}
        words = set(re.findall(r"\w+", "".join(_code(outline, each) for each in chosen))) | {"__init__", "constructor"}
        nearby = [
            *outline.statements,
            *(member for each in outline.statements if chosen & set(each.members) for member in each.members),
        ]
        used = {each for each in nearby if words & set(each.names) and not each.members}
        gone = {definitions[name] for name in hidden if name in definitions}
        everything = set(outline.statements) if len(outline.lines) <= _SHORT_FILE or not outline.statements else set()
        choices = (everything, chosen | used, chosen | {each for each in used if each.kind == "import"})
        texts = ["".join(_select(outline, outline.statements, shown, gone)).lstrip("\n") for shown in choices if shown]
        views = self._views(path, *(texts if outline.statements else [self.tree.text(path)]))
        is_padded = len(views) > 1 and any(each.is_definition for each in everything - chosen - used)
        return (replace(views[0], is_padded=True), *views[1:]) if is_padded else views

    def signature(self, path: str, name: str) -> str:
        outline = self._outline(path)
        found = outline.definitions().get(name)
        return "".join(outline.lines[found.start : found.body]) if found and not found.broken else ""

    def _signatures(self, path: str) -> str:
        outline = self._outline(path)
        return "".join(_heads(outline, outline.statements))

    def _views(self, path: str, *texts: str) -> Views:
        if path in self.tree and is_hidden_from_models(path, self.tree[path].data):
            return ()
        full = self.tree.text(path)
        shortest = next((text for text in reversed(texts) if text.strip()), "")
        options = dict.fromkeys(text for text in (*texts, clip(shortest, 6000), clip(shortest, 1500)) if text.strip())
        language = self.toolchain.fences[0] if self.toolchain.is_source(path) else ""
        return tuple(Excerpt(path, text, language, whole=text.strip() == full.strip()) for text in options)

    def _outline(self, path: str) -> Outline:
        return self.toolchain.outline(self.tree.text(path) if self.toolchain.is_source(path) else "")


def _code(outline: Outline, statement: Statement) -> str:
    """Without its docstring, whose "see also" names what it does not use."""
    if statement.kind != "function" or statement.broken:
        return outline.text(statement)
    return "".join((*outline.lines[statement.start : statement.doc], *outline.lines[statement.body : statement.end]))


def _select(
    outline: Outline, statements: tuple[Statement, ...], shown: set[Statement], gone: set[Statement], top: int = 0
) -> Iterator[str]:
    """Nothing marks the gaps: a model would copy the marks into its reply."""
    for statement in statements:
        lead, top = outline.lines[top : statement.start], statement.end
        inside = set(_descendants(statement))
        if statement in gone or not (statement in shown or inside & shown):
            continue
        yield from lead
        if statement in shown and not inside & gone:
            yield outline.text(statement)
        else:
            yield from outline.lines[statement.start : statement.doc]
            yield from _select(
                outline, statement.members, shown | inside if statement in shown else shown, gone, statement.doc
            )
            yield from outline.lines[statement.members[-1].end : statement.end]


def _descendants(statement: Statement) -> Iterator[Statement]:
    for member in statement.members:
        yield member
        yield from _descendants(member)


def _heads(outline: Outline, statements: tuple[Statement, ...]) -> Iterator[str]:
    for statement in statements:
        if statement.is_definition:
            yield from outline.lines[statement.start : statement.doc]
            if statement.body - statement.doc == 1:
                yield outline.lines[statement.doc]
            yield from _heads(outline, statement.members)
        elif statement.kind == "assignment" and statement.end - statement.start == 1:
            yield outline.text(statement)
