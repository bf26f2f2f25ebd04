"""Tracks which parts of the user's files a request showed. A reply may replace only those.

Showing a model as much of a file as it needs.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from selfcorrect.authors.base import Task
from selfcorrect.core.outline import Outline, Statement
from selfcorrect.core.proposal import RepairTarget
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.languages import Language
from selfcorrect.project.credentials import is_hidden_from_models

_SHORT_FILE = 60


@dataclass(frozen=True)
class Excerpt:
    path: str
    code: str
    language: str
    whole: bool = True
    has_unrelated_code: bool = False
    """It holds definitions that have no bearing on the question."""


ExcerptOptions = tuple[Excerpt, ...]
"""Ways to show one file, from the fullest to the shortest."""


@dataclass(frozen=True)
class ExcerptBuilder:
    tree: Tree
    language: Language

    def whole_file(self, path: str) -> ExcerptOptions:
        """For a file that is to be changed in places not yet known."""
        return self._views(path, self.tree.text(path), self._signatures(path))

    def interface(self, path: str) -> ExcerptOptions:
        """For a file that is only used. A small model would copy its bodies."""
        return self._views(path, self._signatures(path) or self.tree.text(path))

    def definitions(self, path: str, names: Collection[str | None], hidden: Collection[str] = ()) -> ExcerptOptions:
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
        return (replace(views[0], has_unrelated_code=True), *views[1:]) if is_padded else views

    def signature(self, path: str, name: str) -> str:
        outline = self._outline(path)
        found = outline.definitions().get(name)
        return "".join(outline.lines[found.start : found.body]) if found and not found.broken else ""

    def _signatures(self, path: str) -> str:
        outline = self._outline(path)
        return "".join(_heads(outline, outline.statements))

    def _views(self, path: str, *texts: str) -> ExcerptOptions:
        if path in self.tree and is_hidden_from_models(path, self.tree[path].data):
            return ()
        full = self.tree.text(path)
        shortest = next((text for text in reversed(texts) if text.strip()), "")
        options = dict.fromkeys(
            text for text in (*texts, truncate(shortest, 6000), truncate(shortest, 1500)) if text.strip()
        )
        language = self.language.fence_tags[0] if self.language.is_source(path) else ""
        return tuple(Excerpt(path, text, language, whole=text.strip() == full.strip()) for text in options)

    def _outline(self, path: str) -> Outline:
        return self.language.outline(self.tree.text(path) if self.language.is_source(path) else "")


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


_MANIFEST = re.compile(r"(?:^|/)(?:requirements[\w.-]*\.txt|package\.json|pyproject\.toml)$")


@dataclass(frozen=True)
class ShownCode:
    """What one request held, after it was fitted to the window."""

    excerpts: Sequence[Excerpt]
    redrafted: RepairTarget | None = None
    """The definition that was hidden on purpose, so that it is written anew."""


@dataclass(frozen=True)
class EditScope:
    task: Task
    tree: Tree
    """The tree that the request was made from."""
    shown: ShownCode | None
    """None stands for the whole tree."""

    def may_replace(self, path: str) -> bool:
        """Whether a reply may replace or delete the whole file."""
        contract = self.task.contract
        if self.shown is None or path not in self.tree or not contract.base.text(path).strip():
            return True
        # The validator rejects any change to a frozen file, and the attempt should be reported as a violation.
        return contract.frozen_files.get(path) == contract.base[path] or any(
            each.whole for each in self._excerpts(path)
        )

    def may_edit(self, path: str) -> bool:
        """Whether any part of the file was shown."""
        return self.may_replace(path) or bool(self._excerpts(path)) or self._redrafted(path) is not None

    def was_shown(self, path: str, text: str) -> bool:
        """Whether these whole lines were shown, one after another."""
        lines = "\n" + text.strip("\n") + "\n"
        return self.may_replace(path) or any(lines in f"\n{each.code}\n" for each in self._excerpts(path))

    def only_adds_dependencies(self, path: str, text: str) -> bool:
        """Whether `text` is a manifest with every line kept. Requests show none, yet code needs packages."""
        old, new = ([line.rstrip(", ") for line in each.split("\n")] for each in (self.tree.text(path), text))
        remaining = iter(new)
        return bool(_MANIFEST.search(path)) and all(line in remaining for line in old if line)

    def unseen_statements(self, path: str, outline: Outline) -> frozenset[Statement]:
        """The user's statements that were not shown in full. A class whose header was shown counts by its members."""
        if self.may_replace(path):
            return frozenset()
        original = self.task.language.outline(self.task.contract.base.text(path))
        return frozenset(self._unseen(path, outline, outline.statements, original, ""))

    def _unseen(
        self, path: str, outline: Outline, statements: Sequence[Statement], original: Outline, prefix: str
    ) -> Iterator[Statement]:
        redrafted, known = self._redrafted(path), original.definitions()
        for statement in statements:
            name, text = prefix + statement.names[0] if statement.is_definition else "", outline.text(statement)
            is_models_own = bool(name) and name not in known
            is_stub = statement.kind == "function" and statement.is_stub
            if name == redrafted or is_models_own or is_stub or self.was_shown(path, text):
                continue
            header = "".join(outline.lines[statement.start : statement.doc])
            if statement.members and (self.was_shown(path, header) or (redrafted or "").startswith(f"{name}.")):
                yield from self._unseen(path, outline, statement.members, original, f"{name}.")
            else:
                yield statement

    def _excerpts(self, path: str) -> list[Excerpt]:
        return [each for each in (self.shown.excerpts if self.shown else ()) if each.path == path]

    def _redrafted(self, path: str) -> str | None:
        target = self.shown and self.shown.redrafted
        return target.name if target and target.path == path else None
