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
"""How many inputs with a known answer an edit must correct. The search fits it to one, and luck may give another."""
_MIN_CORRECTED = 2
"""A lower number that is enough for an edit with no rival, in a function tested on `_WELL_TESTED` inputs."""
_COMMON_MISTAKE_ODDS = 0.5
_WELL_TESTED = 5
_MIN_UNTESTED = 5
"""On how many inputs beyond the tests' own two versions of the code must be compared."""
_FAR_LIKELIER = 4
"""A rival that is this many times less likely does not count against an edit that corrects enough inputs."""
_LIKELIER = 1.3
"""Like `_FAR_LIKELIER`, for a rival that differs from the edit on at most `_SMALL_SHARE` of the inputs."""
_SMALL_SHARE = 0.25
_MAX_CHANGE_RATIO = 1.5
_MAX_NEW_ERROR_SHARE = 0.1
"""The share of nearby inputs on which an edit may newly raise. A few of them are always invalid."""
_WHOLE_FLOAT = re.compile(r"(?<=\d)\.0$")
_BOOLEANS = frozenset({"returns True", "returns False"})
_TESTED_SOURCES = ("failing", "passing")
_REVIEW_ADVICE = "read the patch, and apply it if it is right"


class OverfittingRisk(NamedTuple):
    """A reason to suspect that an edit passes the tests without being right."""

    reason: str
    advice: str
    """What the user can do to settle it."""


MULTIPLE_EDITS_RISK = OverfittingRisk("it took several edits, each chosen for the tests that it fixes", _REVIEW_ADVICE)


@dataclass(frozen=True)
class ValidatedEdit:
    """An edit with its result as a mutant, and the edited tree with its verdict."""

    edit: Edit
    result: MutantResult
    candidate: Candidate

    @property
    def sort_key(self) -> tuple[bool, float]:
        """A key that sorts the best edit first."""
        return self.edit.removes, -self.edit.priority

    def behaves_like(self, other: MutantResult) -> bool:
        """Return whether the two edits were compared on enough inputs, and gave the same result on all."""
        pairs = _shared_calls(self.result, other)
        untested = sum(mine.source not in _TESTED_SOURCES for mine, _ in pairs)
        return untested >= _MIN_UNTESTED and not any(_differ(*pair) for pair in pairs)


def find_overfitting_risks(
    options: Sequence[ValidatedEdit], space: SearchSpace, untried: Sequence[Edit]
) -> Iterator[OverfittingRisk]:
    """Yield every reason why the best edit may be wrong. With none, the evidence is strong.

    Args:
        options: The distinct edits that pass, the best first.
        space: The search space that they come from.
        untried: The edits that there was no time for.
    """
    best, *rivals = options
    edit, comparison = best.edit, best.result.comparison
    if edit.is_certain:
        return
    if not comparison or not comparison.outcomes:
        yield OverfittingRisk("its behaviour could not be compared with that of the original code", _REVIEW_ADVICE)
        return
    corrected = _corrected_calls(comparison)
    if close_rivals := [rival for rival in rivals if len(corrected) < _ENOUGH_CORRECTED or _competes(rival, best)]:
        yield _describe_ambiguity(best, close_rivals[0])
    yield from _find_thin_evidence(edit, comparison, corrected)
    yield from _find_untested_changes(comparison, corrected)
    if failing := [doctest.source for doctest in comparison.doctests if not doctest.after]:
        yield OverfittingRisk(
            f"the doctest {truncate(failing[0], 160)} still fails", "correct that doctest, or add it as a test"
        )
    before, after = (candidate.tree.text(edit.path) for candidate in (space.candidate, best.candidate))
    dead_lines = [line for line in comparison.missed if space.tests_covering(edit.path, line)]
    if dead_lines and before.count("\n") == after.count("\n"):
        place = f"{edit.path}:{dead_lines[0]}"
        yield OverfittingRisk(f"with the edit, no test reaches {place} any more", f"add a test that needs {place}")
    if any(other.priority * _FAR_LIKELIER > edit.priority for other in untried):
        yield OverfittingRisk(
            "edits that are about as likely were not tried", f"raise --search-time, or {_REVIEW_ADVICE}"
        )


