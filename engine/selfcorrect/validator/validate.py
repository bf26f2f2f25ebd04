"""The one validator: it draws up a contract from a tree, and judges candidates against it."""

from collections.abc import Sequence
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import CaseOutcome, Evidence, Finding, Verdict, Violation, id_aliases, meets_evidence
from selfcorrect.execution.check import Check, CheckOptions, CheckResult, Coverage
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.validator import guards
from selfcorrect.validator.checks.command_suite import WHOLE_SUITE
from selfcorrect.validator.completion import NO_FAILING_CHECK_MESSAGE, check_request_completed
from selfcorrect.validator.contract import Contract, ValidationPolicy, derive_expected_tests, find_unmet_tests
from selfcorrect.validator.environment.diagnosis import classify_environment_error, diagnose_environment
from selfcorrect.validator.flaky_tests import run_with_reruns
from selfcorrect.validator.gaps.detection import add_gaps

_LARGE_SUITE = 50
_SERVER_HINT = 'If it is a server, give selfcorrect.toml a `[server]` with its `command` and `health = "/"`.'


def prepare(base: Tree, policy: ValidationPolicy, sandboxes: SandboxManager) -> Contract:
    """The baseline runs in an ordinary process, since it may be the only run."""
    if lacking := sandboxes.ensure_environment(base, policy.language.resolve_environment):
        return Contract(base, policy, {}, Verdict(findings=(lacking,)))
    seen = _run_checks(policy.build_checks(base), base, sandboxes, policy, reruns=2)
    if not seen.cases and seen.complete and not policy.is_new_work and not policy.language.find_test_files(base):
        policy = replace(policy, clean_run=True)
        seen = _run_checks(policy.build_checks(base), base, sandboxes, policy, reruns=2)
    draft = Contract(base, policy, derive_expected_tests(seen, base, policy), Verdict(seen.cases))
    return replace(draft, baseline=_build_verdict(seen, base, draft))


