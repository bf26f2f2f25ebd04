"""Validation: build a contract from the base tree, then validate candidates against it.

`prepare` runs the checks on the base. `validate` applies the guards, runs the checks in a warm sandbox, and confirms a
pass in a fresh one. For test selection (which tests are expected, and which run first), see `test_selection`.
"""

from collections.abc import Sequence
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import (
    CaseOutcome,
    Evidence,
    Finding,
    Verdict,
    Violation,
    id_aliases,
    meets_evidence,
    strip_parameters,
)
from selfcorrect.execution.check import Check, CheckOptions, CheckResult, Coverage, rename_tests, run_check
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.stable_ids import find_replaced_ids
from selfcorrect.validator import guards
from selfcorrect.validator.checks.command_suite import is_whole_suite
from selfcorrect.validator.completion import NO_FAILING_CHECK_MESSAGE, check_request_completed
from selfcorrect.validator.components import sandbox_name
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.environment.diagnosis import classify_environment_error, diagnose_environment
from selfcorrect.validator.flaky_tests import run_with_reruns
from selfcorrect.validator.gaps.check_scope import CheckScope
from selfcorrect.validator.gaps.detection import add_gaps, add_migration_gap
from selfcorrect.validator.gaps.unbuilt_code import find_unbuilt_changes
from selfcorrect.validator.test_selection import (
    find_unmet_tests,
    is_no_better,
    select_expected_tests,
    select_tests_to_run_first,
)

_MAX_ID_RERUNS = 3  # a random value may come up again by chance
_SERVER_HINT = 'If it is a server, give selfcorrect.toml a `[server]` with its `command` and `health = "/"`.'


def prepare(
    base: Tree, policy: ValidationPolicy, sandboxes: SandboxManager, *, changed_from: Tree | None = None
) -> Contract:
    """Run the checks on `base`, and return the contract that candidates must meet.

    With `changed_from`, the files that differ from that tree are checked as a candidate's are: they must compile.
    """
    before = base if changed_from is None else changed_from
    if install_error := install_components(base, policy, sandboxes):
        return Contract(base, policy, expected={}, baseline=Verdict(findings=(install_error,)))
    # The baseline may be the only run, so it does not use warm mode.
    result = _build_components(base, policy, sandboxes) or _run_baseline(base, before, policy, sandboxes)
    if packages := sandboxes.programs.add_missing():
        sandboxes.notify_once(f"The checks need {', '.join(packages)}, which is added to the sandbox from Debian.")
        return prepare(base, policy, sandboxes, changed_from=changed_from)
    if not result.cases and result.complete and not policy.is_new_work and not policy.language.find_test_files(base):
        # The project has no tests, so check that its code runs without an error.
        policy = replace(policy, clean_run=True)
        result = _run_baseline(base, before, policy, sandboxes)
    draft = Contract(base, policy, expected=select_expected_tests(result, base, policy), baseline=Verdict(result.cases))
    return replace(draft, baseline=_build_verdict(result, base, replace(draft, base=before)))