def find_regression(comparison: BehaviorComparison) -> str | None:
    """Describe something that worked with the original code and does not with the edit, or return None."""
    for doctest in comparison.doctests:
        if doctest.before and not doctest.after:
            return f"it breaks the doctest {truncate(doctest.source, 160)}"
    tested = [outcome for outcome in comparison.outcomes if outcome.source in _TESTED_SOURCES]
    # Code that is wrong on most of the tests' inputs says little about what other inputs should give.
    is_mostly_right = 2 * sum(outcome.is_changed for outcome in tested) < len(tested)
    broken = [outcome for outcome in tested if outcome.source == "passing" and outcome.is_changed]
    broken += [outcome for outcome in _new_errors(comparison) if outcome.source == "default" or is_mostly_right]
    return _describe_change(_shortest(broken)) if broken else None


def deduplicate_by_behavior(passing: Sequence[ValidatedEdit]) -> list[ValidatedEdit]:
    """Return the edits without those that behave like an earlier one."""
    kept: list[ValidatedEdit] = []
    for edit in passing:
        if not any(other.behaves_like(edit.result) for other in kept):
            kept.append(edit)
    return kept


def _competes(rival: ValidatedEdit, best: ValidatedEdit) -> bool:
    """Return whether a rival edit that also passes is plausible enough to cast doubt on the best."""
    if rival.result.comparison and not all(doctest.after for doctest in rival.result.comparison.doctests):
        return False
    # No test with == can tell False from 0, but a function that returns only numbers does not mean False.
    pairs = _shared_calls(best.result, rival.result)
    rival_results = {other.after for mine, other in pairs if _differ(mine, other)}
    if (
        rival_results
        and rival_results <= _BOOLEANS
        and not any({mine.before, mine.after} & _BOOLEANS for mine, _ in pairs)
    ):
        return False
    # Tests that cannot tell apart two edits which differ on many inputs are not typical of those inputs.
    differences = [_differ(*pair) for pair in pairs]
    margin = _LIKELIER if differences and fmean(differences) <= _SMALL_SHARE else _FAR_LIKELIER
    return rival.edit.priority * margin > best.edit.priority


def _corrected_calls(comparison: BehaviorComparison) -> list[CallOutcome]:
    """Return the calls with a known answer that the original code got wrong."""
    has_fixed_doctest = any(doctest.after and not doctest.before for doctest in comparison.doctests)
    sources = ("failing", "doctest") if has_fixed_doctest else ("failing",)
    return [outcome for outcome in comparison.outcomes if outcome.source in sources and outcome.is_changed]


def _find_thin_evidence(
    edit: Edit, comparison: BehaviorComparison, corrected: Sequence[CallOutcome]
) -> Iterator[OverfittingRisk]:
    """Yield a risk if the edit was confirmed or compared on too few inputs."""
    untested = [outcome for outcome in comparison.outcomes if outcome.source not in (*_TESTED_SOURCES, "unusual")]
    # Two inputs with one answer are often a single case in two spellings, which a rare kind of edit can fit by luck.
    are_independent = len({outcome.after for outcome in corrected}) > 1 or edit.odds >= _COMMON_MISTAKE_ODDS
    needed = _MIN_CORRECTED if are_independent and _is_in_proportion(comparison) else _ENOUGH_CORRECTED
    if comparison.opaque:
        yield OverfittingRisk(f"{plural(comparison.opaque, 'call')} in the tests could not be compared", _REVIEW_ADVICE)
    elif len(corrected) < needed:
        changed = [outcome for outcome in untested if outcome.is_changed and outcome.source != "doctest"]
        advice = _advise_test(_shortest(changed)) if changed else "add tests of other inputs that show the bug"
        yield OverfittingRisk(f"it corrects only {plural(len(corrected), 'tested input')}", advice)
    elif len(untested) < _MIN_UNTESTED:
        yield OverfittingRisk("it could not be tried on inputs near those of the tests", _REVIEW_ADVICE)


