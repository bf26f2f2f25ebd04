"""Recognises a test case from run to run, although its id holds a value that changes.

A memory address is known by its form, and is taken out. A time, a UUID or a random value looks like a constant, so only
another run of the same code tells which ids change, and where.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from selfcorrect.core.verdict import id_aliases, strip_parameters

_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]+|\b0xc[0-9a-f]{9}\b")  # Python's default repr, and Go's pointers
_PLACEHOLDER = "0x#"
_TOKEN = re.compile(r"[^\W_]+|.", re.S)
_NEARBY_CASES = 50


def find_stable_ids(tests: Iterable[str]) -> dict[str, str]:
    """Map each id that holds an address to one that does not. Cases that differ only in that are numbered in order."""
    seen = Counter[str]()
    stable = {}
    for test in filter(_ADDRESS.search, dict.fromkeys(tests)):
        shape = _ADDRESS.sub(_PLACEHOLDER, test)
        seen[shape] += 1
        stable[test] = _ADDRESS.sub(f"{_PLACEHOLDER}{seen[shape]}", test)
    return stable


def to_selectable_id(test: str) -> str:
    """Return an id by which a test runner can select `test`. For one that was made stable, it selects all cases."""
    return strip_parameters(test) if _PLACEHOLDER in test else test


@dataclass
class ChangingIds:
    """The ids of a tree's tests that were seen to change between runs of that same tree."""

    _variants: dict[str, list[str]] = field(default_factory=dict)
    """For each id of the first run, those that its case had in later runs."""

    def learn(self, first: Sequence[str], again: Sequence[str]) -> None:
        """Compare the first run's ids with those of another run. A test with another number of cases tells nothing."""
        for gone, new in _differences(first, again):
            for test in gone if len(gone) == len(new) else ():
                # Some runners change the order, so the most similar case is taken, and the next one among equals.
                words = set(enumerate(_TOKEN.findall(test)))
                twin = max(
                    new[:_NEARBY_CASES], key=lambda each: len(words.intersection(enumerate(_TOKEN.findall(each))))
                )
                new.remove(twin)
                self._variants.setdefault(test, []).append(twin)

    def match(self, first: Sequence[str], now: Sequence[str]) -> dict[str, str]:
        """Map ids in `now` to the ids of the first run that they stand for. Each stands for one, so none can vanish."""
        matches = {}
        for gone, new in _differences(first, now):
            shapes = {test: _fixed_parts(test, self._variants[test]) for test in gone if test in self._variants}
            for test in sorted(shapes, key=lambda test: -len("".join(shapes[test]))):  # the strictest chooses first
                if twin := next((each for each in new if _has_parts(each, shapes[test])), None):
                    new.remove(twin)
                    matches[twin] = test
        return matches


def find_replaced_ids(first: Sequence[str], now: Sequence[str]) -> list[str]:
    """Return the ids that are no longer there, where their test has a new id that may stand for them."""
    return [test for gone, _ in _differences(first, now) for test in gone]


def _differences(first: Sequence[str], now: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield the ids that are gone and those that are new, for each test that has both.

    Ids without parameters are grouped by their file, since some runners put the values in a test's title.
    """
    groups = defaultdict[str, tuple[list[str], list[str]]](lambda: ([], []))
    present = {alias for test in now for alias in id_aliases(test)}
    for side, (tests, others) in enumerate(((first, present), (now, set(first)))):
        for test in (test for test in dict.fromkeys(tests) if test not in others and "::" in test):
            name = strip_parameters(test)
            # A title may hold a value and also end in brackets.
            is_function = name != test and re.fullmatch(r"[\w.:]+", name.partition("::")[2])
            groups[name if is_function else test.partition("::")[0]][side].append(test)
    return ((gone, new) for gone, new in groups.values() if gone and new)


def _fixed_parts(test: str, variants: Collection[str]) -> list[str]:
    """Return the texts before, between and after the words of an id that differ in its variants."""
    runs = [_TOKEN.findall(each) for each in (test, *variants)]
    if len(set(map(len, runs))) > 1:
        start = _common_start(runs)
        end = _common_start([run[len(start) :][::-1] for run in runs])
        return ["".join(start), "".join(reversed(end))]
    parts = [""]
    for words in zip(*runs, strict=True):
        if len(set(words)) == 1:
            parts[-1] += words[0]
        else:
            parts.append("")
    return parts


def _common_start(runs: Iterable[Sequence[str]]) -> list[str]:
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*runs, strict=False))]


def _has_parts(test: str, parts: Sequence[str]) -> bool:
    """Return whether an id starts with the first part, ends with the last, and has the others in order between."""
    if not test.startswith(parts[0]):
        return False
    rest = test[len(parts[0]) :]
    for part in parts[1:-1]:
        if part not in rest:
            return False
        rest = rest[rest.index(part) + len(part) :]
    return rest.endswith(parts[-1])
