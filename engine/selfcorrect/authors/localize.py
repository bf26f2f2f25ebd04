"""Where a failure most likely comes from, judged by frames, coverage and imports, with no model."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

from selfcorrect.authors.base import Task
from selfcorrect.core.outline import Outline
from selfcorrect.core.proposal import Candidate, RepairTarget
from selfcorrect.core.verdict import Finding
from selfcorrect.execution.check import Coverage

_MOST_FINDINGS = 20
_NAMED = 0.5
"""Less than a frame, since tests also name the entry point that merely leads to the fault."""
_LEAST_COVERAGE = 0.05
"""Lets frames and names rank what coverage does not see. The best covered function has 1."""


def find_suspects(task: Task, candidate: Candidate) -> list[RepairTarget]:
    """The likeliest first. Never a frozen file."""
    return _FaultLocalizer(task, candidate).suspects()


@dataclass(frozen=True)
class _FaultLocalizer:
    task: Task
    candidate: Candidate
    _outlines: dict[str, Outline] = field(default_factory=dict)

    @cached_property
    def _findings(self) -> tuple[Finding, ...]:
        return self.candidate.verdict.code_findings[:_MOST_FINDINGS]

    def suspects(self) -> list[RepairTarget]:
        if certain := [target for finding in self._findings for target in self._certain(finding)]:
            return list(dict.fromkeys(certain))
        files = self._files_in_reach()
        few = list(islice(self._functions(files), 2))
        covered = self._by_coverage(self.task.coverage(self.candidate.tree)) if len(few) > 1 else {}
        clues = self._by_frames()
        for target, share in self._by_name([*covered, *clues] or self._functions(files)).items():
            clues[target] += _NAMED * share
        # A clue multiplies: a caller is on the stack of every failure, though the passing tests run it just as much.
        scores = {each: (covered.get(each, 0) + _LEAST_COVERAGE) * (1 + clues[each]) for each in (*covered, *clues)}
        ranked = sorted(scores, key=scores.__getitem__, reverse=True)
        return ranked or (few if len(few) == 1 else [RepairTarget(path) for path in files])

    def _certain(self, finding: Finding) -> Iterator[RepairTarget]:
        """What does not exist, or does not even load, needs no ranking."""
        if missing := self.task.language.find_missing_target(finding, self.candidate.tree):
            yield missing
        elif finding.file and finding.kind in ("syntax", "import") and self._is_open(finding.file):
            yield self._target_at(finding.file, finding.line or 0)

    def _files_in_reach(self) -> list[str]:
        tree, contract = self.candidate.tree, self.task.contract
        tests = [(finding.test or "").partition("::")[0] for finding in self._findings]
        tests += [violation.path or "" for violation in self.candidate.verdict.violations]
        files = [
            path for path in (*tests, *contract.policy.planned_files, *tree.changes_from(contract.base)) if path in tree
        ]
        seen = dict.fromkeys(files)
        for path in files:
            fresh = [found for found in self.task.language.imported_files(tree, path) if found not in seen]
            seen |= dict.fromkeys(fresh)
            files += fresh
        reached = [path for path in seen if self._is_open(path)]
        return reached or [path for path in tree if self.task.language.is_source(path) and self._is_open(path)]

    def _by_frames(self) -> defaultdict[RepairTarget, float]:
        """1 for the innermost frame of every failure."""
        scores = defaultdict[RepairTarget, float](float)
        for finding in self._findings:
            frames = (frame for frame in reversed(finding.frames) if self._is_open(frame.file))
            for depth, target in enumerate(dict.fromkeys(self._target_at(each.file, each.line) for each in frames), 1):
                scores[target] += 1 / depth**2 / len(self._findings)
        return scores

    def _by_coverage(self, coverage: Coverage) -> dict[RepairTarget, float]:
        """A line is suspect as far as every failing test runs it, and the tests that run it fail."""
        failing = {finding.test for finding in self.candidate.verdict.code_findings if finding.test} & coverage.keys()
        in_failing, in_any = _runs(coverage, sorted(failing)), _runs(coverage, coverage)
        lines = defaultdict[RepairTarget, list[float]](list)
        for path in filter(self._is_open, in_failing):
            for line, count in in_failing[path].items():
                if (target := self._target_at(path, line)).name:
                    lines[target].append((count / len(failing)) ** 2 * count / in_any[path][line])
        # Its worst line alone would tie a function with every accessor that it calls. The sum alone favours length.
        scores = {target: math.sqrt(max(each) * sum(each)) for target, each in lines.items()}
        best = max(scores.values(), default=1)
        return {target: score / best for target, score in scores.items()}

    def _by_name(self, targets: Iterable[RepairTarget]) -> dict[RepairTarget, float]:
        """The share of the failures whose test or call names each target."""
        said = [_words(f"{finding.test or ''} {finding.call or ''}") for finding in self._findings]
        names = {target: _words(target.name.rpartition(".")[2]) for target in targets if target.name}
        counts = {target: sum(name in words for words in said) for target, name in names.items()}
        return {target: count / len(said) for target, count in counts.items() if count}

    def _functions(self, paths: Iterable[str]) -> Iterator[RepairTarget]:
        for path in paths:
            definitions = self._outline(path).definitions()
            yield from (RepairTarget(path, name) for name, found in definitions.items() if found.kind == "function")

    def _target_at(self, path: str, line: int) -> RepairTarget:
        return RepairTarget(path, self._outline(path).name_at(line))

    def _outline(self, path: str) -> Outline:
        if path not in self._outlines:
            tree, language = self.candidate.tree, self.task.language
            self._outlines[path] = language.outline(tree.text(path) if language.is_source(path) else "")
        return self._outlines[path]

    def _is_open(self, path: str) -> bool:
        return path not in self.task.contract.frozen_files


def _runs(coverage: Coverage, tests: Iterable[str]) -> dict[str, Counter[int]]:
    """For each file, how many of the tests run each line."""
    counts = defaultdict[str, Counter[int]](Counter)
    for test in tests:
        for path, lines in coverage[test].items():
            counts[path].update(lines)
    return counts


def _words(text: str) -> str:
    """`_parse_url_` for both `parseURL` and `parse_url`."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
    return f"_{'_'.join(words).lower()}_"
