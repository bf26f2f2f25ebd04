"""One search: an edit that makes the checks pass, or a few that each mend some of them.

Sifts the edits of one tree until some pass, the list ends or the time is up.

What a search found. It depends on the clock, so a run keeps it in its journal.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from selfcorrect.authors.base import Task
from selfcorrect.authors.search.edit import Edit
from selfcorrect.authors.search.mutant_runner import MutantResult, MutantRunner
from selfcorrect.authors.search.overfitting import (
    MULTIPLE_EDITS_RISK,
    OverfittingRisk,
    ValidatedEdit,
    deduplicate_by_behavior,
    find_overfitting_risks,
    find_regression,
)
from selfcorrect.authors.search.search_space import SearchSpace
from selfcorrect.core.proposal import Candidate
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.validator.validate import quick_validate

SEARCH_RESULT_FORMAT = 2


@dataclass(frozen=True)
class SearchResult:
    options: tuple[tuple[Edit, ...], ...]
    """Changes that pass and that behave differently, the best first."""
    doubts: tuple[str, ...]
    """Why the evidence for the best one is weak. Empty if it is strong."""
    tried: int
    seconds: float
    is_complete: bool
    """No edit was left untried."""
    advice: str = ""
    """What the user can do to settle the doubts."""
    rejection: str = ""
    """What the likeliest rejected edit would have broken."""

    def to_json(self) -> str:
        return TypeAdapter(SearchResult).dump_json(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "SearchResult":
        return TypeAdapter(cls).validate_json(text)


_MAX_PASSING_EDITS = 6
_BATCH_SIZE = 600
_SLOWER_ALONE = 15
_UNTRIED = MutantResult("unfit")
_ROUNDS = ((0.01, None), (0.2, 12), (2.0, 2))
"""The seconds that an edit may add to a test, and how many edits get them. Most that need more never end."""


class SearchRound:
    def __init__(self, places: SearchSpace, sandboxes: SandboxManager, seconds: float, give_up_after: float) -> None:
        self._task, self._bench, self._candidate = places.task, sandboxes, places.candidate
        self._space, edits = places, places.edits()
        self._runner = MutantRunner(
            self._candidate.tree,
            self._task.contract,
            sandboxes,
            places.failing_tests,
            places.regression_tests(edits),
            places.hit_limit,
        )
        self._edits = sorted(edits, key=lambda edit: -edit.priority / (1 if edit.function else _SLOWER_ALONE))
        self._seconds, self._give_up_after = seconds, give_up_after
        self._started = time.monotonic()
        self._deadline = self._started + give_up_after
        self._passing: list[ValidatedEdit] = []
        self._step: ValidatedEdit | None = None
        self._judged: set[Edit] = set()
        self.trials: dict[Edit, MutantResult] = {}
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

    def run(self) -> tuple[list[ValidatedEdit], ValidatedEdit | None]:
        """The different edits that pass, the best first; failing that, the one that comes nearest."""
        waiting = list(self._edits)
        for patience, most in _ROUNDS:
            waiting = waiting[:most]
            while waiting and not self._is_over():
                done = self._run_mutants(waiting, patience)
                waiting = [edit for edit in waiting if edit not in done]
                self._validate_passing()
                if time.monotonic() > self._deadline and self._lacks_only_time():
                    self._extend()
            if self._passing:
                return self._options(), None
            waiting = [edit for edit, trial in self.trials.items() if trial.outcome == "late"]
            if step := self._nearest():
                return [], step
        return [], None

    def _options(self) -> list[ValidatedEdit]:
        return deduplicate_by_behavior(sorted(self._passing, key=lambda each: each.sort_key))

    def _lacks_only_time(self) -> bool:
        """Whether the best edit would be strong, if its likely rivals had all been tried."""
        if not (options := self._options()):
            return False
        return not any(find_overfitting_risks(options, self._space, ())) and any(
            find_overfitting_risks(options, self._space, self.untried)
        )

    def _extend(self) -> None:
        self._deadline = min(self._started + self._seconds, time.monotonic() + self._grace)

    def _is_over(self) -> bool:
        """Half of the time is kept for a second fault, once there is a sign of one."""
        has_step = any(trial.outcome == "partial" for trial in self.trials.values())
        if has_step and not self._passing and self.elapsed > self._give_up_after / 2 and self._nearest():
            return True
        # Without a batch nothing can be compared, so more edits would add no evidence.
        is_settled = len(self._passing) >= (_MAX_PASSING_EDITS if self._runner.can_batch else 1)
        is_certain = any(each.edit.is_certain for each in self._passing)
        return is_settled or is_certain or time.monotonic() > self._deadline

    @property
    def _grace(self) -> float:
        """How long to look for a rival of the first edit that passes."""
        return self._seconds / 4

    def _run_mutants(self, waiting: Sequence[Edit], patience: float) -> set[Edit]:
        def is_quick(edit: Edit) -> bool:
            return bool(edit.function) and self._runner.can_batch and self.trials.get(edit) != _UNTRIED

        left = self._deadline - time.monotonic()
        if is_quick(first := waiting[0]):
            batch = [edit for edit in waiting[: max(_BATCH_SIZE, len(self.trials))] if is_quick(edit)]
            trials = self._runner.run_batch(batch, left, self._grace, patience)
        else:
            trials = {first: self._runner.run_single(first)}
        self.trials |= trials
        return {edit for edit, trial in trials.items() if trial.outcome != "unfit"}

    def _validate_passing(self) -> None:
        """Run all the checks on each edit that passed its trial. The first gets them even if the time is up."""
        fresh = [edit for edit, trial in self.trials.items() if trial.outcome == "passed" and edit not in self._judged]
        for edit in sorted(fresh, key=lambda edit: (edit.removes, -edit.priority)):
            self._judged.add(edit)
            twin = next((each for each in self._passing if each.behaves_like(self.trials[edit])), None)
            if self._is_rejected(edit) or (twin and not _reaches_more(self.trials[edit], twin.trial)):
                continue
            if self._passing and self.elapsed > self._seconds:
                del self.trials[edit]  # it may be a rival, so it counts as untried
            elif (judged := self._quick_validate(edit)) and judged.candidate.verdict.passed:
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
        harm = trial.comparison and find_regression(trial.comparison)
        if harm and trial.outcome == "passed":
            self.rejection = self.rejection or f"at {edit.path}:{edit.line}, {harm}"
        return bool(harm)

    def _nearest(self) -> ValidatedEdit | None:
        partial = [edit for edit, trial in self.trials.items() if trial.outcome == "partial" and not edit.removes]
        for edit in sorted(partial, key=lambda edit: (-self.trials[edit].mended, -edit.priority))[:2]:
            if edit not in self._judged and not self._step and time.monotonic() < self._deadline:
                self._judged.add(edit)
                if edit.function and self._runner.can_batch:
                    self.trials |= self._runner.run_batch([edit], self._grace, 0, _ROUNDS[1][0], compare_partial=True)
                if not self._is_rejected(edit) and (judged := self._quick_validate(edit)) and self._is_nearer(judged):
                    self._step = judged
        return self._step

    def _is_nearer(self, judged: ValidatedEdit) -> bool:
        verdict, before = judged.candidate.verdict, (self._step.candidate if self._step else self._candidate).verdict
        return verdict.passing_ids > before.passing_ids and not verdict.violations and not judged.edit.removes

    def _quick_validate(self, edit: Edit) -> ValidatedEdit | None:
        try:
            tree = edit.apply_to_tree(self._candidate.tree)
        except UnicodeEncodeError:
            return None
        verdict = quick_validate(tree, self._task.contract, self._bench)
        return ValidatedEdit(edit, self.trials[edit], replace(self._candidate, tree=tree, verdict=verdict))


def _reaches_more(one: MutantResult, other: MutantResult) -> bool:
    return bool(one.comparison and other.comparison and {*one.comparison.missed} < {*other.comparison.missed})


_MOST_FAULTS = 3
_MOST_DOUBTS = 2


@dataclass(frozen=True)
class EditSearch:
    task: Task
    sandboxes: SandboxManager
    seconds: float
    give_up_after: float
    """Seconds, if no edit has passed by then."""

    def run(self, candidate: Candidate) -> SearchResult:
        started, made, tried, spent, rejection = time.monotonic(), list[Edit](), 0, 0.0, ""
        for _ in range(_MOST_FAULTS):
            places = SearchSpace(self.task, candidate)
            sifting = SearchRound(
                places, self.sandboxes, self.seconds - spent, min(self.seconds, self.give_up_after) - spent
            )
            options, step = sifting.run()
            tried, spent = tried + sifting.tried, spent + sifting.elapsed
            rejection = rejection or sifting.rejection
            if options or not step or spent >= min(self.seconds, self.give_up_after):
                break
            if step.candidate.verdict.failure == "no-tests":
                break  # nothing fails any more, and the rest of the request is not for a search to guess
            made.append(step.edit)
            candidate = step.candidate
        reasons: list[OverfittingRisk] = []
        if options:
            reasons = [MULTIPLE_EDITS_RISK] if made else list(find_overfitting_risks(options, places, sifting.untried))
        return SearchResult(
            options=tuple((*made, each.edit) for each in options),
            doubts=tuple(each.reason for each in reasons[:_MOST_DOUBTS]),
            tried=tried,
            seconds=round(time.monotonic() - started, 2),
            is_complete=not sifting.untried,
            advice=reasons[0].advice if reasons else "",
            rejection=rejection,
        )
