"""What gets written in place of what, in any language, and how usual each slip is."""

import difflib
from collections.abc import Iterable, Iterator, Sequence

from selfcorrect.authors.search.edit import FailureHints

_ORDERINGS = ("<", "<=", ">", ">=")
_OPERATORS = (
    (0.9, ("< <=", "> >=", "< >", "<= >=", "< >=", "> <=", "== !=", "=== !==", "+ -", "* /", "/ //", "&& ||")),
    (0.6, ("+ *", "% /", "% //", "* **", "<< >>", "& |", "| ^", "|| ??")),
    (0.4, ("+ - * / // %", "& | ^")),
    (0.1, ("+ - * / // % **", "** ^", "+ |", "- &", "+ ^")),
)
_MIRRORED = str.maketrans("()[]{}<>/\\+-", ")(][}{><\\/-+")
_SHORT = 3
_MAX_BORROWED = 12


def operator_replacements(operator: str, equalities: Sequence[str] = ("==", "!=")) -> dict[str, float]:
    tiers = (*_OPERATORS, (0.5, (" ".join((*_ORDERINGS, *equalities)),)))
    families = ((odds, family.split()) for odds, families in sorted(tiers) for family in families)
    return {other: odds for odds, family in families if operator in family for other in family if other != operator}


def number_replacements(number: float, nearby: Iterable[float], clues: Iterable[float]) -> dict[float, float]:
    tiers: tuple[tuple[float, Iterable[float]], ...] = (
        (0.08, list(clues)[:_MAX_BORROWED]),
        (0.15, (number + 2, number - 2, number * 2, number * 10, number / 10, number / 2, 10, -1)),
        (0.25, list(nearby)[:_MAX_BORROWED]),
        (0.4, (0, 1, 2, -number)),
        (0.7, (number + 1, number - 1)),
    )
    is_whole = isinstance(number, int)
    return {
        int(other) if is_whole else round(float(other), 12): odds
        for odds, others in tiers
        for other in others
        if other != number and abs(other) < 1e15 and (not is_whole or other == int(other))
    }


def string_replacements(string: str, nearby: Iterable[str], clues: FailureHints) -> dict[str, float]:
    """Only what is near it, or short: a long string from a test would be its answer, copied."""
    characters = list(dict.fromkeys("".join(clues.strings)))
    marks = [character for character in characters if not character.isalnum()][:_MAX_BORROWED]
    positions = range(len(string)) if 1 < len(string) <= 30 else ()
    tiers: tuple[tuple[float, Iterable[str]], ...] = (
        (0.03, (string + character for character in characters[:40] if len(string) > 1 and character not in string)),
        (0.1, (string[:at] + string[at + 1 :] for at in positions)),
        (0.1, characters[:_MAX_BORROWED] if len(string) == 1 else ()),
        (0.15, (f"{string} ", f" {string}", string + string.swapcase(), string[::-1])),
        (0.2, [each for each in clues.strings if len(each) <= _SHORT][:_MAX_BORROWED]),
        (0.25, marks if len(string) <= 1 else ()),
        (0.3, (string.lower(), string.upper(), string.capitalize(), string.strip(), string[1:], string[:-1])),
        (0.35, list(nearby)[:_MAX_BORROWED]),
        (0.4, ("", " ", string.translate(_MIRRORED)) if len(string) <= _SHORT else ()),
        (0.6, difflib.get_close_matches(string, clues.strings, cutoff=0.75)),
    )
    return {other: odds for odds, others in tiers for other in others if other != string}


def related_names(name: str, families: Iterable[str]) -> Iterator[tuple[str, float]]:
    """The fewer in a family, the likelier each is."""
    for family in map(str.split, families):
        if name in family:
            yield from ((other, 0.8 / (len(family) - 1) ** 0.5) for other in family if other != name)


def quote_string(value: str, quote: str) -> str:
    """As Python and JavaScript both read it."""
    escapes = {"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r", quote: f"\\{quote}"}
    return quote + "".join(escapes.get(character, character) for character in value) + quote
