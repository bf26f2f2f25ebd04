"""Validates a merge: runs its checks, applies the merge rules, and builds the result."""

from collections.abc import Callable
from dataclasses import replace

from selfcorrect.core.events import Emit
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural
from selfcorrect.core.verdict import Verdict
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.gate import merge_rules
from selfcorrect.gate.failures import failure_label
from selfcorrect.gate.merge import Merge
from selfcorrect.gate.merge_runs import run_merge_checks
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.new_packages.policy import find_added_packages

MergeValidator = Callable[[Merge], Result]
"""A function that validates a merge with settings and a sandbox of its own."""


def validate_merge(
    merge: Merge,
    policy: ValidationPolicy,
    sandboxes: SandboxManager,
    emit: Emit,
    *,
    allow_test_changes: bool = False,
    request: str = "",
) -> Result:
    """Validate a merge. It passes if it adds no failure, and the base's tests still run and are no weaker.

    Args:
        merge: The merge to validate.
        policy: The base's validation policy.
        sandboxes: Where the checks run.
        emit: Receives progress events.
        allow_test_changes: Whether the branch may remove or weaken tests, and change the settings.
        request: What the user asked the branch's author for, if known. It may name new packages.
    """
    if rejections := merge_rules.find_rejected_packages(merge, policy, request):
        result = Result.from_verdict(Verdict(findings=rejections))
    else:
        runs = run_merge_checks(merge, policy, sandboxes, emit)
        if isinstance(runs, Verdict):
            result = Result.from_verdict(runs)
        else:
            result = _build_result(merge_rules.apply_merge_rules(merge, runs, allow_test_changes=allow_test_changes))
    return replace(
        result,
        base=merge.base,
        head=merge.head,
        merged_tree=merge.tree_id,
        new_packages=find_added_packages(merge.before.tree, merge.after.tree),
        notes=(*result.notes, *merge_rules.describe_unchecked_files(merge)),
    )


def _build_result(outcome: merge_rules.MergeRulesOutcome) -> Result:
    changes = outcome.test_changes
    notes = []
    if outcome.allowed:
        notes.append(f"--allow-test-changes let {plural(len(outcome.allowed), 'change')} through.")
    return replace(
        Result.from_verdict(outcome.verdict),
        message=_build_message(outcome),
        preexisting_failures=tuple(dict.fromkeys(map(failure_label, outcome.preexisting))),
        dropped_tests=tuple(test for test, change in changes.items() if change.kind != "weakened-test"),
        rewritten_tests=tuple(test for test, change in changes.items() if change.kind == "weakened-test"),
        notes=tuple(notes),
    )


def _build_message(outcome: merge_rules.MergeRulesOutcome) -> str:
    parts = [outcome.verdict.summary]
    if outcome.verdict.passed:
        parts += outcome.verdict.gaps
    if outcome.preexisting:
        parts.append(f"The base has {plural(len(outcome.preexisting), 'failure')} that the merge has too.")
    if outcome.needing_flag:
        parts.append("If the changes to tests or settings are meant, pass --allow-test-changes.")
    return " ".join(parts)
