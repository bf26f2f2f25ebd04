"""Where to look: the lines that may be at fault, and the edits of them in the order to try.

A slip is often made more than once in a function, or two things have each other's place.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from selfcorrect.authors.base import Task
from selfcorrect.authors.localize import find_suspects
from selfcorrect.authors.search.edit import Edit, FailureHints, FunctionSpan
from selfcorrect.authors.search.mutations import generate_mutations
from selfcorrect.core.proposal import Candidate, RepairTarget
from selfcorrect.core.verdict import split_test_id
from selfcorrect.execution.check import Coverage

_LEAST_ODDS = 0.4
_MOST_PLACES = 5


def combine_repeated_edits(edits: Sequence[Edit], text: str) -> Iterator[Edit]:
    """`edits` are of one file, whose text is `text`."""
    alike = defaultdict[tuple[FunctionSpan, str, str], dict[int, Edit]](dict)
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


_MOST_SUSPECTS = 15
_MOST_LINES = 400
_MOST_FAILING = 8
_MOST_GUARDS = 60
_STRING = re.compile(r"""(["'])((?:(?!\1)[^\\\n]){1,40})\1""")
_NUMBER = re.compile(r"(?<![\w.])\d{1,9}(?:\.\d{1,9})?(?![\w.])")


@dataclass(frozen=True)
class SearchSpace:
    task: Task
    candidate: Candidate
    _runners: dict[tuple[str, int], list[str]] = field(default_factory=dict)

    @cached_property
    def failing_tests(self) -> list[str]:
        """Tests that a hang kept from running come after those that were seen to fail."""
        verdict, green = self.candidate.verdict, self.candidate.verdict.passing_ids
        seen = [finding.test for finding in verdict.code_findings if finding.test]
        seen.sort(key=lambda test: sum(map(len, self._coverage.get(test, {}).values())))  # the quickest, roughly
        unmet = [test for test in self.task.contract.expected if test not in green and self.hit_limit]
        return list(dict.fromkeys([*seen, *unmet]))[:_MOST_FAILING]

    def regression_tests(self, edits: Sequence[Edit]) -> list[str]:
        """The passing tests that run the lines of these edits, those of the likeliest lines first."""
        green = sorted(self.candidate.verdict.passing_ids)
        if len(green) <= _MOST_GUARDS:
            return green
        lines = dict.fromkeys((edit.path, edit.line) for edit in edits)
        passing = set(green)
        tests = (
            test for line in lines for test in [each for each in self.tests_covering(*line) if each in passing][:10]
        )
        return list(dict.fromkeys(tests))[:_MOST_GUARDS]

    def tests_covering(self, path: str, line: int) -> list[str]:
        if (path, line) not in self._runners:
            self._runners[path, line] = [test for test, ran in self._coverage.items() if line in ran.get(path, ())]
        return self._runners[path, line]

    def edits(self) -> list[Edit]:
        """The likeliest first, and no two with the same result."""
        tree, found = self.candidate.tree, list[Edit]()
        for path, lines in self._lines().items():
            elsewhere = max(lines.values()) / 2  # such as a constant that they read
            edits = list(generate_mutations(self.task.language, tree, path, lines.keys(), self._failure_hints))
            edits += combine_repeated_edits(edits[:], tree.text(path))
            found += (replace(edit, suspicion=lines.get(edit.line, elsewhere)) for edit in edits)
        texts = {path: tree.text(path) for path in {edit.path for edit in found}}
        distinct = {(path, hash(text)): None for path, text in texts.items()}
        kept = []
        for edit in sorted(found, key=lambda edit: -edit.priority):
            if (key := (edit.path, hash(edit.apply_to_text(texts[edit.path])))) not in distinct:
                distinct[key] = None
                kept.append(edit)
        return kept

    @property
    def hit_limit(self) -> bool:
        return self.candidate.verdict.failure in ("timeout", "memory", "limit")

    @cached_property
    def _coverage(self) -> Coverage:
        """To measure it would be to wait out a hang again."""
        if self.hit_limit:
            return {}
        measured = self.task.coverage(self.candidate.tree)
        return {test: {path: set(lines) for path, lines in files.items()} for test, files in measured.items()}

    def _lines(self) -> dict[str, dict[int, float]]:
        suspects = find_suspects(replace(self.task, coverage=lambda _: self._coverage), self.candidate)
        faults = self.candidate.verdict.code_findings
        failing = {finding.test for finding in faults} & self._coverage.keys()
        framed = {(frame.file, frame.line) for finding in faults for frame in finding.frames}
        scores: dict[tuple[str, int], float] = {}
        for rank, target in enumerate(suspects[:_MOST_SUSPECTS]):
            for line in self._lines_of(target):
                runners = self.tests_covering(target.path, line)
                hits = len(failing.intersection(runners))
                # Ochiai's measure. Where nothing was measured, every line counts.
                suspicion = hits / math.sqrt(len(failing) * len(runners)) if hits else 0 if failing else 1
                if suspicion:
                    boost = 1.5 if (target.path, line) in framed else 1
                    scores.setdefault((target.path, line), suspicion * boost / (1 + rank / 2))
        lines = defaultdict[str, dict[int, float]](dict)
        for (path, line), score in sorted(scores.items(), key=lambda item: -item[1])[:_MOST_LINES]:
            lines[path][line] = score
        return lines

    def _lines_of(self, target: RepairTarget) -> Iterator[int]:
        tree, language = self.candidate.tree, self.task.language
        if tree.is_text(target.path) and language.is_source(target.path) and not self.task.is_reserved(target.path):
            outline = language.outline(tree.text(target.path))
            if not target.name:
                yield from range(1, len(outline.lines) + 1)
            elif (found := outline.definitions().get(target.name)) and not found.is_stub:
                yield from range(found.start + 1, found.end + 1)

    @cached_property
    def _failure_hints(self) -> FailureHints:
        tree, texts = self.candidate.tree, list[str]()
        for finding in self.candidate.verdict.code_findings[:_MOST_FAILING]:
            texts += (finding.call or "", finding.expected or "", finding.message)
            path, name = split_test_id(finding.test or "")
            outline = self.task.language.outline(tree.text(path))
            if found := outline.definitions().get(name):
                texts.append(outline.text(found))
        text = "\n".join((*texts, self.task.goal))
        strings = dict.fromkeys(found[2] for found in _STRING.finditer(text))
        return FailureHints(tuple(strings)[:100], tuple(dict.fromkeys(map(float, _NUMBER.findall(text)))))
