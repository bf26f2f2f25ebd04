"""The shape of a source file, in terms that hold for any language."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

StatementKind = Literal["function", "class", "import", "assignment", "docstring", "main", "demo", "other"]


@dataclass(frozen=True)
class Statement:
    """Whole lines, counted from 0: decorators from `start`, signature from `head`, then `doc`, `body` and `end`."""

    kind: StatementKind
    start: int
    end: int
    shape: str
    """Equal for the same code in another layout. For an import, a word for each thing that it brings."""
    names: tuple[str, ...] = ()
    """What it binds."""
    role: str = ""
    """Tells apart definitions that share a name, such as a property and its setter."""
    head: int = 0
    doc: int = 0
    body: int = 0
    members: tuple["Statement", ...] = ()
    broken: bool = False
    is_stub: bool = False
    """A definition with a placeholder for a body."""
    method: bool = False
    """A function that makes sense only in a class."""

    @property
    def is_definition(self) -> bool:
        return self.kind in ("function", "class")

    def contains_line(self, line: int) -> bool:
        """`line` is counted from 1, as in a traceback."""
        return self.start < line <= self.end


@dataclass(frozen=True)
class Outline:
    lines: tuple[str, ...]
    statements: tuple[Statement, ...]
    string_lines: frozenset[int] = frozenset()
    """Lines inside a string, whose indentation is data."""

    def text(self, statement: Statement) -> str:
        return "".join(self.lines[statement.start : statement.end])

    def text_without(self, statement: Statement) -> str:
        above, below = "".join(self.lines[: statement.start]), "".join(self.lines[statement.end :])
        return above + below.lstrip("\n") if below.strip() else above.rstrip("\n") + "\n"

    def definitions(self) -> dict[str, Statement]:
        """Functions, classes and their members, by dotted name."""
        return dict(_definitions(self.statements, ""))

    def name_at(self, line: int) -> str | None:
        """The innermost definition that holds a line."""
        return ".".join(found.names[0] for found in self.enclosing_definitions(line)) or None

    def enclosing_definitions(self, line: int) -> Iterator[Statement]:
        """The definitions that hold a line, the outermost first."""
        level = self.statements
        while index := bisect_left(level, line, key=lambda each: each.start):
            if not ((found := level[index - 1]).is_definition and found.contains_line(line)):
                return
            yield found
            level = found.members


def _definitions(statements: tuple[Statement, ...], prefix: str) -> Iterator[tuple[str, Statement]]:
    for statement in statements:
        if statement.is_definition:
            name = prefix + statement.names[0]
            yield name, statement
            yield from _definitions(statement.members, f"{name}.")