def validate(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> Verdict:
    """Return the verdict on a candidate. A pass is confirmed by a second run in a fresh sandbox."""
    verdict = quick_validate(candidate, contract, sandboxes)
    if not verdict.passed:
        return verdict
    with sandboxes.fresh_copy() as fresh:
        result = _run_checks(contract.checks, candidate, fresh, contract.policy, CheckOptions(), reruns=1)
    return _judge_candidate(_with_base_ids(result, contract, sandboxes), candidate, contract)


def quick_validate(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> Verdict:
    """Apply the guards and run the checks in warm mode. A pass is provisional until `validate` confirms it."""
    if violations := guards.find_guard_violations(candidate, contract):
        return Verdict(violations=violations, evidence=contract.evidence(), unmet=len(contract.expected))
    if install_error := install_components(candidate, contract.policy, sandboxes):
        return Verdict(findings=(install_error,), evidence=contract.evidence(), unmet=len(contract.expected))
    if failed_build := _build_components(candidate, contract.policy, sandboxes):
        return _build_verdict(failed_build, candidate, contract)
    with sandboxes.warm_mode():
        first = _run_some_tests_first(candidate, contract, sandboxes)
        result = first or _run_checks_warm(candidate, contract, sandboxes)
    verdict = _judge_candidate(_with_base_ids(result, contract, sandboxes), candidate, contract)
    return replace(verdict, is_partial=first is not None)


def measure_coverage(tree: Tree, contract: Contract, sandboxes: SandboxManager) -> Coverage:
    """Return the lines that each test executes.

    This is a separate run, because tracing slows the code down and must not affect a verdict.
    """
    if install_components(tree, contract.policy, sandboxes) or _build_components(tree, contract.policy, sandboxes):
        return {}
    with sandboxes.warm_mode():
        results = [run_check(check, tree, sandboxes, CheckOptions(trace=True)) for check in contract.checks]
    coverage = _with_base_ids(_merge_results(results), contract, sandboxes).coverage
    if tree == contract.base:
        contract.coverage[tree.digest] = coverage
    return coverage


def install_components(tree: Tree, policy: ValidationPolicy, sandboxes: SandboxManager) -> Finding | None:
    """Start a sandbox with each component's packages. Return the finding for the first that cannot be installed."""
    for component in policy.components:
        name = sandbox_name(policy.components, component)
        if error := sandboxes.ensure_environment(tree, component.resolve_environment, name):
            return replace(error, message=f"{component.name}: {error.message}") if len(policy.components) > 1 else error
    return None


def _build_components(tree: Tree, policy: ValidationPolicy, sandboxes: SandboxManager) -> CheckResult | None:
    """Build the components. If a build fails, return a result in which no test has run."""
    names = (sandbox_name(policy.components, component) for component in policy.components)
    errors = tuple(dict.fromkeys(error for name in names for error in sandboxes.ensure_built(tree, name)))
    return CheckResult(findings=errors, complete=False) if errors else None


def _run_baseline(base: Tree, before: Tree, policy: ValidationPolicy, sandboxes: SandboxManager) -> CheckResult:
    return _run_checks(policy.build_checks(before), base, sandboxes, policy, CheckOptions(is_baseline=True), reruns=2)


def _run_checks(
    checks: Sequence[Check],
    tree: Tree,
    sandboxes: SandboxManager,
    policy: ValidationPolicy,
    options: CheckOptions,
    reruns: int,
) -> CheckResult:
    results: list[CheckResult] = []
    for check in checks:
        options = replace(options, commands=_command_text(tree, policy, results))
        result = run_with_reruns(check, tree, sandboxes, options, reruns=reruns)
        results.append(diagnose_environment(result, check, tree, sandboxes, policy))
    return add_migration_gap(_merge_results(results), sandboxes)


def _run_some_tests_first(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> CheckResult | None:
    """Run the failing and the affected tests. Return the result if it is no better, or None if all must run."""
    tests = select_tests_to_run_first(candidate, contract)
    if not tests or sandboxes.host.private_text:  # only a full run masks private text
        return None
    options, known = CheckOptions(only=tests), {finding.test for finding in contract.baseline.findings}
    result = _merge_results(
        [run_with_reruns(check, candidate, sandboxes, options, 1, known) for check in contract.checks]
    )

    def run_on_base() -> CheckResult:
        return _merge_results([run_check(check, contract.base, sandboxes, options) for check in contract.checks])

    return result if is_no_better(result, contract.baseline, run_on_base) else None


def _run_checks_warm(candidate: Tree, contract: Contract, sandboxes: SandboxManager) -> CheckResult:
    """Run all checks, without rerunning or diagnosing the failures that the baseline already has."""
    known_failures = {finding.test for finding in contract.baseline.code_findings}
    results: list[CheckResult] = []
    for check in contract.checks:
        options = CheckOptions(
            imported_files=frozenset(path for earlier in results for path in earlier.imported_files),
            commands=_command_text(candidate, contract.policy, results),
        )
        result = run_with_reruns(check, candidate, sandboxes, options, reruns=1, known_failures=known_failures)
        results.append(diagnose_environment(result, check, candidate, sandboxes, contract.policy, contract.baseline))
    return _merge_results(results)


def _with_base_ids(result: CheckResult, contract: Contract, sandboxes: SandboxManager) -> CheckResult:
    """Give a case whose id changes from run to run, as with a time or a random value, the id that it had on the base.

    Only the base can show that an id changes by itself. It runs after the candidate, so a clock has moved for it too.
    """
    first = [case.id for case in contract.baseline.cases]
    first += (test for test in contract.expected if strip_parameters(test) != test)  # those that it did not reach
    now = [case.id for case in (*result.cases, *result.not_run)]
    matches = contract.changing_ids.match(first, now)
    # A candidate that fails anyway is not worth another run. Coverage is measured on failing code, and needs the ids.
    for _ in range(_MAX_ID_RERUNS if not result.findings or result.coverage else 0):
        replaced = find_replaced_ids(first, [matches.get(test, test) for test in now])
        if not (tests := [test for test in replaced if test in contract.expected and test not in result.deselected]):
            break
        contract.changing_ids.learn(first, _list_base_ids(tests, contract, sandboxes))
        matches = contract.changing_ids.match(first, now)
    return rename_tests(result, matches)


def _list_base_ids(tests: Sequence[str], contract: Contract, sandboxes: SandboxManager) -> list[str]:
    """Run at least the cases of `tests` on the base, in sandboxes that no candidate has used, and return the ids."""
    base, policy = contract.base, contract.policy
    functions = set(map(strip_parameters, tests))
    can_select = functions.isdisjoint(tests) and not any(" " in name for name in functions)
    options = CheckOptions(only=functions if can_select else None)
    with sandboxes.fresh_copy() as fresh:
        if install_components(base, policy, fresh) or _build_components(base, policy, fresh):
            return []
        result = _merge_results([run_check(check, base, fresh, options) for check in contract.checks])
    return [case.id for case in (*result.cases, *result.not_run)]


def _command_text(tree: Tree, policy: ValidationPolicy, earlier: Sequence[CheckResult]) -> str:
    """Return the text of the user's commands. The acceptance commands, which run first, are known by their cases."""
    return CheckScope(tree, policy, [case for result in earlier for case in result.cases]).command_text


def _merge_results(results: Sequence[CheckResult]) -> CheckResult:
    """Combine the results of several checks. A finding without a test is dropped if an earlier check reported it."""
    findings: list[Finding] = []
    for result in results:
        reported = {(finding.message, finding.file) for finding in findings}
        findings += (
            finding for finding in result.findings if finding.test or (finding.message, finding.file) not in reported
        )
    return CheckResult(
        cases=tuple(case for result in results for case in result.cases),
        findings=tuple(findings),
        violations=tuple(violation for result in results for violation in result.violations),
        not_run=tuple(case for result in results for case in result.not_run),
        deselected=frozenset(test for result in results for test in result.deselected),
        coverage={test: lines for result in results for test, lines in result.coverage.items()},
        complete=all(result.complete for result in results),
        gaps=tuple(gap for result in results for gap in result.gaps),
        unbuilt=tuple(code for result in results for code in result.unbuilt),
    )


def _judge_candidate(result: CheckResult, tree: Tree, contract: Contract) -> Verdict:
    """Return the verdict on a candidate, with a gap if it changes code that is not built."""
    verdict = _build_verdict(result, tree, contract)
    gaps = find_unbuilt_changes(contract.base, tree, contract.policy, contract.baseline.unbuilt, verdict.unbuilt)
    return replace(verdict, gaps=(*verdict.gaps, *gaps))


def _build_verdict(result: CheckResult, tree: Tree, contract: Contract) -> Verdict:
    """Compare the result of the checks with the contract."""
    findings = _collect_findings(result, tree, contract)
    unmet = find_unmet_tests(contract.expected, result)
    # A failure can keep other tests from running, so those are violations only if nothing failed.
    unmet_violations = [
        _unmet_test_violation(test, outcome) for test, outcome in unmet.items() if outcome == "skipped" or not findings
    ]
    verdict = Verdict(
        cases=result.cases,
        findings=findings,
        violations=(*result.violations, *unmet_violations),
        evidence=contract.evidence(),
        unmet=len(unmet),
    )
    verdict = add_gaps(verdict, result, tree, contract)
    if verdict.passed:
        verdict = replace(verdict, evidence=_evidence_of_passing_tests(verdict, result, contract))
    if not findings and (reason := _insufficient_evidence(verdict, contract)):
        return replace(verdict, findings=(Finding("no-tests", reason),))
    if verdict.passed:
        return replace(verdict, findings=check_request_completed(tree, verdict, contract))
    return verdict


def _collect_findings(result: CheckResult, tree: Tree, contract: Contract) -> tuple[Finding, ...]:
    """Return the checks' findings with hints added, and a finding for each planned file that is missing."""
    policy = contract.policy
    script_runs = {case.id for case in result.cases if case.origin == "ran-only" and case.id.endswith("::run")}
    findings = []
    for finding in result.findings:
        finding = policy.language.refine_finding(finding, contract.base, tree)
        finding = classify_environment_error(finding, contract.base, tree)
        if finding.kind == "dependency" and policy.is_new_work and finding.file in policy.model_tests:
            finding = replace(finding, kind="import")  # the tests came before the manifest, which the author writes
        if finding.kind == "timeout" and finding.test in script_runs:
            finding = replace(finding, hint=_SERVER_HINT)
        findings.append(finding)
    for path in policy.planned_files:
        if path not in tree and path not in contract.base:  # one that existed may be moved or deleted on request
            findings.append(Finding("import", "it is not written yet", file=path))
    return tuple(findings)


def _evidence_of_passing_tests(verdict: Verdict, result: CheckResult, contract: Contract) -> Evidence | None:
    passing = {alias for test in verdict.passing_ids for alias in id_aliases(test)}
    passing.update(filter(is_whole_suite, result.deselected))
    evidence = contract.evidence(among=passing)
    if evidence is None and contract.policy.clean_run:
        return "ran-only"  # the base may have had nothing to run
    return evidence


def _unmet_test_violation(test: str, outcome: CaseOutcome | None) -> Violation:
    path = test.partition("::")[0]
    if outcome == "skipped":
        return Violation("skipped-test", f"{test} must pass, but it was skipped.", path)
    return Violation("missing-test", f"{test} must pass, but it did not run.", path)


def _insufficient_evidence(verdict: Verdict, contract: Contract) -> str | None:
    """Return why a run without failures is not enough for a pass, or None if it is."""
    required = contract.policy.settings.require_evidence
    if not verdict.passing_ids:
        return "every test was skipped" if verdict.cases else "there is no test, example or script to run"
    if verdict.evidence is None:
        return NO_FAILING_CHECK_MESSAGE
    if not meets_evidence(verdict.evidence, required):
        return f"the best evidence is {verdict.evidence}, and --require-evidence asks for {required}"
    return None
