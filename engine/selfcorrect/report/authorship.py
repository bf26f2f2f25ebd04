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
        # `autojunk` gives up some exactness on common lines, which only a huge file needs for speed.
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
    stretches = ((is_near, list(group)) for is_near, group in groupby(lines, lambda line: line.number in near))
    for is_folded, parts in groupby(stretches, lambda stretch: not stretch[0] and len(stretch[1]) > _CONTEXT):
        yield is_folded, [line for _, part in parts for line in part]
