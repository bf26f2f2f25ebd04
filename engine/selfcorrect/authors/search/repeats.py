"""A slip is often made more than once in a function, or two things have each other's place."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from selfcorrect.core.edit import Edit, Function

_LEAST_ODDS = 0.4
_MOST_PLACES = 5


def repeated(edits: Sequence[Edit], text: str) -> Iterator[Edit]:
    """`edits` are of one file, whose text is `text`."""
    alike = defaultdict[tuple[Function, str, str], dict[int, Edit]](dict)
    for edit in edits:
        if edit.function and edit.odds >= _LEAST_ODDS and edit.start < edit.end:
            alike[edit.function, text[edit.start : edit.end], edit.text][edit.start] = edit
    for (function, old, new), group in alike.items():
        opposite = alike.get((function, new, old)) if old < new else None
        for places in (group, *([group | opposite] if opposite else [])):
            if 1 < len(places) <= _MOST_PLACES and (merged := _merged([places[at] for at in sorted(places)], text)):
                yield merged


def _merged(edits: Sequence[Edit], text: str) -> Edit | None:
    first, *others = edits
    for edit in others:
        if edit.start < first.end:
            return None
        first = replace(first, end=edit.end, text=first.text + text[first.end : edit.start] + edit.text)
    return replace(first, odds=min(edit.odds for edit in edits) / 3, removes=any(edit.removes for edit in edits))
