"""The runs that a merge needs, each made by the one validator. A run that cannot differ from another is left out."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from selfcorrect.core.events import Emit, Step
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Verdict
from selfcorrect.gate import failures
from selfcorrect.gate.holding import with_tests_of
from selfcorrect.gate.merging import Merge
from selfcorrect.validator import Bench, Contract, Policy, prepare, validate
from selfcorrect.validator.toolchains import detect


@dataclass(frozen=True)
class Runs:
    base: Contract
    merged: Contract
    """The merge under its own tests."""
    held: Verdict
    """The merged code under the base's tests."""

    @property
    def scripts(self) -> Collection[str]:
        """The clean runs that stand in for tests on a base that has none."""
        return self.base.expected if self.base.policy.clean_run else ()


def run_checks(merge: Merge, policy: Policy, bench: Bench, emit: Emit) -> Runs | Verdict:
    """A verdict alone means that the code was refused unseen."""
    before, after = merge.before.tree, merge.after.tree
    # Every result is about the merge, so the files that count as withheld are the merge's.
    policy = replace(policy, private_files=merge.after.secrets)
    emit(Step("Running the checks on the base"))
    base = prepare(before, policy, bench)
    if after == before:
        return Runs(base, base, base.baseline)
    hybrid, held = with_tests_of(before, after, base.policy), base.baseline
    if hybrid != before:
        emit(Step("Running the base's checks on the merged code"))
        # Told of the base's failures, the validator would stop as soon as it saw them again.
        held = validate(hybrid, replace(base, baseline=Verdict(held.cases)), bench)
        if held.violations and not held.cases and not held.findings:
            return held
    new, old = failures.split(held.findings, base.baseline, {})
    if hybrid == after and (held.passed or (new and held.failure != "no-tests")):
        return Runs(base, replace(base, base=after, baseline=held), held)
    if old and not new and hybrid not in (before, after):
        # The validator confirms only a clean pass, and its fast path must never be the only witness.
        emit(Step("Confirming that in a fresh sandbox"))
        held = _run_afresh(hybrid, base.policy, bench).baseline
    emit(Step("Running the merge's own checks"))
    return Runs(base, _run_afresh(after, _own_policy(before, after, policy), bench), held)


def _run_afresh(tree: Tree, policy: Policy, bench: Bench) -> Contract:
    with bench.fresh() as fresh:
        return prepare(tree, policy, fresh)


def _own_policy(before: Tree, after: Tree, policy: Policy) -> Policy:
    """The settings stay the base's. The examples are the merge's, as is the language if the base has no tests."""
    goal = after.text(policy.prompt_file) if policy.prompt_file else policy.goal
    toolchain = (
        policy.toolchain if policy.toolchain.test_files(before) else detect(after, goal, policy.settings.exclude)
    )
    return replace(policy, goal=goal, toolchain=toolchain)
