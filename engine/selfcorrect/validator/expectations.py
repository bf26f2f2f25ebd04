"""Which tests must be seen to pass, and which of them a run did not show."""

from collections import defaultdict
from collections.abc import Mapping

from selfcorrect.core.tree import Tree, parents
from selfcorrect.core.verdict import Outcome, spellings
from selfcorrect.validator.check import Observation
from selfcorrect.validator.contract import Expectation, Policy


def expected_tests(seen: Observation, base: Tree, policy: Policy) -> dict[str, Expectation]:
    """Those that the baseline did not skip; of a file that it could not load, all that the file defines."""
    unloaded = {case.id for case in seen.cases if case.outcome == "error" and _is_place(case.id, base)}
    expected = {
        case.id: Expectation(case.origin)
        for case in seen.cases
        if case.outcome != "skipped" and case.id not in unloaded
    }
    loaded = {case.id.partition("::")[0] for case in (*seen.cases, *seen.unreached)}
    unreached = {case.id.partition("::")[0] for case in seen.unreached}
    skippable: set[str] = set()
    excluded = policy.excluded(policy.toolchain.test_files(base))
    for path in (path for path in policy.toolchain.test_files(base) if path not in excluded):
        is_unloaded = not unloaded.isdisjoint((path, *parents(path)))
        is_unloaded |= not (seen.complete or unreached or path in loaded)
        for test in policy.toolchain.defined_tests(base, path) if is_unloaded or path in unreached else ():
            skippable |= {test.id} if test.may_skip else set()
            if is_unloaded:
                expected[test.id] = Expectation(policy.origin(base, test.id), test.may_skip)
    return expected | {
        case.id: Expectation(case.origin, bool(spellings(case.id) & skippable)) for case in seen.unreached
    }


def unmet_tests(expected: Mapping[str, Expectation], seen: Observation) -> dict[str, Outcome | None]:
    """With what was seen instead of a pass."""
    outcomes: defaultdict[str, set[Outcome]] = defaultdict(set)
    for case in seen.cases:
        for key in spellings(case.id):
            outcomes[key].add(case.outcome)
    deselected = {key for test in seen.deselected for key in spellings(test)}
    unmet: dict[str, Outcome | None] = {}
    for test, expectation in expected.items():
        found = outcomes.get(test) or outcomes.get(test.partition("::")[0], set()) - {"passed"}
        wrong = found - {"passed", "skipped"} if expectation.may_skip else found - {"passed"}
        wrong -= {"failed", "error"} if expectation.may_fail else set()
        if wrong or not (found or test in deselected):
            unmet[test] = min(wrong, default=None)
    return unmet


def _is_place(test: str, tree: Tree) -> bool:
    return test in tree or test in tree.folders
