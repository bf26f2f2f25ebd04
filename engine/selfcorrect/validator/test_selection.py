"""Test selection: which tests are expected to pass, and which tests run first.

The baseline run decides the expected tests. In a large suite, a candidate runs the failing and the affected tests
first.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from difflib import SequenceMatcher

from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import CaseOutcome, Verdict, id_aliases
from selfcorrect.execution.check import CheckResult
from selfcorrect.validator.contract import Contract, ExpectedTest, ValidationPolicy

_LARGE_SUITE = 50  # passing tests
_MAX_AFFECTED_SHARE = 0.25  # with more, little is saved, and a good attempt runs them once more


def select_expected_tests(result: CheckResult, base: Tree, policy: ValidationPolicy) -> dict[str, ExpectedTest]:
    """Return the tests that a candidate must pass, given the `result` of the baseline run on `base`.

    These are the tests that the baseline did not skip. For a test file that did not load, they come from its source.
    """
    load_errors = {case.id for case in result.cases if case.outcome == "error" and _is_file_or_folder(case.id, base)}
    expected = {
        case.id: ExpectedTest(case.origin)
        for case in result.cases
        if case.outcome != "skipped" and case.id not in load_errors
    }
    reported_files = {case.id.partition("::")[0] for case in (*result.cases, *result.not_run)}
    unreached_files = {case.id.partition("::")[0] for case in result.not_run}
    stopped_while_loading = not result.complete and not unreached_files
    test_files = policy.language.find_test_files(base)
    excluded = policy.filter_excluded(test_files)
    skippable: set[str] = set()
    for path in test_files:
        has_load_error = not load_errors.isdisjoint((path, *parent_folders(path)))
        is_unloaded = has_load_error or (stopped_while_loading and path not in reported_files)
        if path in excluded or not (is_unloaded or path in unreached_files):
            continue
        for test in policy.language.find_defined_tests(base, path):
            if test.may_skip:
                skippable.add(test.id)
            if is_unloaded:
                expected[test.id] = ExpectedTest(policy.test_origin(base, test.id), may_skip=test.may_skip)
    for case in result.not_run:
        expected[case.id] = ExpectedTest(case.origin, may_skip=bool(id_aliases(case.id) & skippable))
    return expected


def select_tests_to_run_first(candidate: Tree, contract: Contract) -> set[str]:
    """In a large suite, return the baseline's failing tests, and those that run the changed lines if they are few."""
    passing = contract.baseline.passing_ids
    failing = {finding.test for finding in contract.baseline.findings if finding.test}
    if len(passing) < _LARGE_SUITE or not failing:
        return set()
    coverage, base = contract.coverage.get(contract.base.digest, {}), contract.base
    covered = {path for files in coverage.values() for path in files}
    changed = {
        path: set(_changed_lines(base.text(path), candidate.text(path)))
        for path in covered.intersection(candidate.changes_from(base))
    }
    affected = {
        test
        for test in passing.intersection(coverage)
        if any(not lines.isdisjoint(coverage[test].get(path, ())) for path, lines in changed.items())
    }
    return failing | affected if len(affected) <= _MAX_AFFECTED_SHARE * len(passing) else failing


def is_no_better(result: CheckResult, baseline: Verdict, run_on_base: Callable[[], CheckResult]) -> bool:
    """Return whether some tests show that the others need not run: they fail as before, or more break than pass.

    `run_on_base` runs the same tests on the base, since a test may fail only because the others did not run before it.
    """
    before = {(finding.test, finding.message) for finding in baseline.findings}
    if {(finding.test, finding.message) for finding in result.findings} == before:
        return True
    broken = baseline.passing_ids & {each.test for each in result.findings if each.kind in ("assertion", "runtime")}
    fixed = Verdict(result.cases).passing_ids - baseline.passing_ids
    return len(broken) > len(fixed) and len(broken & Verdict(run_on_base().cases).passing_ids) > len(fixed)


def _changed_lines(before: str, after: str) -> Iterator[int]:
    """Yield the numbers of the old lines that change, or that follow new ones."""
    for tag, start, end, _, _ in SequenceMatcher(None, before.split("\n"), after.split("\n")).get_opcodes():
        if tag != "equal":
            yield from range(start + 1, max(end, start + 1) + 1)


def find_unmet_tests(expected: Mapping[str, ExpectedTest], result: CheckResult) -> dict[str, CaseOutcome | None]:
    """Map each expected test that did not pass to its outcome, or to None if it did not run."""
    outcomes: defaultdict[str, set[CaseOutcome]] = defaultdict(set)
    for case in result.cases:
        for alias in id_aliases(case.id):
            outcomes[alias].add(case.outcome)
    # A test with a result of its own, as the parent of Go's subtests has, does not take on those of its cases.
    for test in {case.id for case in result.cases if case.outcome == "passed"}.difference(
        case.id for case in result.cases if case.outcome != "passed"
    ):
        outcomes[test] = {"passed"}
    deselected = {alias for test in result.deselected for alias in id_aliases(test)}
    unmet: dict[str, CaseOutcome | None] = {}
    for test, expectation in expected.items():
        # A test without a result of its own takes its file's failure or skip.
        actual = outcomes.get(test) or outcomes.get(test.partition("::")[0], set()) - {"passed"}
        wrong = actual - {"passed"}
        if expectation.may_skip:
            wrong -= {"skipped"}
        if expectation.may_fail:
            wrong -= {"failed", "error"}
        if wrong or not (actual or test in deselected):
            unmet[test] = min(wrong, default=None)
    return unmet


def _is_file_or_folder(test: str, tree: Tree) -> bool:
    return test in tree or test in tree.folders
