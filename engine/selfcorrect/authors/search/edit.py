"""A small change to one file, as edit search tries them."""

from collections.abc import Iterable
from dataclasses import dataclass

from selfcorrect.core.tree import Tree


@dataclass(frozen=True)
class FunctionSpan:
    """Where a function lies in its file's text, so that it can be compiled alone."""

    start: int
    end: int
    owner: str | None
    """The class that it is a method of."""


@dataclass(frozen=True)
class Edit:
    """Puts `text` in place of the characters from `start` to `end`."""

    path: str
    start: int
    end: int
    text: str
    line: int
    """The line whose running makes it matter."""
    odds: float
    """How usual the mistake is that it mends, from 0 to 1. More than 1 if it is no guess."""
    removes: bool = False
    function: FunctionSpan | None = None
    """The outermost one whose body holds it."""
    suspicion: float = 1
    """Of its line."""

    @property
    def is_certain(self) -> bool:
        """It follows from the code itself, as the import of an undefined name does."""
        return self.odds > 1

    @property
    def priority(self) -> float:
        return self.odds * self.suspicion

    def apply_to_text(self, text: str) -> str:
        return text[: self.start] + self.text + text[self.end :]

    def apply_to_tree(self, tree: Tree) -> Tree:
        return tree.with_text(self.path, self.apply_to_text(tree.text(self.path)))


def apply_edits(edits: Iterable[Edit], tree: Tree) -> Tree:
    """Each edit is to the text that the one before it left."""
    for edit in edits:
        tree = edit.apply_to_tree(tree)
    return tree


@dataclass(frozen=True)
class FailureHints:
    """Values that the failing checks mention, and that the code may have been meant to hold."""

    strings: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
