"""Replacements for operators, numbers, strings and names in any language, each with the odds of that mistake."""

import difflib
from collections.abc import Iterable, Iterator, Sequence

from selfcorrect.authors.search.edit import FailureHints

_ORDERINGS = ("<", "<=", ">", ">=")
_OPERATOR_FAMILIES = (
    (0.9, ("< <=", "> >=", "< >", "<= >=", "< >=", "> <=", "== !=", "=== !==", "+ -", "* /", "/ //", "&& ||")),
    (0.6, ("+ *", "% /", "% //", "* **", "<< >>", "& |", "| ^", "|| ??")),
    (0.4, ("+ - * / // %", "& | ^")),
    (0.1, ("+ - * / // % **", "** ^", "+ |", "- &", "+ ^")),
)
"""Odds, each with the families of operators that are mistaken for one another at those odds."""
_MIRRORED = str.maketrans("()[]{}<>/\\+-", ")(][}{><\\/-+")
_SHORT_STRING = 3
_MAX_BORROWED = 12
"""How many values to take from the nearby code or from the failures."""


def operator_replacements(operator: str, equalities: Sequence[str] = ("==", "!=")) -> dict[str, float]:
    """Return the operators that may have been meant, with their odds. `equalities` are the language's own."""
    tiers = (*_OPERATOR_FAMILIES, (0.5, (" ".join((*_ORDERINGS, *equalities)),)))
    families = ((odds, family.split()) for odds, families in sorted(tiers) for family in families)
    return {other: odds for odds, family in families if operator in family for other in family if other != operator}


def number_replacements(number: float, nearby: Iterable[float], hints: Iterable[float]) -> dict[float, float]:
    """Return the numbers that may have been meant, with their odds.

    `nearby` are the numbers in the surrounding code, and `hints` those in the failures.
    """
    tiers: tuple[tuple[float, Iterable[float]], ...] = (
        (0.08, list(hints)[:_MAX_BORROWED]),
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


def string_replacements(string: str, nearby: Iterable[str], hints: FailureHints) -> dict[str, float]:
    """Return the strings that may have been meant, with their odds.

    A string from the failures is used only if it is short or similar. Any other would just copy a test's answer.
    """
    characters = list(dict.fromkeys("".join(hints.strings)))
    punctuation = [character for character in characters if not character.isalnum()][:_MAX_BORROWED]
    positions = range(len(string)) if 1 < len(string) <= 30 else ()
    tiers: tuple[tuple[float, Iterable[str]], ...] = (
        (0.03, (string + character for character in characters[:40] if len(string) > 1 and character not in string)),
        (0.1, (string[:index] + string[index + 1 :] for index in positions)),
        (0.1, characters[:_MAX_BORROWED] if len(string) == 1 else ()),
        (0.15, (f"{string} ", f" {string}", string + string.swapcase(), string[::-1])),
        (0.2, [hint for hint in hints.strings if len(hint) <= _SHORT_STRING][:_MAX_BORROWED]),
        (0.25, punctuation if len(string) <= 1 else ()),
        (0.3, (string.lower(), string.upper(), string.capitalize(), string.strip(), string[1:], string[:-1])),
        (0.35, list(nearby)[:_MAX_BORROWED]),
        (0.4, ("", " ", string.translate(_MIRRORED)) if len(string) <= _SHORT_STRING else ()),
        (0.6, difflib.get_close_matches(string, hints.strings, cutoff=0.75)),
    )
    return {other: odds for odds, others in tiers for other in others if other != string}


def related_names(name: str, families: Iterable[str]) -> Iterator[tuple[str, float]]:
    """Yield the other names in each family that holds `name`, with odds that are higher in a small family."""
    for family in map(str.split, families):
        if name in family:
            yield from ((other, 0.8 / (len(family) - 1) ** 0.5) for other in family if other != name)


def quote_string(value: str, quote: str) -> str:
    """Return `value` as a string literal that is valid in both Python and JavaScript."""
    escapes = {"\\": "\\\\", "\n": "\\n", "\t": "\\t", "\r": "\\r", quote: f"\\{quote}"}
    return quote + "".join(escapes.get(character, character) for character in value) + quote
