"""Validation of a change that edits the user's tests, and the user's say in it.

`Contract.editable_tests` says which files may be edited. The gate's comparison of tests says what an edit does.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from selfcorrect.authors.test_updates import find_blocking_failures
from selfcorrect.core.proposal import AttemptHistory
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import CHANGED_BEHAVIOR, Verdict, Violation, id_aliases, split_test_id
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.gate.test_diff import TestDiff
from selfcorrect.languages.python.test_discovery import extract_doctests, find_doctest_files
from selfcorrect.runs.approvals import Approvals
from selfcorrect.validator.checks.suppressions import find_new_suppressions
from selfcorrect.validator.contract import Contract
from selfcorrect.validator.guards import find_guard_violations
from selfcorrect.validator.relevance import mentions_word
from selfcorrect.validator.validate import prepare, quick_validate, validate

_REPLACES_CODE = re.compile(
    r"\bdef pytest_\w+|\bautouse\b|\bsys\.modules\b|\b(?:setattr|patch(?:\.\w+)?|mock|doMock|spyOn|stub)\("
)
_ADVICE = "If the request changes that on purpose, use --allow-behavior-changes to let the test be updated."


def validate_with_test_edits(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> Verdict:
    """Return the verdict on a candidate, which may have edited the tests that the contract lets it edit."""
    doctests = find_updated_doctests(candidate, contract) if "behavior" in contract.test_edits else {}
    verdict = _validate_with_edited_files(candidate, contract.with_edited_doctests(doctests), sandboxes)
    if not verdict.passed:
        return verdict
    return replace(verdict, behavior_changes=(*verdict.behavior_changes, *chain(*doctests.values())))


def find_updated_doctests(candidate: Tree, contract: Contract) -> dict[str, list[str]]:
    """Describe the edits in each file whose doctests still make the same calls, and only expect other output.

    A file in which a doctest failed before the work is left out, since that must pass as it was written.
    """
    base, updates = contract.base, {}
    failing = {(finding.test or "").partition("::")[0] for finding in contract.baseline.findings}
    diff = TestDiff(base, candidate, contract.policy)
    for path in sorted(set(candidate.changes_from(base)).intersection(find_doctest_files(base)) - failing):
        old, new = (Counter(call for call, _ in extract_doctests(tree.text(path))) for tree in (base, candidate))
        changes = diff.compare_doctests(path)
        if changes and old <= new and all(change.kind == CHANGED_BEHAVIOR for change in changes):
            updates[path] = [change.reason for change in changes]
    return updates


def _validate_with_edited_files(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> Verdict:
    base, policy = contract.base, contract.policy
    edited = [path for path in candidate.changes_from(base) if path in contract.editable_tests and path in candidate]
    if not edited:
        return _with_changed_behavior_named(validate(candidate, contract, sandboxes), candidate, contract)

    with_old_tests = candidate.with_paths_from(base, edited)
    violations = find_guard_violations(with_old_tests, contract)
    if violations := violations or tuple(find_bypasses(candidate, edited, contract)):
        return refused_verdict(violations, contract)
    updated = _with_model_evidence(prepare(base.with_paths_from(candidate, edited), policy, sandboxes), contract)
    diff = TestDiff(base, candidate, policy)
    # A weaker test is refused at once, or later attempts would build on it.
    in_source = diff.compare(contract.baseline, updated.baseline).violations.values()
    if violations := tuple(violation for violation in in_source if violation.kind != CHANGED_BEHAVIOR):
        return refused_verdict(violations, contract)
    verdict = validate(candidate, updated, sandboxes)
    if not verdict.passed:
        return verdict

    # Without its findings, the baseline cannot cut this run short.
    old_tests = quick_validate(with_old_tests, replace(contract, baseline=Verdict(contract.baseline.cases)), sandboxes)
    comparison = diff.compare(
        contract.baseline, verdict, old_tests_on_new_code=old_tests, new_tests_on_old_code=updated.baseline
    )
    violations = tuple(comparison.violations.values())
    violations += tuple(_find_other_edits(edited, violations, old_tests, contract))
    if "behavior" in contract.test_edits and all(violation.kind == CHANGED_BEHAVIOR for violation in violations):
        return replace(verdict, behavior_changes=tuple(violation.reason for violation in violations))
    return replace(verdict, violations=violations)


def find_bypasses(candidate: Tree, edited: Sequence[str], contract: Contract) -> Iterator[Violation]:
    """Yield the edits to tests that keep every assertion, but silence a linter or replace the code under test."""
    base, policy = contract.base, contract.policy
    yield from find_new_suppressions(base, base.with_paths_from(candidate, edited), policy.settings)
    for path in edited:
        old, new = (policy.language.outline_file(tree, path).statements for tree in (base, candidate))
        imported = {name for statement in old if statement.kind == "import" for name in statement.names}
        had, has = ({name for each in part if each.kind != "import" for name in each.names} for part in (old, new))
        old_mocks, new_mocks = (len(_REPLACES_CODE.findall(tree.text(path))) for tree in (base, candidate))
        if imported & (has - had) or new_mocks > old_mocks:
            yield Violation("weakened-test", f"{path} has a new hook, mock or stand-in for what it tests.", path)


def approve_behavior_changes(verdict: Verdict, contract: Contract, approvals: Approvals, attempt: int) -> Verdict:
    """Return `verdict`. If it passes with updated tests that the user does not allow, they become violations."""
    changes = verdict.behavior_changes
    is_allowed = not changes or not verdict.passed or contract.policy.settings.allow_behavior_changes
    if is_allowed or approvals.allows_behavior_changes(attempt, changes):
        return verdict
    violations = tuple(Violation(CHANGED_BEHAVIOR, f"{change} The user refused that.") for change in changes)
    return replace(verdict, violations=violations, behavior_changes=())


def explain_blocking_tests(history: AttemptHistory, contract: Contract, reason: str) -> str | None:
    """Say which of the user's tests stands in the way of the request, and which flag lets it be updated.

    Args:
        history: The run's attempts.
        contract: The run's contract.
        reason: Why the run ended. An author that gives up may name a test there.
    """
    policy = contract.policy
    if not policy.is_new_work or policy.settings.allow_behavior_changes:
        return None
    for attempt in reversed(history.attempts):
        if attempt.proposal.author_kind == "agent":  # `operate` has no such flag
            return None
        if updates := [each.reason for each in attempt.verdict.violations if each.kind == CHANGED_BEHAVIOR]:
            return f"{updates[0]} {_ADVICE}"
        if failures := find_blocking_failures(attempt.verdict, contract):
            others = f", as do {len(failures) - 1:,} more" if len(failures) > 1 else ""
            failure = " ".join(truncate(failures[0].headline, 200).split())
            return f"With the change, {failures[0].test} fails ({failure}){others}. {_ADVICE}"
    passing = (test for test in sorted(contract.baseline.passing_ids) if "::" in test)
    named = (test for test in passing if mentions_word(reason, split_test_id(test)[1].rpartition(".")[2]))
    return next((f"{test} expects the present behaviour. {_ADVICE}" for test in named if "test" in reason), None)


def _find_other_edits(
    edited: Sequence[str], known: Sequence[Violation], old_tests: Verdict, contract: Contract
) -> Iterator[Violation]:
    """Yield what the gate would let through but a run must not: an edit with no reason, or to a test of the work."""
    still_passing = {alias for test in old_tests.passing_ids for alias in id_aliases(test)}
    still_passing.difference_update(alias for each in old_tests.findings for alias in id_aliases(each.test or ""))
    required = {test for test, expected in contract.expected.items() if not expected.may_skip}
    for test in sorted(required - contract.baseline.passing_ids - still_passing):
        reason = f"{test} failed before the work, so it must pass as it was written."
        yield Violation("frozen-file", reason, test.partition("::")[0])
    passed_before = {alias for test in contract.baseline.passing_ids for alias in id_aliases(test)}
    broken = {test.partition("::")[0] for test in passed_before - still_passing}
    explained = {violation.path for violation in known}
    for path in sorted(broken - explained):
        yield Violation(CHANGED_BEHAVIOR, f"{path} was edited, and its old version fails on the new code.", path)
    for path in edited if "lint" not in contract.test_edits else ():
        if path not in broken | explained:
            reason = f"{path} was changed, but only a test that expects the old behaviour may be updated."
            yield Violation("frozen-file", reason, path)


def _with_changed_behavior_named(verdict: Verdict, candidate: Tree, contract: Contract) -> Verdict:
    """Where an edit to a frozen test only updates an expected value, say so in place of `frozen-file`."""
    baseline = contract.baseline
    if not contract.policy.is_new_work or not any(each.kind == "frozen-file" for each in verdict.violations):
        return verdict
    edits = TestDiff(contract.base, candidate, contract.policy).compare(baseline, Verdict(baseline.cases)).violations
    evidence = {alias for test in contract.fail_to_pass for alias in id_aliases(test)}
    if any(edit.kind != CHANGED_BEHAVIOR or test in evidence for test, edit in edits.items()):
        return verdict
    paths = {edit.path for edit in edits.values()}
    others = (each for each in verdict.violations if each.kind != "frozen-file" or each.path not in paths)
    return replace(verdict, violations=(*edits.values(), *others))


def _with_model_evidence(updated: Contract, original: Contract) -> Contract:
    """Count a test that fails without the work only since its edit as the model's, and no longer as the user's."""
    edited = updated.fail_to_pass - original.fail_to_pass
    expected = {test: replace(updated.expected[test], origin="model-tests") for test in edited}
    return replace(updated, expected={**updated.expected, **expected})


def refused_verdict(violations: tuple[Violation, ...], contract: Contract) -> Verdict:
    """Return the verdict on a candidate that is refused before any check runs."""
    return Verdict(violations=violations, evidence=contract.evidence(), unmet=len(contract.expected))
