"""The search for an edit that makes the checks pass, or for a few edits that each fix some of them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from selfcorrect.authors.base import Task
from selfcorrect.authors.search.edit import Edit
from selfcorrect.authors.search.mutant_runner import MAX_PASSING_EDITS, MutantResult, MutantRunner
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

_BATCH_SIZE = 600
_UNBATCHED_SLOWDOWN = 15
"""How many times slower an edit is to try if it is outside a function, and so cannot join a batch."""
_UNTRIED = MutantResult("unfit")
_PASSES = ((0.01, None), (0.2, 12), (2.0, 2))
"""For each pass, the seconds that an edit may add to a test, and how many edits are tried.

A later pass retries the edits that ran out of time. Most of those loop forever.
"""

_MAX_FAULTS = 3
_MAX_DOUBTS = 2


@dataclass(frozen=True)
class SearchResult:
    """What a search found. It depends on the clock, so a run keeps it in its journal."""

    options: tuple[tuple[Edit, ...], ...]
    """Changes that pass and that behave differently from one another, the best first."""
    doubts: tuple[str, ...]
    """Why the evidence for the best option is weak. Empty if it is strong."""
    tried: int
    seconds: float
    is_complete: bool
    """Whether every edit was tried."""
    advice: str = ""
    """What the user can do to settle the doubts."""
    rejection: str = ""
    """What the likeliest rejected edit would have broken."""

    def to_json(self) -> str:
        return TypeAdapter(SearchResult).dump_json(self).decode()

    @classmethod
    def from_json(cls, text: str) -> "SearchResult":
        return TypeAdapter(cls).validate_json(text)


@dataclass(frozen=True)
class EditSearch:
    """One whole search. It fixes up to three faults in turn, with a `SearchRound` for each."""

    task: Task
    sandboxes: SandboxManager
    seconds: float
    """The time limit."""
    give_up_after: float
    """The time limit in seconds while no edit has passed."""

    def run(self, candidate: Candidate) -> SearchResult:
        """Search for edits that make `candidate` pass, and judge the evidence for the best."""
        started = time.monotonic()
        give_up_after = min(self.seconds, self.give_up_after)
        partial_fixes: list[Edit] = []
        tried, spent, rejection = 0, 0.0, ""
        for _ in range(_MAX_FAULTS):
            space = SearchSpace(self.task, candidate)
            search_round = SearchRound(space, self.sandboxes, self.seconds - spent, give_up_after - spent)
            options, partial_fix = search_round.run()
            tried += search_round.tried
            spent += search_round.elapsed
            rejection = rejection or search_round.rejection
            if options or not partial_fix or spent >= give_up_after:
                break
            if partial_fix.candidate.verdict.failure == "no-tests":
                break  # nothing fails any more, and the rest of the request is not for a search to guess
            partial_fixes.append(partial_fix.edit)
            candidate = partial_fix.candidate
        risks: list[OverfittingRisk] = []
        if options and partial_fixes:
            risks = [MULTIPLE_EDITS_RISK]
        elif options:
            risks = list(find_overfitting_risks(options, space, search_round.untried))
        return SearchResult(
            options=tuple((*partial_fixes, option.edit) for option in options),
            doubts=tuple(risk.reason for risk in risks[:_MAX_DOUBTS]),
            tried=tried,
            seconds=round(time.monotonic() - started, 2),
            is_complete=not search_round.untried,
            advice=risks[0].advice if risks else "",
            rejection=rejection,
        )


class SearchRound:
    """The search for one fault: it tries the edits of one tree until some pass, none is left or time is up."""

    def __init__(self, space: SearchSpace, sandboxes: SandboxManager, seconds: float, give_up_after: float) -> None:
        self._space = space
        self._task = space.task
        self._candidate = space.candidate
        self._sandboxes = sandboxes
        edits = space.edits()
        self._runner = MutantRunner(
            tree=self._candidate.tree,
            contract=self._task.contract,
            sandboxes=sandboxes,
            failing=space.failing_tests,
            regression_tests=space.regression_tests(edits),
            hangs=space.hit_limit,
        )
        self._edits = sorted(edits, key=lambda edit: -edit.priority / (1 if edit.function else _UNBATCHED_SLOWDOWN))
        self._seconds, self._give_up_after = seconds, give_up_after
        self._started = time.monotonic()
        self._deadline = self._started + give_up_after
        self._passing: list[ValidatedEdit] = []
        self._partial_fix: ValidatedEdit | None = None
        self._validated: set[Edit] = set()
        self.results: dict[Edit, MutantResult] = {}
        self.rejection = ""
        """What the first edit that passed and was rejected would have broken."""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    @property
    def tried(self) -> int:
        return sum(result.outcome != "unfit" for result in self.results.values())

    @property
    def untried(self) -> list[Edit]:
        return [edit for edit in self._edits if self.results.get(edit, _UNTRIED) == _UNTRIED]

    def run(self) -> tuple[list[ValidatedEdit], ValidatedEdit | None]:
        """Return the distinct edits that pass, the best first, and, if there are none, the best partial fix."""
        waiting = list(self._edits)
        for extra_test_seconds, max_edits in _PASSES:
            waiting = waiting[:max_edits]
            while waiting and not self._is_over():
                done = self._run_mutants(waiting, extra_test_seconds)
                waiting = [edit for edit in waiting if edit not in done]
                self._validate_passing()
                if time.monotonic() > self._deadline and self._lacks_only_time():
                    self._extend_deadline()
            if self._passing:
                return self._options(), None
            waiting = [edit for edit, result in self.results.items() if result.outcome == "late"]
            if partial_fix := self._find_partial_fix():
                return [], partial_fix
        return [], None

    def _options(self) -> list[ValidatedEdit]:
        return deduplicate_by_behavior(sorted(self._passing, key=lambda option: option.sort_key))

    def _lacks_only_time(self) -> bool:
        """Return whether the only doubt about the best edit is that likely rivals are still untried."""
        options = self._options()
        if not options or any(find_overfitting_risks(options, self._space, untried=())):
            return False
        return any(find_overfitting_risks(options, self._space, self.untried))

    def _extend_deadline(self) -> None:
        self._deadline = min(self._started + self._seconds, time.monotonic() + self._grace_seconds)

    def _is_over(self) -> bool:
        """Return whether to stop. Once an edit fixes some of the tests, half of the time is kept for a second fault."""
        has_partial_fix = any(result.outcome == "partial" for result in self.results.values())
        if (
            has_partial_fix
            and not self._passing
            and self.elapsed > self._give_up_after / 2
            and self._find_partial_fix()
        ):
            return True
        # Without a batch nothing can be compared, so more edits would add no evidence.
        is_settled = len(self._passing) >= (MAX_PASSING_EDITS if self._runner.can_batch else 1)
        is_certain = any(passing.edit.is_certain for passing in self._passing)
        return is_settled or is_certain or time.monotonic() > self._deadline

    @property
    def _grace_seconds(self) -> float:
        """How long to look for a rival of the first edit that passes."""
        return self._seconds / 4

    def _run_mutants(self, waiting: Sequence[Edit], extra_test_seconds: float) -> set[Edit]:
        """Try a batch of the waiting edits, or only the first if it cannot be batched. Return those tried."""

        def can_batch(edit: Edit) -> bool:
            return bool(edit.function) and self._runner.can_batch and self.results.get(edit) != _UNTRIED

        seconds_left = self._deadline - time.monotonic()
        first = waiting[0]
        if can_batch(first):
            batch = [edit for edit in waiting[: max(_BATCH_SIZE, len(self.results))] if can_batch(edit)]
            results = self._runner.run_batch(
                batch, seconds=seconds_left, grace_seconds=self._grace_seconds, extra_test_seconds=extra_test_seconds
            )
        else:
            results = {first: self._runner.run_single(first)}
        self.results |= results
        return {edit for edit, result in results.items() if result.outcome != "unfit"}

    def _validate_passing(self) -> None:
        """Run all the checks on each edit that passed as a mutant. The first is validated even if time is up."""
        unvalidated = [
            edit for edit, result in self.results.items() if result.outcome == "passed" and edit not in self._validated
        ]
        for edit in sorted(unvalidated, key=lambda edit: (edit.removes, -edit.priority)):
            self._validated.add(edit)
            equivalent = next((passing for passing in self._passing if passing.behaves_like(self.results[edit])), None)
            if self._is_rejected(edit) or (equivalent and not _runs_more_lines(self.results[edit], equivalent.result)):
                continue
            if self._passing and self.elapsed > self._seconds:
                del self.results[edit]  # it may be a rival, so it counts as untried
                continue
            validated = self._quick_validate(edit)
            if validated and validated.candidate.verdict.passed:
                if not self._passing:
                    self._extend_deadline()
                if equivalent:  # of two edits that behave alike, keep the one that leaves no dead code
                    self._passing.remove(equivalent)
                    validated = replace(
                        validated, edit=replace(edit, odds=equivalent.edit.odds, suspicion=equivalent.edit.suspicion)
                    )
                self._passing.append(validated)
            elif validated and self._is_better_partial_fix(validated):
                self._partial_fix = validated

    def _is_rejected(self, edit: Edit) -> bool:
        """Return whether the edit breaks something that worked, and record the first such passing edit."""
        result = self.results[edit]
        regression = result.comparison and find_regression(result.comparison)
        if regression and result.outcome == "passed":
            self.rejection = self.rejection or f"at {edit.path}:{edit.line}, {regression}"
        return bool(regression)

    def _find_partial_fix(self) -> ValidatedEdit | None:
        """Return a validated edit that makes more tests pass and breaks none. Only the two best are examined."""
        partial = [edit for edit, result in self.results.items() if result.outcome == "partial" and not edit.removes]
        for edit in sorted(partial, key=lambda edit: (-self.results[edit].fixed, -edit.priority))[:2]:
            if edit not in self._validated and not self._partial_fix and time.monotonic() < self._deadline:
                self._validated.add(edit)
                if edit.function and self._runner.can_batch:
                    self.results |= self._runner.run_batch(
                        [edit],
                        seconds=self._grace_seconds,
                        grace_seconds=0,
                        extra_test_seconds=_PASSES[1][0],
                        compare_partial=True,
                    )
                if self._is_rejected(edit):
                    continue
                validated = self._quick_validate(edit)
                if validated and self._is_better_partial_fix(validated):
                    self._partial_fix = validated
        return self._partial_fix

    def _is_better_partial_fix(self, validated: ValidatedEdit) -> bool:
        best = self._partial_fix.candidate if self._partial_fix else self._candidate
        verdict, before = validated.candidate.verdict, best.verdict
        return verdict.passing_ids > before.passing_ids and not verdict.violations and not validated.edit.removes

    def _quick_validate(self, edit: Edit) -> ValidatedEdit | None:
        try:
            tree = edit.apply_to_tree(self._candidate.tree)
        except UnicodeEncodeError:
            return None
        verdict = quick_validate(tree, self._task.contract, self._sandboxes)
        return ValidatedEdit(edit, self.results[edit], replace(self._candidate, tree=tree, verdict=verdict))


def _runs_more_lines(one: MutantResult, other: MutantResult) -> bool:
    """Return whether the lines that the tests miss with `one` are a strict subset of those missed with `other`."""
    return bool(one.comparison and other.comparison and {*one.comparison.missed} < {*other.comparison.missed})
