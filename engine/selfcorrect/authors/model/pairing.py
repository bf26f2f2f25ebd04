"""Which statement of a file each statement of a reply stands for."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from selfcorrect.core.outline import Outline, Statement

Pairs = dict[Statement, Statement]

_ALIKE = 0.6


def is_loose(statement: Statement) -> bool:
    """It runs for its effect, and has no name to be known by."""
    return statement.kind in ("demo", "other")


def pair(old: Outline, olds: Sequence[Statement], new: Outline, news: Sequence[Statement]) -> Pairs:
    pairs: Pairs = {}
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
    for statement in (each for each in news if each not in pairs and is_loose(each)):
        likeness = {
            each: SequenceMatcher(None, old.text(each), new.text(statement)).ratio() for each in free if is_loose(each)
        }
        nearest = max(likeness, key=likeness.__getitem__, default=None)
        take(statement, nearest if nearest and likeness[nearest] >= _ALIKE else None)
    return pairs


def _is_same_thing(old: Statement, new: Statement) -> bool:
    if old.kind == "import" or new.kind == "import":
        rebinds = set(old.names) <= set(new.names) and old.names != ("*",)
        # `import a.b` and `import a.c` bind one name, and both are needed.
        return old.kind == new.kind and (old.shape == new.shape or (rebinds and not old.role and not new.role))
    if old.names or new.names:
        return (old.names, old.role) == (new.names, new.role)
    return old.kind == new.kind and not is_loose(old)
