"""Where a failure most likely comes from, judged by frames, coverage and imports, with no model."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from selfcorrect.authors.base import Task
from selfcorrect.core.outline import Outline
from selfcorrect.core.proposal import Candidate, Target
from selfcorrect.core.verdict import Finding
from selfcorrect.validator.check import Coverage

_MOST_FINDINGS = 20
_INNERMOST_FRAME = 0.35
_NAMED_BY_TEST = 0.25


def find_suspects(task: Task, candidate: Candidate) -> list[Target]:
    """The likeliest first. Never a frozen file."""
    return _Search(task, candidate).suspects()


@dataclass(frozen=True)
class _Search:
    task: Task
    candidate: Candidate

    @property
    def _findings(self) -> tuple[Finding, ...]:
        return self.candidate.verdict.faults[:_MOST_FINDINGS]

    def suspects(self) -> list[Target]:
        if certain := [target for finding in self._findings for target in self._certain(finding)]:
            return list(dict.fromkeys(certain))
        files = self._files_in_reach()
        functions = [Target(path, name) for path in files for name in self._functions(path)]
        scores = Counter[Target]()
        if len(functions) > 1:
            scores.update(self._by_coverage(self.task.coverage(self.candidate.tree)))
        scores.update(self._by_frames())
        scores.update(self._by_name(list(scores) or functions))
        ranked = [target for target, _ in scores.most_common()]
        return ranked or (functions if len(functions) == 1 else [Target(path) for path in files])

    def _certain(self, finding: Finding) -> Iterator[Target]:
        """What does not exist, or does not even load, needs no ranking."""
        if missing := self.task.toolchain.missing(finding, self.candidate.tree):
            yield missing
        elif finding.file and finding.kind in ("syntax", "import") and self._is_open(finding.file):
            yield self._target_at(finding.file, finding.line or 0)

    def _files_in_reach(self) -> list[str]:
        tree, contract = self.candidate.tree, self.task.contract
        tests = [(finding.test or "").partition("::")[0] for finding in self._findings]
        tests += [violation.path or "" for violation in self.candidate.verdict.violations]
        files = [path for path in (*tests, *contract.policy.planned, *tree.changes_from(contract.base)) if path in tree]
        seen = dict.fromkeys(files)
        for path in files:
            fresh = [found for found in self.task.toolchain.imports(tree, path) if found not in seen]
            seen |= dict.fromkeys(fresh)
            files += fresh
        reached = [path for path in seen if self._is_open(path)]
        return reached or [path for path in tree if self.task.toolchain.is_source(path) and self._is_open(path)]

    def _by_frames(self) -> dict[Target, float]:
        scores: dict[Target, float] = {}
        for finding in self._findings:
            frames = [frame for frame in reversed(finding.frames) if self._is_open(frame.file)]
            for depth, frame in enumerate(frames):
                target = self._target_at(frame.file, frame.line)
                scores[target] = max(scores.get(target, 0), _INNERMOST_FRAME / (depth + 1))
        return scores

    def _by_coverage(self, coverage: Coverage) -> dict[Target, float]:
        """Ochiai: a line is suspect as far as the failing tests run it and the passing ones do not."""
        failing = {finding.test for finding in self.candidate.verdict.faults} & coverage.keys()
        in_failing = Counter(
            (path, line) for test in failing if test for path, lines in coverage[test].items() for line in lines
        )
        in_any = Counter((path, line) for files in coverage.values() for path, lines in files.items() for line in lines)
        scores: dict[Target, float] = {}
        for (path, line), count in in_failing.items():
            if self._is_open(path) and (target := self._target_at(path, line)).name:
                scores[target] = max(scores.get(target, 0), count / math.sqrt(len(failing) * in_any[path, line]))
        return scores

    def _by_name(self, targets: list[Target]) -> dict[Target, float]:
        said = " ".join(f"{finding.test} {finding.call}" for finding in self._findings).lower()
        words = f"_{re.sub(r'[^a-z0-9]+', '_', said)}_"
        names = ((target, (target.name or "").rpartition(".")[2].strip("_").lower()) for target in targets)
        return {target: _NAMED_BY_TEST for target, name in names if name and f"_{name}_" in words}

    def _functions(self, path: str) -> list[str]:
        return [name for name, found in self._outline(path).definitions().items() if found.kind == "function"]

    def _target_at(self, path: str, line: int) -> Target:
        return Target(path, self._outline(path).name_at(line))

    def _outline(self, path: str) -> Outline:
        tree, toolchain = self.candidate.tree, self.task.toolchain
        return toolchain.outline(tree.text(path) if toolchain.is_source(path) else "")

    def _is_open(self, path: str) -> bool:
        return path not in self.task.contract.frozen
