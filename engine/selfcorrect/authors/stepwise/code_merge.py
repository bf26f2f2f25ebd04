"""Putting a reply's statements into a file. What the reply does not change stays, byte for byte.

Line-level edits that carry statements from a reply into a file, in the file's own indentation.

Which statement of a file each statement of a reply stands for.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from selfcorrect.authors.stepwise.reply_parser import InvalidReply
from selfcorrect.core.outline import Outline, Statement

StatementMatches = dict[Statement, Statement]

_MIN_SIMILARITY = 0.6


def is_unnamed_statement(statement: Statement) -> bool:
    """It runs for its effect, and has no name to be known by."""
    return statement.kind in ("demo", "other")


def match_statements(
    old: Outline, olds: Sequence[Statement], new: Outline, news: Sequence[Statement]
) -> StatementMatches:
    pairs: StatementMatches = {}
    free = list(olds)

    def take(statement: Statement, match: Statement | None) -> None:
        if match:
            pairs[statement] = match
            free.remove(match)

    matcher = SequenceMatcher(None, [each.shape for each in olds], [each.shape for each in news], autojunk=False)
    for was, now, size in matcher.get_matching_blocks():
        for statement, match in zip(news[now : now + size], olds[was : was + size], strict=True):
            take(statement, None if statement.is_definition else match)
    # From the end, because the last definition of a name is the one in force.
    for statement in (each for each in reversed(news) if each not in pairs):
        take(statement, next((each for each in reversed(free) if _is_same_thing(each, statement)), None))
    for statement in (each for each in news if each not in pairs and is_unnamed_statement(each)):
        likeness = {
            each: SequenceMatcher(None, old.text(each), new.text(statement)).ratio()
            for each in free
            if is_unnamed_statement(each)
        }
        nearest = max(likeness, key=likeness.__getitem__, default=None)
        take(statement, nearest if nearest and likeness[nearest] >= _MIN_SIMILARITY else None)
    return pairs


def _is_same_thing(old: Statement, new: Statement) -> bool:
    if old.kind == "import" or new.kind == "import":
        rebinds = set(old.names) <= set(new.names) and old.names != ("*",)
        # `import a.b` and `import a.c` bind one name, and both are needed.
        return old.kind == new.kind and (old.shape == new.shape or (rebinds and not old.role and not new.role))
    if old.names or new.names:
        return (old.names, old.role) == (new.names, new.role)
    return old.kind == new.kind and not is_unnamed_statement(old)


_COMMENTS = ("#", "//", "/*", "*")


def get_indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


class LineEditor:
    def __init__(self, old: Outline, new: Outline) -> None:
        self._old, self._new = old, new
        self._steps = _indent_unit(new), _indent_unit(old)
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
        lines = self._moved(new, get_indentation(self._old.lines[old.start]))
        if old.kind == new.kind == "function":
            if new.doc == new.body < new.end and not new.broken and not old.broken:
                lines[new.doc - new.start : new.doc - new.start] = self._old.lines[old.doc : old.body]
            if new.head == new.start and keep_decorators:
                lines[:0] = self._old.lines[old.start : old.head]
        self._edits.append((old.start, old.end, lines))

    def replace_header(self, old: Statement, new: Statement) -> None:
        """A bare `class Name:` only says where the methods below it belong."""
        header = self._moved(new, get_indentation(self._old.lines[old.start]))[: new.doc - new.start]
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
        source = get_indentation(self._new.lines[new.start])
        theirs, ours = self._steps

        def move(index: int) -> str:
            line = self._new.lines[index]
            if index in self._new.string_lines or not line.strip() or not line.startswith(source):
                return line
            inner = get_indentation(line).removeprefix(source)
            return margin + (inner.replace(theirs, ours) if theirs and ours else inner) + line.lstrip(" \t")

        return [move(index) for index in range(new.start, new.end)]


def _indent_unit(outline: Outline) -> str:
    """One level of indentation."""
    for statement in outline.definitions().values():
        inside = (line for line in outline.lines[statement.doc : statement.end] if line.strip())
        if step := get_indentation(next(inside, "")).removeprefix(get_indentation(outline.lines[statement.head])):
            return step
    return ""


def _gap(above: Statement, below: Statement, margin: str) -> list[str]:
    if above.is_definition or below.is_definition:
        return ["\n"] * (1 if margin else 2)
    return ["\n"] * ((above.kind != below.kind and above.kind in ("import", "docstring")) or below.kind == "main")


def _above_comments(outline: Outline, statement: Statement) -> int:
    start = statement.start
    while start and outline.lines[start - 1].lstrip().startswith(_COMMENTS) and start - 1 not in outline.string_lines:
        start -= 1
    return start


@dataclass(frozen=True)
class MergedCode:
    text: str
    removed: tuple[str, ...] = ()
    """The first line of each statement that went without a successor."""
    withheld: tuple[str | None, ...] = ()
    """The unseen definitions that the reply would have changed. None stands for the file's top level."""


