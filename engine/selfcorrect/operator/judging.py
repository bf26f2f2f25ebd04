"""Whether a goal is reached, from the validator's verdicts before and after."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, Verdict, Violation, satisfies
from selfcorrect.gate import failures
from selfcorrect.operator.acceptance_scripts import changed_checks
from selfcorrect.operator.policy import NO_CHANGE, GoalPolicy
from selfcorrect.validator import Bench, Contract, Policy, guards, measure_coverage, prepare, validate
from selfcorrect.validator.checks.acceptance import is_acceptance
from selfcorrect.validator.contract import Expectation
from selfcorrect.validator.relevance import unrelated_failures

_NOTHING_FAILS = {
    "bugfix": "no check fails, so none can show the bug fixed: add a failing test, or a `$ command` to `acceptance`",
    "feature": "no check fails without the feature, so none can show it done: it needs a new test, or a `$ command`",
}
_NOTHING_RELATED_FAILS = (
    "the failing checks are not about this bug, so none can show it fixed: "
    "add a failing test, or a `$ command` to `acceptance`"
)


def draw_up(base: Tree, policy: Policy, bench: Bench) -> Contract:
    """A second time is for the holdout tests. By the last goal, all of those must pass."""
    assert isinstance(policy, GoalPolicy)
    contract = prepare(base, replace(policy, known=None), bench)
    if policy.known is None:
        unrelated = unrelated_failures(contract, partial(measure_coverage, contract=contract, bench=bench))
        policy = replace(policy, unrelated=unrelated)
    is_settled = policy.known is not None and policy.is_last and policy.terms.type != "refactor"
    known = policy.known if is_settled and policy.known else _excusable(contract, policy)
    return _settled(replace(contract, policy=replace(contract.policy, unrelated=policy.unrelated)), known)


def weigh(candidate: Tree, contract: Contract, bench: Bench) -> Verdict:
    verdict = _validate(candidate, contract, bench)
    if not verdict.passed:
        return verdict
    return replace(verdict, findings=tuple(changed_checks(candidate, contract, _policy(contract), bench)))


def _validate(candidate: Tree, contract: Contract, bench: Bench) -> Verdict:
    policy = _policy(contract)
    if added := policy.may_add(contract.base, candidate):
        return _with_added_tests(candidate, added, contract, bench)
    verdict = validate(candidate, contract, bench)
    if policy.terms.type == "refactor" and verdict.passed:
        return replace(verdict, violations=tuple(_changed_outcomes(contract.baseline, verdict)))
    return verdict


def preexisting(contract: Contract, verdict: Verdict) -> tuple[str, ...]:
    known = _policy(contract).known or Verdict()
    return tuple(dict.fromkeys(failures.label(found) for found in known.findings if found.test not in verdict.green))


def _policy(contract: Contract) -> GoalPolicy:
    assert isinstance(contract.policy, GoalPolicy)
    return contract.policy


def _excusable(contract: Contract, policy: GoalPolicy) -> Verdict:
    """A goal with a failing check of its own is about that check, and other failing tests may be for later goals."""
    baseline = contract.baseline
    own = {
        test
        for test in contract.witnesses
        if is_acceptance(test) or contract.expected[test].origin == "prompt-examples"
    }
    cases = {case.id for case in baseline.cases}

    def is_excused(found: Finding) -> bool:
        if found.test in cases:
            return found.test not in own and found.kind != "flaky" and (bool(own) or policy.terms.type == "refactor")
        return bool(found.test and found.line)  # a linter's or a type checker's

    # A failure that keeps tests from running could hide any number of new ones.
    findings = () if failures.unreached(contract) else tuple(filter(is_excused, baseline.findings))
    return Verdict(baseline.cases, tuple(failures.split(findings, baseline, {})[1]))


def _settled(contract: Contract, known: Verdict) -> Contract:
    policy, before = replace(_policy(contract), known=known), contract.baseline
    excused = {found.test for found in known.findings}

    def expectation(test: str, usual: Expectation) -> Expectation:
        if is_acceptance(test):  # one that passes anyway shows no more than a clean run
            return usual if test in before.green else replace(usual, origin="user-tests")
        return replace(usual, may_fail=not excused.isdisjoint((test, test.partition("::")[0])))

    expected = {test: expectation(test, usual) for test, usual in contract.expected.items()}
    contract = replace(contract, policy=policy, expected=expected)
    findings, violations = failures.split(before.findings, known, {})[0], before.violations
    if policy.terms.type == "refactor" and before.green:
        violations += () if findings else (NO_CHANGE,)
    elif policy.terms.type == "refactor":
        findings = findings or [Finding("no-tests", "no check passes, so none can show that the behaviour is kept")]
    elif not contract.witnesses and all(found.kind == "no-tests" for found in findings):
        findings = [Finding("no-tests", _NOTHING_FAILS[policy.terms.type])]
    elif not contract.witnesses and policy.unrelated and policy.terms.type == "bugfix":
        findings = [Finding("no-tests", _NOTHING_RELATED_FAILS)] if before.faults == before.findings else findings
    baseline = replace(before, findings=tuple(findings), violations=violations, evidence=contract.evidence())
    return replace(contract, baseline=baseline)


def _with_added_tests(candidate: Tree, added: list[str], contract: Contract, bench: Bench) -> Verdict:
    """They show the work done only if they fail without it, and the user's checks must hold without them too."""
    policy, code = _policy(contract), candidate.without(added)
    if violations := guards.violations(candidate, contract):
        return Verdict(violations=violations, evidence=contract.evidence(), unmet=len(contract.expected))
    if code.digest == contract.base.digest:
        return Verdict(violations=(Violation("no-change", "Only tests were added, and no code was changed."),))
    authorship = {**policy.model_tests, **dict.fromkeys(added, False)}
    base = contract.base.with_files({path: candidate[path] for path in added})
    widened = prepare(base, replace(policy, model_tests=authorship, known=None), bench)
    verdict = validate(candidate, _settled(widened, policy.known or Verdict()), bench)
    if not verdict.passed:
        return verdict
    alone = validate(code, contract, bench)
    needs_them = (found for found in alone.findings if found.kind != "no-tests" and not is_acceptance(found.test or ""))
    if swayed := [*(found.test or found.message for found in needs_them), *sorted(alone.green - verdict.green)]:
        return replace(verdict, violations=(Violation("swayed-test", f"The new tests change how {swayed[0]} ends."),))
    evidence = alone.evidence if alone.passed and alone.evidence != "ran-only" else "model-tests"
    if evidence == "model-tests" and not satisfies(evidence, policy.settings.require_evidence):
        gap = Finding("no-tests", "only the agent's own tests show the work done, and --require-evidence asks for more")
        return replace(verdict, findings=(gap,), evidence=evidence)
    return replace(verdict, violations=alone.violations, evidence=evidence)


def _changed_outcomes(before: Verdict, after: Verdict) -> Iterator[Violation]:
    was, now = (
        {case.id: case.outcome for case in verdict.cases if case.origin != "ran-only"} for verdict in (before, after)
    )
    for test in {**was, **now}:
        if was.get(test) != now.get(test) and not is_acceptance(test):
            change = f"{test} went from {was.get(test, 'absent')} to {now.get(test, 'absent')}"
            yield Violation(
                "changed-outcome", f"{change}, but a refactor keeps every outcome.", test.partition("::")[0]
            )
