"""Whether a goal is reached, from the validator's verdicts before and after."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, Verdict, Violation, meets_evidence
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.gate import failures
from selfcorrect.validator import guards
from selfcorrect.validator.checks.commands import is_acceptance_test
from selfcorrect.validator.contract import Contract, ExpectedTest, ValidationPolicy
from selfcorrect.validator.relevance import find_unrelated_failures
from selfcorrect.validator.validate import measure_coverage, prepare, validate
from selfcorrect.workflows.operator.acceptance_scripts import changed_checks
from selfcorrect.workflows.operator.policy import NO_CHANGE, GoalPolicy

_NOTHING_FAILS = {
    "bugfix": "no check fails, so none can show the bug fixed: add a failing test, or a `$ command` to `acceptance`",
    "feature": "no check fails without the feature, so none can show it done: it needs a new test, or a `$ command`",
}
_NOTHING_RELATED_FAILS = (
    "the failing checks are not about this bug, so none can show it fixed: "
    "add a failing test, or a `$ command` to `acceptance`"
)


def prepare_goal_contract(base: Tree, policy: ValidationPolicy, sandboxes: SandboxManager) -> Contract:
    """A second time is for the holdout tests. By the last goal, all of those must pass."""
    assert isinstance(policy, GoalPolicy)
    contract = prepare(base, replace(policy, known_failures=None), sandboxes)
    if policy.known_failures is None:
        unrelated = find_unrelated_failures(contract, partial(measure_coverage, contract=contract, sandboxes=sandboxes))
        policy = replace(policy, unrelated_failures=unrelated)
    is_settled = policy.known_failures is not None and policy.is_last and policy.current_goal.type != "refactor"
    known = policy.known_failures if is_settled and policy.known_failures else _find_known_failures(contract, policy)
    return _apply_known_failures(
        replace(contract, policy=replace(contract.policy, unrelated_failures=policy.unrelated_failures)), known
    )


def validate_goal(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> Verdict:
    verdict = _validate(candidate, contract, sandboxes)
    if not verdict.passed:
        return verdict
    return replace(verdict, findings=tuple(changed_checks(candidate, contract, _goal_policy(contract), sandboxes)))


def _validate(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> Verdict:
    policy = _goal_policy(contract)
    if added := policy.allowed_new_tests(contract.base, candidate):
        return _validate_with_added_tests(candidate, added, contract, sandboxes)
    verdict = validate(candidate, contract, sandboxes)
    if policy.current_goal.type == "refactor" and verdict.passed:
        return replace(verdict, violations=tuple(_changed_outcomes(contract.baseline, verdict)))
    return verdict


def list_preexisting_failures(contract: Contract, verdict: Verdict) -> tuple[str, ...]:
    known = _goal_policy(contract).known_failures or Verdict()
    return tuple(
        dict.fromkeys(
            failures.failure_label(found) for found in known.findings if found.test not in verdict.passing_ids
        )
    )


def _goal_policy(contract: Contract) -> GoalPolicy:
    assert isinstance(contract.policy, GoalPolicy)
    return contract.policy


def _find_known_failures(contract: Contract, policy: GoalPolicy) -> Verdict:
    """A goal with a failing check of its own is about that check, and other failing tests may be for later goals."""
    baseline = contract.baseline
    own = {
        test
        for test in contract.fail_to_pass
        if is_acceptance_test(test) or contract.expected[test].origin == "prompt-examples"
    }
    cases = {case.id for case in baseline.cases}

    def is_excused(found: Finding) -> bool:
        if found.test in cases:
            return (
                found.test not in own
                and found.kind != "flaky"
                and (bool(own) or policy.current_goal.type == "refactor")
            )
        return bool(found.test and found.line)  # a linter's or a type checker's

    # A failure that keeps tests from running could hide any number of new ones.
    findings = () if failures.find_unreached_tests(contract) else tuple(filter(is_excused, baseline.findings))
    return Verdict(baseline.cases, tuple(failures.split_new_and_preexisting(findings, baseline, {})[1]))


def _apply_known_failures(contract: Contract, known: Verdict) -> Contract:
    policy, before = replace(_goal_policy(contract), known_failures=known), contract.baseline
    excused = {found.test for found in known.findings}

    def expectation(test: str, usual: ExpectedTest) -> ExpectedTest:
        if is_acceptance_test(test):  # one that passes anyway shows no more than a clean run
            return usual if test in before.passing_ids else replace(usual, origin="user-tests")
        return replace(usual, may_fail=not excused.isdisjoint((test, test.partition("::")[0])))

    expected = {test: expectation(test, usual) for test, usual in contract.expected.items()}
    contract = replace(contract, policy=policy, expected=expected)
    findings, violations = failures.split_new_and_preexisting(before.findings, known, {})[0], before.violations
    if policy.current_goal.type == "refactor" and before.passing_ids:
        violations += () if findings else (NO_CHANGE,)
    elif policy.current_goal.type == "refactor":
        findings = findings or [Finding("no-tests", "no check passes, so none can show that the behaviour is kept")]
    elif not contract.fail_to_pass and all(found.kind == "no-tests" for found in findings):
        findings = [Finding("no-tests", _NOTHING_FAILS[policy.current_goal.type])]
    elif not contract.fail_to_pass and policy.unrelated_failures and policy.current_goal.type == "bugfix":
        findings = (
            [Finding("no-tests", _NOTHING_RELATED_FAILS)] if before.code_findings == before.findings else findings
        )
    baseline = replace(before, findings=tuple(findings), violations=violations, evidence=contract.evidence())
    return replace(contract, baseline=baseline)


def _validate_with_added_tests(
    candidate: Tree, added: list[str], contract: Contract, sandboxes: SandboxManager
) -> Verdict:
    """They show the work done only if they fail without it, and the user's checks must hold without them too."""
    policy, code = _goal_policy(contract), candidate.without(added)
    if violations := guards.find_guard_violations(candidate, contract):
        return Verdict(violations=violations, evidence=contract.evidence(), unmet=len(contract.expected))
    if code.digest == contract.base.digest:
        return Verdict(violations=(Violation("no-change", "Only tests were added, and no code was changed."),))
    authorship = {**policy.model_tests, **dict.fromkeys(added, False)}
    base = contract.base.with_files({path: candidate[path] for path in added})
    widened = prepare(base, replace(policy, model_tests=authorship, known_failures=None), sandboxes)
    verdict = validate(candidate, _apply_known_failures(widened, policy.known_failures or Verdict()), sandboxes)
    if not verdict.passed:
        return verdict
    alone = validate(code, contract, sandboxes)
    needs_them = (
        found for found in alone.findings if found.kind != "no-tests" and not is_acceptance_test(found.test or "")
    )
    if swayed := [
        *(found.test or found.message for found in needs_them),
        *sorted(alone.passing_ids - verdict.passing_ids),
    ]:
        return replace(verdict, violations=(Violation("swayed-test", f"The new tests change how {swayed[0]} ends."),))
    evidence = alone.evidence if alone.passed and alone.evidence != "ran-only" else "model-tests"
    if evidence == "model-tests" and not meets_evidence(evidence, policy.settings.require_evidence):
        gap = Finding("no-tests", "only the agent's own tests show the work done, and --require-evidence asks for more")
        return replace(verdict, findings=(gap,), evidence=evidence)
    return replace(verdict, violations=alone.violations, evidence=evidence)


def _changed_outcomes(before: Verdict, after: Verdict) -> Iterator[Violation]:
    was, now = (
        {case.id: case.outcome for case in verdict.cases if case.origin != "ran-only"} for verdict in (before, after)
    )
    for test in {**was, **now}:
        if was.get(test) != now.get(test) and not is_acceptance_test(test):
            change = f"{test} went from {was.get(test, 'absent')} to {now.get(test, 'absent')}"
            yield Violation(
                "changed-outcome", f"{change}, but a refactor keeps every outcome.", test.partition("::")[0]
            )
