"""A failure is run again before the code is blamed for it."""

from collections.abc import Set
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.execution.check import Check, CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager

_FLAKY_HINT = "It failed, and passed when it was run again on the same code. Make it steady, or skip it."
_ORDER_DEPENDENT_HINT = "It passes alone, so it depends on what the tests before it leave behind."


def run_with_reruns(
    check: Check,
    tree: Tree,
    sandboxes: SandboxManager,
    check_options: CheckOptions,
    reruns: int,
    known: Set[str | None] = frozenset(),
) -> CheckResult:
    """Tests that are `known` to fail steadily on the base have nothing to be cleared of."""
    seen = check.run(tree, sandboxes, check_options)
    # What does not load will not load next time either, and waiting out a limit again is too dear.
    doubtful = {found.test for found in seen.findings if found.kind in ("assertion", "runtime") and found.test}
    doubtful &= {case.id for case in seen.cases if case.id not in tree and case.id not in known}
    if not doubtful or not seen.complete:
        return seen
    with sandboxes.warm_mode():
        alone = [
            _passed_tests(check.run(tree, sandboxes, CheckOptions(only=doubtful))) & doubtful for _ in range(reruns)
        ]
    always = set.intersection(*alone)
    flaky = set.union(*alone) - always
    if always:
        flaky |= always & _passed_tests(check.run(tree, sandboxes, check_options))

    def marked(finding: Finding) -> Finding:
        if finding.test in flaky:
            return replace(finding, kind="flaky", hint=_FLAKY_HINT)
        return replace(finding, hint=_ORDER_DEPENDENT_HINT) if finding.test in always else finding

    return replace(seen, findings=tuple(map(marked, seen.findings)))


def _passed_tests(seen: CheckResult) -> set[str]:
    return {case.id for case in seen.cases if case.outcome == "passed"}
