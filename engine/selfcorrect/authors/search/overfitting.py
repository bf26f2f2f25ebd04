"""Judges an edit that passes the checks: rejected, weak or strong.

Of thousands of edits, some pass by luck. An edit is rejected if it breaks what worked, and weak if there is any doubt.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from selfcorrect.authors.search.edit import Edit
from selfcorrect.authors.search.mutant_runner import BehaviorComparison, CallOutcome, MutantResult
from selfcorrect.authors.search.search_space import SearchSpace
from selfcorrect.core.proposal import Candidate
from selfcorrect.core.text import plural, truncate

_ENOUGH_CORRECTED = 3
"""Inputs with a known answer that the edit corrects. The search fits the edit to one, and luck may give another."""
_LEAST_CORRECTED = 2
"""Enough only for an edit that has no rival, in a function with at least `_WELL_TESTED` inputs."""
_USUAL_ODDS = 0.5
_WELL_TESTED = 5
_LEAST_UNTESTED = 5
"""Inputs beyond the tests' own on which two versions must be compared."""
_FAR_LIKELIER = 4
"""A rival that is this many times less likely does not count against an edit that corrects enough inputs."""
_LIKELIER = 1.3
"""The same, for a rival that differs from it on at most `_SMALL_SHARE` of the inputs."""
_SMALL_SHARE = 0.25
_LEEWAY = 1.5
_MOST_NEW_ERRORS = 0.1
"""As a share of the nearby inputs. A few of them are always invalid."""
_WHOLE_FLOAT = re.compile(r"(?<=\d)\.0$")
_BOOLEANS = frozenset({"returns True", "returns False"})
_TESTED = ("failing", "passing")
_REVIEW_ADVICE = "read the patch, and apply it if it is right"


class OverfittingRisk(NamedTuple):
    reason: str
    advice: str
    """What would settle it."""


MULTIPLE_EDITS_RISK = OverfittingRisk("it took several edits, each chosen for the tests that it mends", _REVIEW_ADVICE)


@dataclass(frozen=True)
class ValidatedEdit:
    edit: Edit
    trial: MutantResult
    candidate: Candidate

    @property
    def sort_key(self) -> tuple[bool, float]:
        """The least is the best."""
        return self.edit.removes, -self.edit.priority

    def behaves_like(self, other: MutantResult) -> bool:
        """Whether the two edits were compared on enough inputs, and gave the same on all."""
        pairs = _shared(self.trial, other)
        untested = sum(mine.source not in _TESTED for mine, _ in pairs)
        return untested >= _LEAST_UNTESTED and not any(_differ(*pair) for pair in pairs)


def deduplicate_by_behavior(passing: Sequence[ValidatedEdit]) -> list[ValidatedEdit]:
    kept: list[ValidatedEdit] = []
    for each in passing:
        if not any(other.behaves_like(each.trial) for other in kept):
            kept.append(each)
    return kept


def find_regression(comparison: BehaviorComparison) -> str | None:
    """Describe something that worked with the original code and does not with the edit, if there is any."""
    for doctest in comparison.doctests:
        if doctest.before and not doctest.after:
            return f"it breaks the doctest {truncate(doctest.source, 160)}"
    tested = [each for each in comparison.outcomes if each.source in _TESTED]
    # Code that is wrong on most of the tests' inputs says little about what other inputs should give.
    is_mostly_right = 2 * sum(each.is_changed for each in tested) < len(tested)
    broken = [each for each in tested if each.source == "passing" and each.is_changed]
    broken += [each for each in _new_errors(comparison) if each.source == "default" or is_mostly_right]
    return _change(_shortest(broken)) if broken else None


def find_overfitting_risks(
    options: Sequence[ValidatedEdit], places: SearchSpace, untried: Sequence[Edit]
) -> Iterator[OverfittingRisk]:
    """Give every reason why the first of the options may be wrong. With none, the evidence is strong."""
    best, *rivals = options
    edit, comparison = best.edit, best.trial.comparison
    if edit.is_certain:
        return
    if not comparison or not comparison.outcomes:
        yield OverfittingRisk("its behaviour could not be compared with that of the original code", _REVIEW_ADVICE)
        return
    corrected = _corrected(comparison)
    if close := [each for each in rivals if len(corrected) < _ENOUGH_CORRECTED or _competes(each, best)]:
        yield _ambiguity(best, close[0])
    yield from _too_few(edit, comparison, corrected)
    yield from _untested_changes(comparison, corrected)
    if failing := [each.source for each in comparison.doctests if not each.after]:
        yield OverfittingRisk(
            f"the doctest {truncate(failing[0], 160)} still fails", "correct that doctest, or add it as a test"
        )
    before, after = (each.tree.text(edit.path) for each in (places.candidate, best.candidate))
    dead = [line for line in comparison.missed if places.tests_covering(edit.path, line)]
    if dead and before.count("\n") == after.count("\n"):
        place = f"{edit.path}:{dead[0]}"
        yield OverfittingRisk(f"with the edit, no test reaches {place} any more", f"add a test that needs {place}")
    if any(each.priority * _FAR_LIKELIER > edit.priority for each in untried):
        yield OverfittingRisk(
            "edits that are about as likely were not tried", f"raise --search-time, or {_REVIEW_ADVICE}"
        )


