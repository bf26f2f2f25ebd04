"""An `Edit`, the small change to one file that the search tries, and the values that describe one."""

from collections.abc import Iterable
from dataclasses import dataclass

from selfcorrect.core.tree import Tree


@dataclass(frozen=True)
class FunctionSpan:
    """The character range of a function in its file, which lets the function be compiled alone."""

    start: int
    end: int
    owner: str | None
    """The class that it is a method of."""


@dataclass(frozen=True)
class Edit:
    """A replacement of the characters from `start` to `end` of a file by `text`.

    The field names are stored in the journal and read by the drivers in the sandbox.
    """

    path: str
    start: int
    end: int
    text: str
    line: int
    """The line that must run for the edit to have an effect."""
    odds: float
    """How common the mistake is that the edit fixes, from 0 to 1. More than 1 if the edit is certain."""
    removes: bool = False
    """Whether the edit deletes behaviour. Such edits rank last."""
    function: FunctionSpan | None = None
    """The outermost function whose body holds the edit."""
    suspicion: float = 1
    """How likely `line` is to be at fault."""

    @property
    def is_certain(self) -> bool:
        """Whether the edit follows from the code itself, as the import of an undefined name does."""
        return self.odds > 1

    @property
    def priority(self) -> float:
        """The score by which edits are tried, the highest first."""
        return self.odds * self.suspicion

    def apply_to_text(self, text: str) -> str:
        return text[: self.start] + self.text + text[self.end :]

    def apply_to_tree(self, tree: Tree) -> Tree:
        return tree.with_text(self.path, self.apply_to_text(tree.text(self.path)))


def apply_edits(edits: Iterable[Edit], tree: Tree) -> Tree:
    """Apply edits in order. The positions of each refer to the text that the previous edit left."""
    for edit in edits:
        tree = edit.apply_to_tree(tree)
    return tree


@dataclass(frozen=True)
class FailureHints:
    """Values that the failing checks mention, and that the code may have been meant to hold."""

    strings: tuple[str, ...] = ()
    numbers: tuple[float, ...] = ()
