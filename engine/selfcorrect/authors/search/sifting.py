"""Sifts the edits of one tree until some pass, the list ends or the time is up."""

import time
from collections.abc import Sequence
from dataclasses import replace

from selfcorrect.authors.search.evidence import Passing, distinct, doubts, regression
from selfcorrect.authors.search.places import Places
from selfcorrect.core.edit import Edit
from selfcorrect.validator import Bench
from selfcorrect.validator.judge import rehearse
from selfcorrect.validator.trials import Sieve, Trial

_ENOUGH = 6
_BATCH = 600
_SLOWER_ALONE = 15
_UNTRIED = Trial("unfit")
_ROUNDS = ((0.01, None), (0.2, 12), (2.0, 2))
"""The seconds that an edit may add to a test, and how many edits get them. Most that need more never end."""


class Sifting:
    def __init__(self, places: Places, bench: Bench, seconds: float, give_up_after: float) -> None:
        self._task, self._bench, self._candidate = places.task, bench, places.candidate
        self._places, edits = places, places.edits()
        self._sieve = Sieve(
            self._candidate.tree, self._task.contract, bench, places.failing, places.guards(edits), places.is_cut_short
        )
        self._edits = sorted(edits, key=lambda edit: -edit.promise / (1 if edit.function else _SLOWER_ALONE))
        self._seconds, self._give_up_after = seconds, give_up_after
        self._started = time.monotonic()
        self._deadline = self._started + give_up_after
        self._passing: list[Passing] = []
        self._step: Passing | None = None
        self._judged: set[Edit] = set()
        self.trials: dict[Edit, Trial] = {}
        self.rejection = ""
        """What the first edit that passed and was rejected would have broken."""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def tried(self) -> int:
        return sum(trial.outcome != "unfit" for trial in self.trials.values())

    @property
    def untried(self) -> list[Edit]:
        return [edit for edit in self._edits if self.trials.get(edit, _UNTRIED) == _UNTRIED]

    def run(self) -> tuple[list[Passing], Passing | None]:
        """The different edits that pass, the best first; failing that, the one that comes nearest."""
        waiting = list(self._edits)
        for patience, most in _ROUNDS:
            waiting = waiting[:most]
            while waiting and not self._is_over():
                done = self._sift(waiting, patience)
                waiting = [edit for edit in waiting if edit not in done]
                self._judge()
                if time.monotonic() > self._deadline and self._lacks_only_time():
                    self._extend()
            if self._passing:
                return self._options(), None
            waiting = [edit for edit, trial in self.trials.items() if trial.outcome == "late"]
            if step := self._nearest():
                return [], step
        return [], None

    def _options(self) -> list[Passing]:
        return distinct(sorted(self._passing, key=lambda each: each.rank))

    def _lacks_only_time(self) -> bool:
        """Whether the best edit would be strong, if its likely rivals had all been tried."""
        if not (options := self._options()):
            return False
        return not any(doubts(options, self._places, ())) and any(doubts(options, self._places, self.untried))

    def _extend(self) -> None:
        self._deadline = min(self._started + self._seconds, time.monotonic() + self._grace)

    def _is_over(self) -> bool:
        """Half of the time is kept for a second fault, once there is a sign of one."""
        has_step = any(trial.outcome == "partial" for trial in self.trials.values())
        if has_step and not self._passing and self.elapsed > self._give_up_after / 2 and self._nearest():
            return True
        # Without a batch nothing can be compared, so more edits would add no evidence.
        is_settled = len(self._passing) >= (_ENOUGH if self._sieve.can_batch else 1)
        is_certain = any(each.edit.is_certain for each in self._passing)
        return is_settled or is_certain or time.monotonic() > self._deadline

    @property
    def _grace(self) -> float:
        """How long to look for a rival of the first edit that passes."""
        return self._seconds / 4

    def _sift(self, waiting: Sequence[Edit], patience: float) -> set[Edit]:
        def is_quick(edit: Edit) -> bool:
            return bool(edit.function) and self._sieve.can_batch and self.trials.get(edit) != _UNTRIED

        left = self._deadline - time.monotonic()
        if is_quick(first := waiting[0]):
            batch = [edit for edit in waiting[: max(_BATCH, len(self.trials))] if is_quick(edit)]
            trials = self._sieve.in_batch(batch, left, self._grace, patience)
        else:
            trials = {first: self._sieve.alone(first)}
        self.trials |= trials
        return {edit for edit, trial in trials.items() if trial.outcome != "unfit"}

    def _judge(self) -> None:
        """Run all the checks on each edit that passed its trial. The first gets them even if the time is up."""
        fresh = [edit for edit, trial in self.trials.items() if trial.outcome == "passed" and edit not in self._judged]
        for edit in sorted(fresh, key=lambda edit: (edit.removes, -edit.promise)):
            self._judged.add(edit)
            twin = next((each for each in self._passing if each.agrees_with(self.trials[edit])), None)
            if self._is_rejected(edit) or (twin and not _reaches_more(self.trials[edit], twin.trial)):
                continue
            if self._passing and self.elapsed > self._seconds:
                del self.trials[edit]  # it may be a rival, so it counts as untried
            elif (judged := self._rehearsed(edit)) and judged.candidate.verdict.passed:
                if not self._passing:
                    self._extend()
                if twin:  # of two edits that behave alike, keep the one that leaves no dead code
                    self._passing.remove(twin)
                    judged = replace(judged, edit=replace(edit, odds=twin.edit.odds, suspicion=twin.edit.suspicion))
                self._passing.append(judged)
            elif judged and self._is_nearer(judged):
                self._step = judged

    def _is_rejected(self, edit: Edit) -> bool:
        trial = self.trials[edit]
        harm = trial.comparison and regression(trial.comparison)
        if harm and trial.outcome == "passed":
            self.rejection = self.rejection or f"at {edit.path}:{edit.line}, {harm}"
        return bool(harm)

    def _nearest(self) -> Passing | None:
        partial = [edit for edit, trial in self.trials.items() if trial.outcome == "partial" and not edit.removes]
        for edit in sorted(partial, key=lambda edit: (-self.trials[edit].mended, -edit.promise))[:2]:
            if edit not in self._judged and not self._step and time.monotonic() < self._deadline:
                self._judged.add(edit)
                if edit.function and self._sieve.can_batch:
                    self.trials |= self._sieve.in_batch([edit], self._grace, 0, _ROUNDS[1][0], compare_partial=True)
                if not self._is_rejected(edit) and (judged := self._rehearsed(edit)) and self._is_nearer(judged):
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


def _reaches_more(one: Trial, other: Trial) -> bool:
    return bool(one.comparison and other.comparison and {*one.comparison.missed} < {*other.comparison.missed})
