"""The one validator: it draws up a contract from a tree, and judges candidates against it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding, Outcome, Verdict, Violation, satisfies
from selfcorrect.validator import guards
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Check, Coverage, Focus, Observation
from selfcorrect.validator.contract import Contract, Expectation, Policy


def prepare(base: Tree, policy: Policy, bench: Bench) -> Contract:
    """The baseline runs in an ordinary process, since it may be the only run."""
    seen = _observe(policy.checks(base), base, bench, Focus())
    if not seen.cases and not seen.findings and not policy.new_work and not policy.toolchain.test_files(base):
        policy = replace(policy, clean_run=True)
        seen = _observe(policy.checks(base), base, bench, Focus())
    draft = Contract(base, policy, _expected(seen, base, policy), Verdict(seen.cases))
    return replace(draft, baseline=_assess(seen, base, draft))


def validate(candidate: Tree, contract: Contract, bench: Bench) -> Verdict:
    if violations := guards.violations(candidate, contract):
        return Verdict(violations=violations, evidence=contract.evidence(), unmet=len(contract.expected))
    with bench.forking():
        verdict = _assess(_observe(contract.checks, candidate, bench, Focus()), candidate, contract)
    if not verdict.passed:
        return verdict
    with bench.fresh() as fresh:
        return _assess(_observe(contract.checks, candidate, fresh, Focus()), candidate, contract)


def measure_coverage(tree: Tree, contract: Contract, bench: Bench) -> Coverage:
    """A run of its own, because tracing slows code down and must not sway a verdict."""
    with bench.forking():
        return _observe(contract.checks, tree, bench, Focus(trace=True)).coverage


def _observe(checks: Iterable[Check], tree: Tree, bench: Bench, focus: Focus) -> Observation:
    parts = [check.run(tree, bench, focus) for check in checks]
    findings: list[Finding] = []
    for part in parts:
        known = {(finding.message, finding.file) for finding in findings}
        findings += (found for found in part.findings if found.test or (found.message, found.file) not in known)
    return Observation(
        cases=tuple(case for part in parts for case in part.cases),
        findings=tuple(findings),
        violations=tuple(violation for part in parts for violation in part.violations),
        unreached=tuple(case for part in parts for case in part.unreached),
        deselected=frozenset(test for part in parts for test in part.deselected),
        coverage={test: lines for part in parts for test, lines in part.coverage.items()},
        complete=all(part.complete for part in parts),
    )


def _expected(seen: Observation, base: Tree, policy: Policy) -> dict[str, Expectation]:
    expected = {case.id: Expectation(case.origin) for case in seen.cases if case.outcome != "skipped"}
    loaded = {case.id.partition("::")[0] for case in (*seen.cases, *seen.unreached)}
    unreached = {case.id.partition("::")[0] for case in seen.unreached}
    skippable = set()
    for path in policy.toolchain.test_files(base):
        is_unloaded = expected.pop(path, None) or not (seen.complete or unreached or path in loaded)
        for test in policy.toolchain.defined_tests(base, path) if is_unloaded or path in unreached else ():
            skippable |= {test.id} if test.may_skip else set()
            if is_unloaded:
                expected[test.id] = Expectation(policy.origin(base, test.id), test.may_skip)
    return expected | {
        case.id: Expectation(case.origin, _unparametrized(case.id) in skippable) for case in seen.unreached
    }


def _assess(seen: Observation, tree: Tree, contract: Contract) -> Verdict:
    policy = contract.policy
    findings = [policy.toolchain.refine(finding, contract.base, tree) for finding in seen.findings]
    findings += (Finding("import", "it is not written yet", file=path) for path in policy.planned if path not in tree)
    unmet = _unmet(contract.expected, seen)
    # Where something failed, tests that did not run are its victims, and no evasion.
    evaded = [_evasion(test, outcome) for test, outcome in unmet.items() if outcome == "skipped" or not findings]
    verdict = Verdict(seen.cases, tuple(findings), (*seen.violations, *evaded), contract.evidence(), len(unmet))
    if verdict.passed:
        shown = {key for test in verdict.green for key in (test, _unparametrized(test))}
        verdict = replace(verdict, evidence=contract.evidence(among=shown))
    if not findings and (gap := _gap(verdict, tree, contract)):
        return replace(verdict, findings=(Finding("no-tests", gap),))
    return verdict


def _unmet(expected: Mapping[str, Expectation], seen: Observation) -> dict[str, Outcome | None]:
    """Expected tests that were not seen to pass, with what was seen instead."""
    outcomes: defaultdict[str, set[Outcome]] = defaultdict(set)
    for case in seen.cases:
        for key in (case.id, _unparametrized(case.id)):
            outcomes[key].add(case.outcome)
    deselected = {key for test in seen.deselected for key in (test, _unparametrized(test))}
    unmet: dict[str, Outcome | None] = {}
    for test, expectation in expected.items():
        found = outcomes.get(test) or outcomes.get(test.partition("::")[0], set())
        wrong = found - {"passed", "skipped"} if expectation.may_skip else found - {"passed"}
        if wrong or not (found or test in deselected):
            unmet[test] = min(wrong, default=None)
    return unmet


def _unparametrized(test: str) -> str:
    return test.partition("[")[0]


def _evasion(test: str, outcome: Outcome | None) -> Violation:
    path = test.partition("::")[0]
    if outcome == "skipped":
        return Violation("skipped-test", f"{test} must pass, but it was skipped.", path)
    return Violation("missing-test", f"{test} must pass, but it did not run.", path)


def _gap(verdict: Verdict, tree: Tree, contract: Contract) -> str | None:
    """Why a run without failures still shows too little."""
    required = contract.policy.settings.require_evidence
    if not verdict.green:
        return "every test was skipped" if verdict.cases else "there is no test, example or script to run"
    if verdict.evidence is None or (verdict.evidence == "ran-only" and _adds_nothing(tree, contract)):
        return "no check fails without the requested work, so none can show it done: add a test or a >>> example"
    if not satisfies(verdict.evidence, required):
        return f"the best evidence is {verdict.evidence}, and --require-evidence asks for {required}"
    return None


def _adds_nothing(tree: Tree, contract: Contract) -> bool:
    """A clean run shows new work only if there is something new to run."""
    if contract.witnesses or not contract.policy.new_work:
        return False
    outline, base = contract.policy.toolchain.outline, contract.base

    def is_new(path: str) -> bool:
        before, after = outline(base.text(path)), outline(tree.text(path))
        solid = {name for name, found in after.definitions().items() if not found.hollow}
        was_solid = {name for name, found in before.definitions().items() if not found.hollow}
        acts = any(each.kind in ("main", "demo", "other") for each in after.statements)
        return bool(solid - was_solid) or (acts and not before.statements)

    return not any(is_new(path) for path in tree.changes_from(base) if contract.policy.toolchain.is_source(path))