def merge_code(
    old: Outline,
    new: Outline,
    blamed: Collection[int] = (),
    meant: Collection[str] = (),
    unseen: Collection[Statement] = (),
) -> MergedCode:
    """`blamed` are the lines that failures point at, and `meant` the definitions that the model was asked for.

    The `unseen` statements of `old` stay as they are.
    """
    if not old.statements:
        return MergedCode("".join((*old.lines, *new.lines)))
    return _CodeMerger(old, new, blamed, meant, unseen).run()


class _CodeMerger:
    def __init__(
        self, old: Outline, new: Outline, blamed: Collection[int], meant: Collection[str], unseen: Collection[Statement]
    ) -> None:
        self._unseen, self._withheld = unseen, list[Statement]()
        self._old, self._new, self._blamed, self._meant = old, new, blamed, meant
        self._work = LineEditor(old, new)

    def run(self) -> MergedCode:
        olds = self._old.statements
        owners = {each: owner for each in self._new.statements if (owner := self._owner(each))}
        for owner in dict.fromkeys(owners.values()):
            self._merge_members(owner, [each for each in owners if owners[each] is owner])
        news = [each for each in self._new.statements if each not in owners]
        pairs = match_statements(self._old, olds, self._new, news)
        gone = self._superseded(news, pairs)
        for statement in gone:
            self._work.remove(statement)
        self._merge(olds, news, pairs, gone, margin="")
        if not self._unseen and self._is_reordered(news, pairs, gone):
            return MergedCode("".join(self._new.lines))
        kept = {line.strip() for line in self._new.lines}
        firsts = (self._old.lines[each.start].strip() for each in gone)
        withheld = tuple(self._old.name_at(each.start + 1) for each in self._withheld)
        return MergedCode(self._work.text(), tuple(line for line in firsts if line not in kept), withheld)

    def _owner(self, statement: Statement) -> Statement | None:
        """The class of a method that came on its own."""
        definitions = self._old.definitions()
        if statement.kind != "function" or (statement.names[0] in definitions and not statement.method):
            return None
        name = statement.names[0]
        classes = [key for key, found in definitions.items() if found.kind == "class" and found.members]
        having = [key for key in classes if f"{key}.{name}" in definitions]
        asked = [key for key in classes if f"{key}.{name}" in self._meant]
        is_member = statement.method or bool(get_indentation(self._new.lines[statement.start]))
        if not asked and not is_member:
            return None
        around = [key for key in classes if any(f"{meant}.".startswith(f"{key}.") for meant in self._meant)]
        choices = asked or [key for key in having if key in around] or having or around or classes
        if len(choices) != 1 and statement.method and name not in definitions:
            raise InvalidReply("homeless", name=name)
        return definitions[choices[0]] if len(choices) == 1 else None

    def _merge_members(self, owner: Statement, news: Sequence[Statement]) -> None:
        if owner in self._unseen:
            self._withheld.append(owner)
            return
        pairs = match_statements(self._old, owner.members, self._new, news)
        wanted = [each for each in news if not (each.is_stub and not each.is_definition)]
        self._merge(owner.members, wanted, pairs, [], get_indentation(self._old.lines[owner.members[0].start]))

    def _merge(
        self,
        olds: Sequence[Statement],
        news: Sequence[Statement],
        pairs: StatementMatches,
        gone: list[Statement],
        margin: str,
    ) -> None:
        brought = {word for each in olds if each.kind == "import" and each not in gone for word in each.shape.split()}
        defined = {(each.names, each.role) for each in pairs if each.is_definition}
        for index, statement in enumerate(news):
            if statement in pairs:
                self._replace(pairs[statement], statement)
            elif statement.kind in ("import", "docstring"):
                if statement.kind == "docstring" or not brought >= set(statement.shape.split()):
                    self._work.insert_at_top(statement, olds, margin)
            elif not (statement.is_definition and (statement.names, statement.role) in defined):
                self._insert(statement, olds, gone, news[:index], news[index + 1 :], pairs, margin)

    def _replace(self, old: Statement, new: Statement) -> None:
        if old.shape == new.shape:
            return
        only_imports_more = old.kind == "import" and set(old.shape.split()) <= set(new.shape.split())
        if old in self._unseen and not only_imports_more:
            self._withheld.append(old)
            return
        if new.is_stub and old.is_definition and not old.is_stub:
            raise InvalidReply("elision", line=self._new.text(new).strip())
        if old.members and new.members:
            self._work.replace_header(old, new)
            self._merge_members(old, new.members)
        elif old.members and not old.broken:
            raise InvalidReply("dropped", name=old.names[0])
        else:
            self._work.replace(old, new, keep_decorators=not any(old.start < line <= old.head for line in self._blamed))

    def _insert(
        self,
        statement: Statement,
        olds: Sequence[Statement],
        gone: list[Statement],
        earlier: Sequence[Statement],
        later: Sequence[Statement],
        pairs: StatementMatches,
        margin: str,
    ) -> None:
        """Next to its neighbour in the reply; else at the end, but ahead of the code that starts the program."""
        before = next((pairs[each] for each in reversed(earlier) if each in pairs and each.kind != "import"), None)
        after = next((pairs[each] for each in later if each in pairs and each.kind != "import"), None)
        if before and before.kind != "docstring" and (before.kind != "main" or is_unnamed_statement(statement)):
            self._work.insert_after(before, statement, margin)
            return
        last = max((index for index, each in enumerate(olds) if each.is_definition), default=-1)
        starts = (
            each
            for each in olds[last + 1 :]
            if each.kind == "main" or (is_unnamed_statement(each) and not is_unnamed_statement(statement))
        )
        if after := after or next((each for each in gone if each.kind != "import"), None) or next(starts, None):
            self._work.insert_before(after, statement, margin)
        else:
            self._work.insert_after(olds[-1], statement, margin)

    def _superseded(self, news: Sequence[Statement], pairs: StatementMatches) -> list[Statement]:
        """Leaving something out removes it only where that is plainly meant, and never a definition."""
        left_out = [each for each in self._old.statements if each not in pairs.values()]
        is_whole = not any(each.is_definition for each in left_out)
        loose_before = sum(map(is_unnamed_statement, self._old.statements))
        runs = [each for each in news if is_unnamed_statement(each) or each.kind == "main"]
        restructured = any(each.kind == "main" and each not in pairs for each in news)
        rewritten = (
            is_whole and any(each not in pairs for each in runs) and (restructured or 2 * len(runs) >= loose_before)
        )

        def is_superseded(statement: Statement) -> bool:
            is_blamed = statement.broken or any(map(statement.contains_line, self._blamed))
            if statement.is_definition or statement.kind in ("main", "docstring") or statement in self._unseen:
                return False
            if statement.kind == "import":
                return is_blamed
            return (is_whole and is_blamed) or (rewritten and loose_before > 0)

        doubtful = [each for each in left_out if is_superseded(each)]
        staying = [self._old.text(each) for each in left_out if each not in doubtful]
        words = set(re.findall(r"\w+", "".join((*staying, *self._new.lines))))
        bound = {name for each in news for name in each.names}
        # A name may now be set inside a `try` or, in a restructured script, inside a function.
        setters = "".join(self._new.text(each) for each in news if restructured or is_unnamed_statement(each))
        bound |= set(re.findall(r"(\w+) *=(?!=)", setters))
        return [each for each in doubtful if not (set(each.names) - bound) & words]

    def _is_reordered(self, news: Sequence[Statement], pairs: StatementMatches, gone: list[Statement]) -> bool:
        """In a script the order may be the very fix. The reply is then taken whole, if it lacks nothing."""
        order = [pairs[each].start for each in news if each in pairs]
        survivors = [each for each in self._old.statements if each not in gone]
        unchanged = Counter(each.shape for each in survivors if each.is_definition) <= Counter(
            each.shape for each in news
        )
        return (
            any(map(is_unnamed_statement, news))
            and order != sorted(order)
            and len(order) == len(survivors)
            and unchanged
        )
