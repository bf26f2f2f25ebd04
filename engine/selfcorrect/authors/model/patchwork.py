"""Line-level edits that carry statements from a reply into a file, in the file's own indentation."""

from collections.abc import Sequence

from selfcorrect.core.outline import Outline, Statement

_COMMENTS = ("#", "//", "/*", "*")


def margin_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


class Patchwork:
    def __init__(self, old: Outline, new: Outline) -> None:
        self._old, self._new = old, new
        self._steps = _step(new), _step(old)
        self._edits: list[tuple[int, int, list[str]]] = []

    def text(self) -> str:
        lines, done = list[str](), 0
        for start, end, replacement in sorted(self._edits, key=lambda edit: edit[:2]):
            lines += self._old.lines[done:start]
            if lines and replacement and not lines[-1].endswith("\n"):
                lines[-1] += "\n"
            lines += replacement
            done = max(done, end)
        return "".join((*lines, *self._old.lines[done:]))

    def remove(self, old: Statement) -> None:
        self._edits.append((old.start, old.end, []))

    def replace(self, old: Statement, new: Statement, *, keep_decorators: bool) -> None:
        """Decorators and a docstring that the reply left out are kept."""
        lines = self._moved(new, margin_of(self._old.lines[old.start]))
        if old.kind == new.kind == "function":
            if new.doc == new.body < new.end and not new.broken and not old.broken:
                lines[new.doc - new.start : new.doc - new.start] = self._old.lines[old.doc : old.body]
            if new.head == new.start and keep_decorators:
                lines[:0] = self._old.lines[old.start : old.head]
        self._edits.append((old.start, old.end, lines))

    def replace_header(self, old: Statement, new: Statement) -> None:
        """A bare `class Name:` only says where the methods below it belong."""
        header = self._moved(new, margin_of(self._old.lines[old.start]))[: new.doc - new.start]
        is_bare = len(header[-1].replace("(", " (").strip(" \t\n:{").split()) <= 2 and new.doc - new.head == 1
        if new.head > new.start:
            self._edits.append((old.start, old.head, header[: new.head - new.start]))
        if old.broken or not is_bare:
            self._edits.append((old.head, old.doc, header[new.head - new.start :]))

    def insert_after(self, anchor: Statement, new: Statement, margin: str) -> None:
        self._edits.append((anchor.end, anchor.end, [*_gap(anchor, new, margin), *self._with_comments(new, margin)]))

    def insert_before(self, anchor: Statement, new: Statement, margin: str) -> None:
        at = _above_comments(self._old, anchor) or anchor.start  # comments on the first line head the file
        self._edits.append(
            (at, at, [*self._with_comments(new, margin), *_gap(new, new if new.is_definition else anchor, margin)])
        )

    def insert_at_top(self, new: Statement, olds: Sequence[Statement], margin: str) -> None:
        heading = (
            ("docstring",) if "__future__" in new.shape else ("docstring", "import") if new.kind == "import" else ()
        )
        count = next((index for index, each in enumerate(olds) if each.kind not in heading), len(olds))
        if count:
            self.insert_after(olds[count - 1], new, margin)
            return
        at = _above_comments(self._old, olds[0]) or olds[0].start
        gap = _gap(new, olds[0], margin)
        self._edits = [edit for edit in self._edits if edit != (at, at, gap)]  # one gap below them all
        self._edits += [(at, at, self._with_comments(new, margin)), (at, at, gap)]

    def _with_comments(self, new: Statement, margin: str) -> list[str]:
        comments = self._new.lines[_above_comments(self._new, new) : new.start]
        return [*(margin + line.lstrip() for line in comments), *self._moved(new, margin)]

    def _moved(self, new: Statement, margin: str) -> list[str]:
        source = margin_of(self._new.lines[new.start])
        theirs, ours = self._steps

        def move(index: int) -> str:
            line = self._new.lines[index]
            if index in self._new.literal or not line.strip() or not line.startswith(source):
                return line
            inner = margin_of(line).removeprefix(source)
            return margin + (inner.replace(theirs, ours) if theirs and ours else inner) + line.lstrip(" \t")

        return [move(index) for index in range(new.start, new.end)]


def _step(outline: Outline) -> str:
    """One level of indentation."""
    for statement in outline.definitions().values():
        inside = (line for line in outline.lines[statement.doc : statement.end] if line.strip())
        if step := margin_of(next(inside, "")).removeprefix(margin_of(outline.lines[statement.head])):
            return step
    return ""


def _gap(above: Statement, below: Statement, margin: str) -> list[str]:
    if above.is_definition or below.is_definition:
        return ["\n"] * (1 if margin else 2)
    return ["\n"] * ((above.kind != below.kind and above.kind in ("import", "docstring")) or below.kind == "main")


def _above_comments(outline: Outline, statement: Statement) -> int:
    start = statement.start
    while start and outline.lines[start - 1].lstrip().startswith(_COMMENTS) and start - 1 not in outline.literal:
        start -= 1
    return start