def validate(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> Verdict:
    verdict = quick_validate(candidate, contract, sandboxes)
    if not verdict.passed:
        return verdict
    with sandboxes.fresh_copy() as fresh:
        return _build_verdict(_run_checks(contract.checks, candidate, fresh, contract.policy), candidate, contract)


def quick_validate(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> Verdict:
    """The guards and the fast path. A pass here is not yet one: only `validate` confirms it."""
    if violations := guards.find_guard_violations(candidate, contract):
        return Verdict(violations=violations, evidence=contract.evidence(), unmet=len(contract.expected))
    if lacking := sandboxes.ensure_environment(candidate, contract.policy.language.resolve_environment):
        return Verdict(findings=(lacking,), evidence=contract.evidence(), unmet=len(contract.expected))
    with sandboxes.warm_mode():
        seen = _rerun_baseline_failures(candidate, contract, sandboxes) or _run_checks_warm(
            candidate, contract, sandboxes
        )
    return _build_verdict(seen, candidate, contract)


def measure_coverage(tree: Tree, contract: Contract, sandboxes: SandboxManager) -> Coverage:
    """A run of its own, because tracing slows code down and must not sway a verdict."""
    if sandboxes.ensure_environment(tree, contract.policy.language.resolve_environment):
        return {}
    with sandboxes.warm_mode():
        return _merge_results(
            [check.run(tree, sandboxes, CheckOptions(trace=True)) for check in contract.checks]
        ).coverage


def _run_checks(
    checks: Sequence[Check], tree: Tree, sandboxes: SandboxManager, policy: ValidationPolicy, reruns: int = 1
) -> CheckResult:
    runs = ((check, run_with_reruns(check, tree, sandboxes, CheckOptions(), reruns)) for check in checks)
    return _merge_results([diagnose_environment(seen, check, tree, sandboxes, policy) for check, seen in runs])


def _run_checks_warm(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> CheckResult:
    known = {found.test for found in contract.baseline.code_findings}
    parts: list[CheckResult] = []
    for check in contract.checks:
        check_options = CheckOptions(imported_files=frozenset(path for part in parts for path in part.imported_files))
        seen = run_with_reruns(check, candidate, sandboxes, check_options, 1, known)
        parts.append(diagnose_environment(seen, check, candidate, sandboxes, contract.policy, contract.baseline))
    return _merge_results(parts)


def _rerun_baseline_failures(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> CheckResult | None:
    """In a large suite the failing tests run first. If they fail just as they did, the rest need not run."""
    before = {(found.test, found.message) for found in contract.baseline.findings}
    failing = {test for test, _ in before if test}
    if len(contract.baseline.passing_ids) < _LARGE_SUITE or not failing or sandboxes.host.private_text:
        return None
    seen = _merge_results([check.run(candidate, sandboxes, CheckOptions(only=failing)) for check in contract.checks])
    return seen if {(found.test, found.message) for found in seen.findings} == before else None


def _merge_results(parts: Sequence[CheckResult]) -> CheckResult:
    findings: list[Finding] = []
    for part in parts:
        known = {(finding.message, finding.file) for finding in findings}
        findings += (found for found in part.findings if found.test or (found.message, found.file) not in known)
    return CheckResult(
        cases=tuple(case for part in parts for case in part.cases),
        findings=tuple(findings),
        violations=tuple(violation for part in parts for violation in part.violations),
        not_run=tuple(case for part in parts for case in part.not_run),
        deselected=frozenset(test for part in parts for test in part.deselected),
        coverage={test: lines for part in parts for test, lines in part.coverage.items()},
        complete=all(part.complete for part in parts),
    )


def _build_verdict(seen: CheckResult, tree: Tree, contract: Contract) -> Verdict:
    policy = contract.policy
    refined = (policy.language.refine_finding(finding, contract.base, tree) for finding in seen.findings)
    findings = [classify_environment_error(finding, contract.base, tree) for finding in refined]
    endless = {case.id for case in seen.cases if case.origin == "ran-only" and case.id.endswith("::run")}
    findings = [
        replace(each, hint=_SERVER_HINT) if each.kind == "timeout" and each.test in endless else each
        for each in findings
    ]
    findings += (
        Finding("import", "it is not written yet", file=path) for path in policy.planned_files if path not in tree
    )
    unmet = find_unmet_tests(contract.expected, seen)
    # Where something failed, tests that did not run are its victims, and no evasion.
    evaded = [
        _unmet_test_violation(test, outcome) for test, outcome in unmet.items() if outcome == "skipped" or not findings
    ]
    verdict = Verdict(seen.cases, tuple(findings), (*seen.violations, *evaded), contract.evidence(), len(unmet))
    verdict = add_gaps(verdict, seen, tree, contract)
    if verdict.passed:
        shown = {key for test in verdict.passing_ids for key in id_aliases(test)} | (seen.deselected & {WHOLE_SUITE})
        least: Evidence | None = "ran-only" if policy.clean_run else None  # the base may have had nothing to run
        verdict = replace(verdict, evidence=contract.evidence(among=shown) or least)
    if not findings and (gap := _insufficient_evidence(verdict, contract)):
        return replace(verdict, findings=(Finding("no-tests", gap),))
    return replace(verdict, findings=check_request_completed(tree, verdict, contract)) if verdict.passed else verdict


def _unmet_test_violation(test: str, outcome: CaseOutcome | None) -> Violation:
    path = test.partition("::")[0]
    if outcome == "skipped":
        return Violation("skipped-test", f"{test} must pass, but it was skipped.", path)
    return Violation("missing-test", f"{test} must pass, but it did not run.", path)


def _insufficient_evidence(verdict: Verdict, contract: Contract) -> str | None:
    """Why a run without failures still shows too little."""
    required = contract.policy.settings.require_evidence
    if not verdict.passing_ids:
        return "every test was skipped" if verdict.cases else "there is no test, example or script to run"
    if verdict.evidence is None:
        return NO_FAILING_CHECK_MESSAGE
    if not meets_evidence(verdict.evidence, required):
        return f"the best evidence is {verdict.evidence}, and --require-evidence asks for {required}"
    return None