def _is_in_proportion(comparison: BehaviorComparison) -> bool:
    """Return whether the tests try many inputs, and the edit changes at most a similar share of nearby ones."""
    tested = [outcome.is_changed for outcome in comparison.outcomes if outcome.source in _TESTED_SOURCES]
    nearby = [outcome.is_changed for outcome in comparison.outcomes if outcome.source == "nearby" and outcome.before]
    return len(tested) >= _WELL_TESTED and bool(nearby) and fmean(nearby) <= _MAX_CHANGE_RATIO * fmean(tested)


def _find_untested_changes(
    comparison: BehaviorComparison, corrected: Sequence[CallOutcome]
) -> Iterator[OverfittingRisk]:
    """Yield a risk if the edit changes a kind of call that no failing test shows to be wrong."""
    untested = [outcome for outcome in comparison.outcomes if outcome.source in ("default", "nearby")]
    changed = [outcome for outcome in untested if outcome.is_changed]
    wrong_traits = {trait for outcome in corrected for trait in outcome.traits}
    unrequested = [outcome for outcome in changed if not wrong_traits.issuperset(outcome.traits)]
    if not any(_returns(outcome.before) for outcome in corrected):
        # The tests show only crashes, so no value that the original code returned was shown to be wrong.
        unrequested += [outcome for outcome in changed if _returns(outcome.before)]
    errors = _new_errors(comparison)
    if len(errors) > _MAX_NEW_ERROR_SHARE * len(untested):
        unrequested += errors
    if unrequested:
        yield OverfittingRisk(
            f"{_describe_change(_shortest(unrequested))}, which no test asks for", _advise_test(_shortest(unrequested))
        )


def _new_errors(comparison: BehaviorComparison) -> list[CallOutcome]:
    """Return the untested calls that returned a value and now raise or hang, in a way that no failing test expects."""
    wanted = {outcome.after for outcome in comparison.outcomes if outcome.source == "failing" and outcome.is_changed}
    untested = (outcome for outcome in comparison.outcomes if outcome.source in ("default", "nearby"))
    return [
        outcome
        for outcome in untested
        if _returns(outcome.before) and not (_returns(outcome.after) or outcome.after in wanted)
    ]


def _describe_ambiguity(best: ValidatedEdit, rival: ValidatedEdit) -> OverfittingRisk:
    differing = {mine: theirs for mine, theirs in _shared_calls(best.result, rival.result) if _differ(mine, theirs)}
    if not differing:
        return OverfittingRisk(f"a different edit, at {rival.edit.path}:{rival.edit.line}, passes too", _REVIEW_ADVICE)
    mine = _shortest(list(differing))
    one, other = (truncate(outcome.after, 80) for outcome in (mine, differing[mine]))
    reason = f"different edits pass, and {truncate(mine.call, 160)} {one} with this one but {other} with another"
    return OverfittingRisk(reason, _advise_test(mine))


def _shared_calls(one: MutantResult, other: MutantResult) -> list[tuple[CallOutcome, CallOutcome]]:
    """Return the pairs of outcomes for the calls that were made with both edits."""
    if not one.comparison or not other.comparison:
        return []
    theirs = {outcome.call: outcome for outcome in other.comparison.outcomes}
    return [(outcome, theirs[outcome.call]) for outcome in one.comparison.outcomes if outcome.call in theirs]


def _differ(one: CallOutcome, other: CallOutcome) -> bool:
    """Return whether two edits give different results. No test could tell 5 from 5.0, so those count as equal."""
    return _WHOLE_FLOAT.sub("", one.after) != _WHOLE_FLOAT.sub("", other.after)


def _returns(answer: str) -> bool:
    return answer.startswith("returns ")


def _shortest(outcomes: Sequence[CallOutcome]) -> CallOutcome:
    return min(outcomes, key=lambda outcome: len(outcome.call))


def _describe_change(outcome: CallOutcome) -> str:
    call, before, after = truncate(outcome.call, 160), truncate(outcome.before, 80), truncate(outcome.after, 80)
    return f"{call} {after} with the edit but {before} without it"


def _advise_test(outcome: CallOutcome) -> str:
    return f"add a test of {truncate(outcome.call, 160)}"
