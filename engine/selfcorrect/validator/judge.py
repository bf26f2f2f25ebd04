"""The one validator: it draws up a contract from a tree, and judges candidates against it."""

from collections.abc import Sequence
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence, Finding, Outcome, Verdict, Violation, satisfies, spellings
from selfcorrect.validator import guards
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Check, Coverage, Focus, Observation
from selfcorrect.validator.checks import WHOLE_SUITE
from selfcorrect.validator.completion import NO_CHECK, unmet_request
from selfcorrect.validator.contract import Contract, Policy
from selfcorrect.validator.diagnosis import diagnose
from selfcorrect.validator.expectations import expected_tests, unmet_tests
from selfcorrect.validator.flakiness import run_steadily
from selfcorrect.validator.gaps import with_gaps
from selfcorrect.validator.surroundings import blame_surroundings

_LARGE_SUITE = 50
_SERVER = 'If it is a server, give selfcorrect.toml a `[server]` with its `command` and `health = "/"`.'


def prepare(base: Tree, policy: Policy, bench: Bench) -> Contract:
    """The baseline runs in an ordinary process, since it may be the only run."""
    if lacking := bench.equip(base, policy.toolchain.provide):
        return Contract(base, policy, {}, Verdict(findings=(lacking,)))
    seen = _observe(policy.checks(base), base, bench, policy, reruns=2)
    if not seen.cases and seen.complete and not policy.new_work and not policy.toolchain.test_files(base):
        policy = replace(policy, clean_run=True)
        seen = _observe(policy.checks(base), base, bench, policy, reruns=2)
    draft = Contract(base, policy, expected_tests(seen, base, policy), Verdict(seen.cases))
    return replace(draft, baseline=_assess(seen, base, draft))


def validate(candidate: Tree, contract: Contract, bench: Bench) -> Verdict:
    verdict = rehearse(candidate, contract, bench)
    if not verdict.passed:
        return verdict
    with bench.fresh() as fresh:
        return _assess(_observe(contract.checks, candidate, fresh, contract.policy), candidate, contract)


def rehearse(candidate: Tree, contract: Contract, bench: Bench) -> Verdict:
    """The guards and the fast path. A pass here is not yet one: only `validate` confirms it."""
    if violations := guards.violations(candidate, contract):
        return Verdict(violations=violations, evidence=contract.evidence(), unmet=len(contract.expected))
    if lacking := bench.equip(candidate, contract.policy.toolchain.provide):
        return Verdict(findings=(lacking,), evidence=contract.evidence(), unmet=len(contract.expected))
    with bench.forking():
        seen = _same_failures(candidate, contract, bench) or _observe_quickly(candidate, contract, bench)
    return _assess(seen, candidate, contract)


def measure_coverage(tree: Tree, contract: Contract, bench: Bench) -> Coverage:
    """A run of its own, because tracing slows code down and must not sway a verdict."""
    if bench.equip(tree, contract.policy.toolchain.provide):
        return {}
    with bench.forking():
        return _merged([check.run(tree, bench, Focus(trace=True)) for check in contract.checks]).coverage


def _observe(checks: Sequence[Check], tree: Tree, bench: Bench, policy: Policy, reruns: int = 1) -> Observation:
    runs = ((check, run_steadily(check, tree, bench, Focus(), reruns)) for check in checks)
    return _merged([diagnose(seen, check, tree, bench, policy) for check, seen in runs])


def _observe_quickly(candidate: Tree, contract: Contract, bench: Bench) -> Observation:
    known = {found.test for found in contract.baseline.faults}
    parts: list[Observation] = []
    for check in contract.checks:
        focus = Focus(loaded=frozenset(path for part in parts for path in part.loaded))
        seen = run_steadily(check, candidate, bench, focus, 1, known)
        parts.append(diagnose(seen, check, candidate, bench, contract.policy, contract.baseline))
    return _merged(parts)


def _same_failures(candidate: Tree, contract: Contract, bench: Bench) -> Observation | None:
    """In a large suite the failing tests run first. If they fail just as they did, the rest need not run."""
    before = {(found.test, found.message) for found in contract.baseline.findings}
    failing = {test for test, _ in before if test}
    if len(contract.baseline.green) < _LARGE_SUITE or not failing or bench.host.private_text:
        return None
    seen = _merged([check.run(candidate, bench, Focus(only=failing)) for check in contract.checks])
    return seen if {(found.test, found.message) for found in seen.findings} == before else None


def _merged(parts: Sequence[Observation]) -> Observation:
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


def _assess(seen: Observation, tree: Tree, contract: Contract) -> Verdict:
    policy = contract.policy
    refined = (policy.toolchain.refine(finding, contract.base, tree) for finding in seen.findings)
    findings = [blame_surroundings(finding, contract.base, tree) for finding in refined]
    endless = {case.id for case in seen.cases if case.origin == "ran-only" and case.id.endswith("::run")}
    findings = [
        replace(each, hint=_SERVER) if each.kind == "timeout" and each.test in endless else each for each in findings
    ]
    findings += (Finding("import", "it is not written yet", file=path) for path in policy.planned if path not in tree)
    unmet = unmet_tests(contract.expected, seen)
    # Where something failed, tests that did not run are its victims, and no evasion.
    evaded = [_evasion(test, outcome) for test, outcome in unmet.items() if outcome == "skipped" or not findings]
    verdict = Verdict(seen.cases, tuple(findings), (*seen.violations, *evaded), contract.evidence(), len(unmet))
    verdict = with_gaps(verdict, seen, tree, contract)
    if verdict.passed:
        shown = {key for test in verdict.green for key in spellings(test)} | (seen.deselected & {WHOLE_SUITE})
        least: Evidence | None = "ran-only" if policy.clean_run else None  # the base may have had nothing to run
        verdict = replace(verdict, evidence=contract.evidence(among=shown) or least)
    if not findings and (gap := _gap(verdict, contract)):
        return replace(verdict, findings=(Finding("no-tests", gap),))
    return replace(verdict, findings=unmet_request(tree, verdict, contract)) if verdict.passed else verdict


def _evasion(test: str, outcome: Outcome | None) -> Violation:
    path = test.partition("::")[0]
    if outcome == "skipped":
        return Violation("skipped-test", f"{test} must pass, but it was skipped.", path)
    return Violation("missing-test", f"{test} must pass, but it did not run.", path)


def _gap(verdict: Verdict, contract: Contract) -> str | None:
    """Why a run without failures still shows too little."""
    required = contract.policy.settings.require_evidence
    if not verdict.green:
        return "every test was skipped" if verdict.cases else "there is no test, example or script to run"
    if verdict.evidence is None:
        return NO_CHECK
    if not satisfies(verdict.evidence, required):
        return f"the best evidence is {verdict.evidence}, and --require-evidence asks for {required}"
    return None
