"""Tracks which parts of the user's files a request showed. A reply may replace only those."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.excerpts import Excerpt
from selfcorrect.core.outline import Outline, Statement
from selfcorrect.core.proposal import Target
from selfcorrect.core.tree import Tree

_MANIFEST = re.compile(r"(?:^|/)(?:requirements[\w.-]*\.txt|package\.json|pyproject\.toml)$")


@dataclass(frozen=True)
class Shown:
    """What one request held, after it was fitted to the window."""

    excerpts: Sequence[Excerpt]
    redrafted: Target | None = None
    """The definition that was hidden on purpose, so that it is written anew."""


@dataclass(frozen=True)
class Visibility:
    task: Task
    tree: Tree
    """The tree that the request was made from."""
    shown: Shown | None
    """None stands for the whole tree."""

    def may_replace(self, path: str) -> bool:
        """Whether a reply may replace or delete the whole file."""
        contract = self.task.contract
        if self.shown is None or path not in self.tree or not contract.base.text(path).strip():
            return True
        # The validator rejects any change to a frozen file, and the attempt should be reported as a violation.
        return contract.frozen.get(path) == contract.base[path] or any(each.whole for each in self._excerpts(path))

    def may_edit(self, path: str) -> bool:
        """Whether any part of the file was shown."""
        return self.may_replace(path) or bool(self._excerpts(path)) or self._redrafted(path) is not None

    def has_seen(self, path: str, text: str) -> bool:
        """Whether these whole lines were shown, one after another."""
        lines = "\n" + text.strip("\n") + "\n"
        return self.may_replace(path) or any(lines in f"\n{each.code}\n" for each in self._excerpts(path))

    def only_adds_dependencies(self, path: str, text: str) -> bool:
        """Whether `text` is a manifest with every line kept. Requests show none, yet code needs packages."""
        old, new = ([line.rstrip(", ") for line in each.split("\n")] for each in (self.tree.text(path), text))
        remaining = iter(new)
        return bool(_MANIFEST.search(path)) and all(line in remaining for line in old if line)

    def unseen(self, path: str, outline: Outline) -> frozenset[Statement]:
        """The user's statements that were not shown in full. A class whose header was shown counts by its members."""
        if self.may_replace(path):
            return frozenset()
        original = self.task.toolchain.outline(self.task.contract.base.text(path))
        return frozenset(self._unseen(path, outline, outline.statements, original, ""))

    def _unseen(
        self, path: str, outline: Outline, statements: Sequence[Statement], original: Outline, prefix: str
    ) -> Iterator[Statement]:
        redrafted, known = self._redrafted(path), original.definitions()
        for statement in statements:
            name, text = prefix + statement.names[0] if statement.is_definition else "", outline.text(statement)
            is_models_own = bool(name) and name not in known
            is_stub = statement.kind == "function" and statement.hollow
            if name == redrafted or is_models_own or is_stub or self.has_seen(path, text):
                continue
            header = "".join(outline.lines[statement.start : statement.doc])
            if statement.members and (self.has_seen(path, header) or (redrafted or "").startswith(f"{name}.")):
                yield from self._unseen(path, outline, statement.members, original, f"{name}.")
            else:
                yield statement

    def _excerpts(self, path: str) -> list[Excerpt]:
        return [each for each in (self.shown.excerpts if self.shown else ()) if each.path == path]

    def _redrafted(self, path: str) -> str | None:
        target = self.shown and self.shown.redrafted
        return target.name if target and target.path == path else None
