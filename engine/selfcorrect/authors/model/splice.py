"""Putting a reply's statements into a file. What the reply does not change stays, byte for byte."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from selfcorrect.authors.model.pairing import Pairs, is_loose, pair
from selfcorrect.authors.model.patchwork import Patchwork, margin_of
from selfcorrect.authors.model.refusal import Refusal
from selfcorrect.core.outline import Outline, Statement


@dataclass(frozen=True)
class Spliced:
    text: str
    removed: tuple[str, ...] = ()
    """The first line of each statement that went without a successor."""
    withheld: tuple[str | None, ...] = ()
    """The unseen definitions that the reply would have changed. None stands for the file's top level."""


def splice(
    old: Outline,
    new: Outline,
    blamed: Collection[int] = (),
    meant: Collection[str] = (),
    unseen: Collection[Statement] = (),
) -> Spliced:
    """`blamed` are the lines that failures point at, and `meant` the definitions that the model was asked for.

    The `unseen` statements of `old` stay as they are.
    """
    if not old.statements:
        return Spliced("".join((*old.lines, *new.lines)))
    return _Splice(old, new, blamed, meant, unseen).run()


class _Splice:
    def __init__(
        self, old: Outline, new: Outline, blamed: Collection[int], meant: Collection[str], unseen: Collection[Statement]
    ) -> None:
        self._unseen, self._withheld = unseen, list[Statement]()
        self._old, self._new, self._blamed, self._meant = old, new, blamed, meant
        self._work = Patchwork(old, new)

    def run(self) -> Spliced:
        olds = self._old.statements
        owners = {each: owner for each in self._new.statements if (owner := self._owner(each))}
        for owner in dict.fromkeys(owners.values()):
            self._merge_members(owner, [each for each in owners if owners[each] is owner])
        news = [each for each in self._new.statements if each not in owners]
        pairs = pair(self._old, olds, self._new, news)
        gone = self._superseded(news, pairs)
        for statement in gone:
            self._work.remove(statement)
        self._merge(olds, news, pairs, gone, margin="")
        if not self._unseen and self._is_reordered(news, pairs, gone):
            return Spliced("".join(self._new.lines))
        kept = {line.strip() for line in self._new.lines}
        firsts = (self._old.lines[each.start].strip() for each in gone)
        withheld = tuple(self._old.name_at(each.start + 1) for each in self._withheld)
        return Spliced(self._work.text(), tuple(line for line in firsts if line not in kept), withheld)

    def _owner(self, statement: Statement) -> Statement | None:
        """The class of a method that came on its own."""
        definitions = self._old.definitions()
        if statement.kind != "function" or (statement.names[0] in definitions and not statement.method):
            return None
        name = statement.names[0]
        classes = [key for key, found in definitions.items() if found.kind == "class" and found.members]
        having = [key for key in classes if f"{key}.{name}" in definitions]
        asked = [key for key in classes if f"{key}.{name}" in self._meant]
        is_member = statement.method or bool(margin_of(self._new.lines[statement.start]))
        if not asked and not is_member:
            return None
        around = [key for key in classes if any(f"{meant}.".startswith(f"{key}.") for meant in self._meant)]
        choices = asked or [key for key in having if key in around] or having or around or classes
        if len(choices) != 1 and statement.method and name not in definitions:
            raise Refusal("homeless", name=name)
        return definitions[choices[0]] if len(choices) == 1 else None

    def _merge_members(self, owner: Statement, news: Sequence[Statement]) -> None:
        if owner in self._unseen:
            self._withheld.append(owner)
            return
        pairs = pair(self._old, owner.members, self._new, news)
        wanted = [each for each in news if not (each.hollow and not each.is_definition)]
        self._merge(owner.members, wanted, pairs, [], margin_of(self._old.lines[owner.members[0].start]))

    def _merge(
        self, olds: Sequence[Statement], news: Sequence[Statement], pairs: Pairs, gone: list[Statement], margin: str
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
        if new.hollow and old.is_definition and not old.hollow:
            raise Refusal("elision", line=self._new.text(new).strip())
        if old.members and new.members:
            self._work.replace_header(old, new)
            self._merge_members(old, new.members)
        elif old.members and not old.broken:
            raise Refusal("dropped", name=old.names[0])
        else:
            self._work.replace(old, new, keep_decorators=not any(old.start < line <= old.head for line in self._blamed))

    def _insert(
        self,
        statement: Statement,
        olds: Sequence[Statement],
        gone: list[Statement],
        earlier: Sequence[Statement],
        later: Sequence[Statement],
        pairs: Pairs,
        margin: str,
    ) -> None:
        """Next to its neighbour in the reply; else at the end, but ahead of the code that starts the program."""
        before = next((pairs[each] for each in reversed(earlier) if each in pairs and each.kind != "import"), None)
        after = next((pairs[each] for each in later if each in pairs and each.kind != "import"), None)
        if before and before.kind != "docstring" and (before.kind != "main" or is_loose(statement)):
            self._work.insert_after(before, statement, margin)
            return
        last = max((index for index, each in enumerate(olds) if each.is_definition), default=-1)
        starts = (
            each for each in olds[last + 1 :] if each.kind == "main" or (is_loose(each) and not is_loose(statement))
        )
        if after := after or next((each for each in gone if each.kind != "import"), None) or next(starts, None):
            self._work.insert_before(after, statement, margin)
        else:
            self._work.insert_after(olds[-1], statement, margin)

    def _superseded(self, news: Sequence[Statement], pairs: Pairs) -> list[Statement]:
        """Leaving something out removes it only where that is plainly meant, and never a definition."""
        left_out = [each for each in self._old.statements if each not in pairs.values()]
        is_whole = not any(each.is_definition for each in left_out)
        loose_before = sum(map(is_loose, self._old.statements))
        runs = [each for each in news if is_loose(each) or each.kind == "main"]
        restructured = any(each.kind == "main" and each not in pairs for each in news)
        rewritten = (
            is_whole and any(each not in pairs for each in runs) and (restructured or 2 * len(runs) >= loose_before)
        )

        def is_superseded(statement: Statement) -> bool:
            is_blamed = statement.broken or any(map(statement.holds, self._blamed))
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
        setters = "".join(self._new.text(each) for each in news if restructured or is_loose(each))
        bound |= set(re.findall(r"(\w+) *=(?!=)", setters))
        return [each for each in doubtful if not (set(each.names) - bound) & words]

    def _is_reordered(self, news: Sequence[Statement], pairs: Pairs, gone: list[Statement]) -> bool:
        """In a script the order may be the very fix. The reply is then taken whole, if it lacks nothing."""
        order = [pairs[each].start for each in news if each in pairs]
        survivors = [each for each in self._old.statements if each not in gone]
        unchanged = Counter(each.shape for each in survivors if each.is_definition) <= Counter(
            each.shape for each in news
        )
        return any(map(is_loose, news)) and order != sorted(order) and len(order) == len(survivors) and unchanged
