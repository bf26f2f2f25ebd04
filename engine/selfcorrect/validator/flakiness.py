"""A failure is run again before the code is blamed for it."""

from collections.abc import Set
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Check, Focus, Observation

_FLAKY = "It failed, and passed when it was run again on the same code. Make it steady, or skip it."
_ORDER = "It passes alone, so it depends on what the tests before it leave behind."


def run_steadily(
    check: Check, tree: Tree, bench: Bench, focus: Focus, reruns: int, known: Set[str | None] = frozenset()
) -> Observation:
    """Tests that are `known` to fail steadily on the base have nothing to be cleared of."""
    seen = check.run(tree, bench, focus)
    # What does not load will not load next time either, and waiting out a limit again is too dear.
    doubtful = {found.test for found in seen.findings if found.kind in ("assertion", "runtime") and found.test}
    doubtful &= {case.id for case in seen.cases if case.id not in tree and case.id not in known}
    if not doubtful or not seen.complete:
        return seen
    with bench.forking():
        alone = [_green(check.run(tree, bench, Focus(only=doubtful))) & doubtful for _ in range(reruns)]
    always = set.intersection(*alone)
    flaky = set.union(*alone) - always
    if always:
        flaky |= always & _green(check.run(tree, bench, focus))

    def marked(finding: Finding) -> Finding:
        if finding.test in flaky:
            return replace(finding, kind="flaky", hint=_FLAKY)
        return replace(finding, hint=_ORDER) if finding.test in always else finding

    return replace(seen, findings=tuple(map(marked, seen.findings)))


def _green(seen: Observation) -> set[str]:
    return {case.id for case in seen.cases if case.outcome == "passed"}
