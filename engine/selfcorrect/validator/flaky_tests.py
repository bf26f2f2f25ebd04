"""Detection of flaky and order-dependent tests, by running failed tests again."""

from collections.abc import Set
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.execution.check import Check, CheckOptions, CheckResult, run_check
from selfcorrect.execution.sandbox_manager import SandboxManager

_FLAKY_HINT = "It failed, and passed when it was run again on the same code. Make it steady, or skip it."
_ORDER_DEPENDENT_HINT = "It passes alone, so it depends on the other tests: on what they leave behind, or on timing."


def run_with_reruns(
    check: Check,
    tree: Tree,
    sandboxes: SandboxManager,
    check_options: CheckOptions,
    reruns: int,
    known_failures: Set[str | None] = frozenset(),
) -> CheckResult:
    """Run a check, rerun its failed tests alone, and mark those that are flaky or depend on test order.

    Args:
        reruns: How many times the failed tests run alone.
        known_failures: Tests that fail consistently on the base. They are not rerun.
    """
    result = run_check(check, tree, sandboxes, check_options)
    # A load error would only repeat, and waiting for a timeout again is too slow.
    suspects = {
        finding.test for finding in result.findings if finding.kind in ("assertion", "runtime") and finding.test
    }
    suspects &= {case.id for case in result.cases if case.id not in tree and case.id not in known_failures}
    if not suspects or not result.complete:
        return result
    with sandboxes.warm_mode():
        passes_per_rerun = [
            _passed_tests(run_check(check, tree, sandboxes, CheckOptions(only=suspects))) & suspects
            for _ in range(reruns)
        ]
    pass_alone = set.intersection(*passes_per_rerun)
    flaky = set.union(*passes_per_rerun) - pass_alone
    if pass_alone:
        flaky |= pass_alone & _passed_tests(run_check(check, tree, sandboxes, check_options))

    def mark(finding: Finding) -> Finding:
        if finding.test in flaky:
            return replace(finding, kind="flaky", hint=_FLAKY_HINT)
        return replace(finding, hint=_ORDER_DEPENDENT_HINT) if finding.test in pass_alone else finding

    return replace(result, findings=tuple(map(mark, result.findings)))


def _passed_tests(result: CheckResult) -> set[str]:
    return {case.id for case in result.cases if case.outcome == "passed"}