def _competes(rival: ValidatedEdit, best: ValidatedEdit) -> bool:
    if rival.trial.comparison and not all(each.after for each in rival.trial.comparison.doctests):
        return False
    # No test with == can tell False from 0, but a function that returns only numbers does not mean False.
    pairs = _shared(best.trial, rival.trial)
    theirs = {other.after for mine, other in pairs if _differ(mine, other)}
    if theirs and theirs <= _BOOLEANS and not any({mine.before, mine.after} & _BOOLEANS for mine, _ in pairs):
        return False
    # Tests that cannot tell apart two edits which differ on many inputs are not typical of those inputs.
    differences = [_differ(*pair) for pair in pairs]
    margin = _LIKELIER if differences and fmean(differences) <= _SMALL_SHARE else _FAR_LIKELIER
    return rival.edit.priority * margin > best.edit.priority


def _corrected(comparison: BehaviorComparison) -> list[CallOutcome]:
    """The calls with a known answer that the original code got wrong."""
    has_mended_doctest = any(each.after and not each.before for each in comparison.doctests)
    sources = ("failing", "doctest") if has_mended_doctest else ("failing",)
    return [each for each in comparison.outcomes if each.source in sources and each.is_changed]


def _too_few(edit: Edit, comparison: BehaviorComparison, corrected: Sequence[CallOutcome]) -> Iterator[OverfittingRisk]:
    untested = [each for each in comparison.outcomes if each.source not in (*_TESTED, "unusual")]
    # Two inputs with one answer are often a single case in two spellings, which a rare kind of edit can fit by luck.
    are_independent = len({each.after for each in corrected}) > 1 or edit.odds >= _USUAL_ODDS
    needed = _LEAST_CORRECTED if are_independent and _is_in_proportion(comparison) else _ENOUGH_CORRECTED
    if comparison.opaque:
        yield OverfittingRisk(f"{plural(comparison.opaque, 'call')} in the tests could not be compared", _REVIEW_ADVICE)
    elif len(corrected) < needed:
        changed = [each for each in untested if each.is_changed and each.source != "doctest"]
        advice = _testing(_shortest(changed)) if changed else "add tests of other inputs that show the bug"
        yield OverfittingRisk(f"it corrects only {plural(len(corrected), 'tested input')}", advice)
    elif len(untested) < _LEAST_UNTESTED:
        yield OverfittingRisk("it could not be tried on inputs near those of the tests", _REVIEW_ADVICE)


def _is_in_proportion(comparison: BehaviorComparison) -> bool:
    """Whether the tests try many inputs, and the edit changes no greater share of other inputs than of theirs."""
    tested = [each.is_changed for each in comparison.outcomes if each.source in _TESTED]
    nearby = [each.is_changed for each in comparison.outcomes if each.source == "nearby" and each.before]
    return len(tested) >= _WELL_TESTED and bool(nearby) and fmean(nearby) <= _LEEWAY * fmean(tested)


def _untested_changes(comparison: BehaviorComparison, corrected: Sequence[CallOutcome]) -> Iterator[OverfittingRisk]:
    """The edit may change only the kinds of call that the failing tests show to be wrong."""
    untested = [each for each in comparison.outcomes if each.source in ("default", "nearby")]
    changed = [each for each in untested if each.is_changed]
    shown = {trait for each in corrected for trait in each.traits}
    unlike = [each for each in changed if not shown.issuperset(each.traits)]
    if not any(_returns(each.before) for each in corrected):
        # The tests show only that it crashed, so what it did return was never shown to be wrong.
        unlike += [each for each in changed if _returns(each.before)]
    if len(errors := _new_errors(comparison)) > _MOST_NEW_ERRORS * len(untested):
        unlike += errors
    if unlike:
        yield OverfittingRisk(f"{_change(_shortest(unlike))}, which no test asks for", _testing(_shortest(unlike)))


def _new_errors(comparison: BehaviorComparison) -> list[CallOutcome]:
    """Untested calls that returned a value and now raise or hang, in a way that no failing test asks for."""
    wanted = {each.after for each in comparison.outcomes if each.source == "failing" and each.is_changed}
    untested = (each for each in comparison.outcomes if each.source in ("default", "nearby"))
    return [each for each in untested if _returns(each.before) and not (_returns(each.after) or each.after in wanted)]


def _ambiguity(best: ValidatedEdit, rival: ValidatedEdit) -> OverfittingRisk:
    differing = {mine: theirs for mine, theirs in _shared(best.trial, rival.trial) if _differ(mine, theirs)}
    if not differing:
        return OverfittingRisk(f"a different edit, at {rival.edit.path}:{rival.edit.line}, passes too", _REVIEW_ADVICE)
    mine = _shortest(list(differing))
    one, other = (truncate(each.after, 80) for each in (mine, differing[mine]))
    reason = f"different edits pass, and {truncate(mine.call, 160)} {one} with this one but {other} with another"
    return OverfittingRisk(reason, _testing(mine))


def _shared(one: MutantResult, other: MutantResult) -> list[tuple[CallOutcome, CallOutcome]]:
    if not one.comparison or not other.comparison:
        return []
    theirs = {each.call: each for each in other.comparison.outcomes}
    return [(each, theirs[each.call]) for each in one.comparison.outcomes if each.call in theirs]


def _differ(one: CallOutcome, other: CallOutcome) -> bool:
    """Whether two edits give different results. No test could tell 5 from 5.0."""
    return _WHOLE_FLOAT.sub("", one.after) != _WHOLE_FLOAT.sub("", other.after)


def _returns(answer: str) -> bool:
    return answer.startswith("returns ")


def _shortest(outcomes: Sequence[CallOutcome]) -> CallOutcome:
    return min(outcomes, key=lambda each: len(each.call))


def _change(outcome: CallOutcome) -> str:
    call, before, after = truncate(outcome.call, 160), truncate(outcome.before, 80), truncate(outcome.after, 80)
    return f"{call} {after} with the edit but {before} without it"


def _testing(outcome: CallOutcome) -> str:
    return f"add a test of {truncate(outcome.call, 160)}"
