"""Sifts the edits of one tree until some pass, the list ends or the time is up."""

import time
from collections.abc import Sequence
from dataclasses import replace

from selfcorrect.authors.base import Task
from selfcorrect.authors.search.doubts import Passing, distinct
from selfcorrect.authors.search.places import Places
from selfcorrect.core.edit import Edit
from selfcorrect.core.proposal import Candidate
from selfcorrect.validator import Bench
from selfcorrect.validator.judge import rehearse
from selfcorrect.validator.trials import Sieve, Trial

_MOST_OPTIONS = 4
_ENOUGH = 6
_BATCH = 600
_SLOWER_ALONE = 15
_ROUNDS = ((0.01, None), (0.2, 12), (2.0, 2))
"""The seconds that an edit may add to a test, and how many edits get them. Most that need more never end."""


class Sifting:
    def __init__(
        self, task: Task, bench: Bench, candidate: Candidate, places: Places, edits: Sequence[Edit], seconds: float
    ) -> None:
        self._task, self._bench, self._candidate, self._seconds = task, bench, candidate, seconds
        self._sieve = Sieve(
            candidate.tree, task.contract, bench, places.failing, places.guards(edits), places.is_cut_short
        )
        self._edits = sorted(edits, key=lambda edit: -edit.promise / (1 if edit.function else _SLOWER_ALONE))
        self._started = time.monotonic()
        self._deadline = self._started + seconds
        self._passing: list[Passing] = []
        self._step: Passing | None = None
        self._judged: set[Edit] = set()
        self.trials: dict[Edit, Trial] = {}

    @property
    def seconds_left(self) -> float:
        return self._started + self._seconds - time.monotonic()

    def run(self) -> tuple[list[Passing], Passing | None]:
        """The different edits that pass, the best first; failing that, the one that comes nearest."""
        waiting = list(self._edits)
        for patience, most in _ROUNDS:
            waiting = waiting[:most]
            while waiting and not self._is_over():
                done = self._sift(waiting, patience)
                waiting = [edit for edit in waiting if edit not in done]
                self._judge()
            if self._passing:
                return distinct(sorted(self._passing, key=lambda each: each.rank))[:_MOST_OPTIONS], None
            waiting = [edit for edit, trial in self.trials.items() if trial.outcome == "late"]
            if step := self._nearest():
                return [], step
        return [], None

    def _is_over(self) -> bool:
        """Half of the time is kept for a second fault, once there is a sign of one."""
        has_step = any(trial.outcome == "partial" for trial in self.trials.values())
        if has_step and not self._passing and self.seconds_left < self._seconds / 2 and self._nearest():
            return True
        return time.monotonic() > self._deadline or len(self._passing) >= _ENOUGH

    @property
    def _grace(self) -> float:
        """How long to look for a rival of the first edit that passes."""
        return self._seconds / 5

    def _sift(self, waiting: Sequence[Edit], patience: float) -> set[Edit]:
        def is_quick(edit: Edit) -> bool:
            return bool(edit.function) and self._sieve.can_batch and self.trials.get(edit) != Trial("unfit")

        left = self._deadline - time.monotonic()
        if is_quick(first := waiting[0]):
            batch = [edit for edit in waiting[: max(_BATCH, len(self.trials))] if is_quick(edit)]
            trials = self._sieve.in_batch(batch, min(left, self._seconds / 2), self._grace, patience)
        else:
            trials = {first: self._sieve.alone(first)}
        self.trials |= trials
        return {edit for edit, trial in trials.items() if trial.outcome != "unfit"}

    def _judge(self) -> None:
        """Each edit that came through faces all the checks. The first does so even if the time is up."""
        fresh = [edit for edit, trial in self.trials.items() if trial.outcome == "passed" and edit not in self._judged]
        started = time.monotonic()
        for edit in sorted(fresh, key=lambda edit: -edit.promise):
            is_late = bool(self._judged) and time.monotonic() > max(started + self._grace, self._deadline)
            self._judged.add(edit)
            if is_late or any(each.agrees_with(edit, self.trials[edit]) for each in self._passing):
                continue
            if (judged := self._rehearsed(edit)) and judged.candidate.verdict.passed:
                self._deadline = min(self._deadline, time.monotonic() + self._grace)
                self._passing.append(judged)
            elif judged and self._is_nearer(judged):
                self._step = judged

    def _nearest(self) -> Passing | None:
        partial = [edit for edit, trial in self.trials.items() if trial.outcome == "partial" and not edit.removes]
        for edit in sorted(partial, key=lambda edit: (-self.trials[edit].mended, -edit.promise))[:2]:
            if edit not in self._judged and not self._step and self.seconds_left > 0:
                self._judged.add(edit)
                if (judged := self._rehearsed(edit)) and self._is_nearer(judged):
                    self._step = judged
        return self._step

    def _is_nearer(self, judged: Passing) -> bool:
        verdict, before = judged.candidate.verdict, (self._step.candidate if self._step else self._candidate).verdict
        return verdict.green > before.green and not verdict.violations and not judged.edit.removes

    def _rehearsed(self, edit: Edit) -> Passing | None:
        try:
            tree = edit.applied_to(self._candidate.tree)
        except UnicodeEncodeError:
            return None
        verdict = rehearse(tree, self._task.contract, self._bench)
        return Passing(edit, self.trials[edit], replace(self._candidate, tree=tree, verdict=verdict))
