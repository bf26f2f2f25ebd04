"""Who wrote each line."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby

from selfcorrect.core.text import lines_of
from selfcorrect.report.story import USER, Line

_CONTEXT = 3


def authors_of(found: str, versions: Iterable[tuple[str, str]]) -> list[str]:
    """For each line of the last version, the author of the one that brought it in. A version is (author, text)."""
    lines = split(found)
    authors = [USER] * len(lines)
    for author, text in versions:
        if (changed := split(text)) == lines:
            continue
        inherited = [author] * len(changed)
        # Blank lines are common enough to count as junk, but in a huge file exactness would take minutes.
        matcher = SequenceMatcher(None, lines, changed, autojunk=len(changed) > 5000)
        for was, now, size in matcher.get_matching_blocks():
            inherited[now : now + size] = authors[was : was + size]
        lines, authors = changed, inherited
    return authors


def split(text: str) -> list[str]:
    return [line.removesuffix("\n") for line in lines_of(text)]


def passages(lines: Sequence[Line]) -> Iterator[tuple[bool, Sequence[Line]]]:
    """Stretches of a file, and whether each is the user's own and so far from any change that it can be folded."""
    near = {line.number + step for line in lines if line.author != USER for step in range(-_CONTEXT, _CONTEXT + 1)}
    for is_far, group in groupby(lines, lambda line: line.number not in near):
        passage = list(group)
        yield is_far and len(passage) > _CONTEXT, passage
