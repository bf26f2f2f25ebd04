"""Whether a merge may go in: it brings no new failure, and the base's tests still hold.

The runs that a merge needs, each made by the one validator. A run that cannot differ from another is left out.

The merged code under the base's tests.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

from selfcorrect.config.load import parse_pyproject_settings
from selfcorrect.core.events import Emit, Step
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import (
    Evidence,
    Finding,
    Verdict,
    Violation,
    format_paths,
    meets_evidence,
    strongest_evidence,
)
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.gate import failures, merge_rules
from selfcorrect.gate.merge import Merge
from selfcorrect.gate.test_diff import TestDiff
from selfcorrect.languages import detect_language
from selfcorrect.languages.fitted_code.detection import FITTED_CODE
from selfcorrect.languages.inline_tests import find_altered_inline_tests, restore_inline_tests
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.gaps.detection import find_excluded_files, find_unchecked_changes
from selfcorrect.validator.gaps.import_graph import find_imported_changes
from selfcorrect.validator.new_packages.policy import NewPackagePolicy, find_added_packages
from selfcorrect.validator.validate import prepare, validate
from selfcorrect_sandboxes import File


def restore_base_tests(base: Tree, merged: Tree, policy: ValidationPolicy) -> Tree:
    """Everything that has a say in what passing means is as the base has it, and all else as the merge has it."""
    # Twice, because the base's configuration, once it is back, may count other files as tests than the branch's.
    return restore_inline_tests(base, _restore_frozen_files(base, _restore_frozen_files(base, merged, policy), policy))


def _restore_frozen_files(base: Tree, tree: Tree, policy: ValidationPolicy) -> Tree:
    before, after = policy.frozen_files(base), policy.frozen_files(tree)

    def is_put_back(path: str) -> bool:
        if path == "pyproject.toml" and parse_pyproject_settings(base.text(path)) != parse_pyproject_settings(
            tree.text(path)
        ):
            return True
        # Otherwise a branch could declare its code a test, and have the base's code judged in its place.
        was_code = path in base and path not in before and isinstance(after.get(path), File)
        return before.get(path) != after.get(path) and not was_code

    paths = list(filter(is_put_back, tree.changes_from(base)))
    old = Tree({path: base[path] for path in paths if path in base})
    in_the_way = (path for path in tree if path in old.folders or any(folder in old for folder in parent_folders(path)))
    return tree.without([*paths, *in_the_way]).with_files(old)


@dataclass(frozen=True)
class MergeRuns:
    base: Contract
    merged: Contract
    """The merge under its own tests."""
    base_tests_verdict: Verdict
    """The merged code under the base's tests."""

    @property
    def scripts(self) -> Collection[str]:
        """The clean runs that stand in for tests on a base that has none."""
        return self.base.expected if self.base.policy.clean_run else ()


def run_merge_checks(
    merge: Merge, policy: ValidationPolicy, sandboxes: SandboxManager, emit: Emit
) -> MergeRuns | Verdict:
    """A verdict alone means that the code was refused unseen."""
    before, after = merge.before.tree, merge.after.tree
    # Every result is about the merge, so the files that count as withheld are the merge's.
    policy = replace(policy, private_files=merge.after.secrets)
    emit(Step("Running the checks on the base"))
    base = prepare(before, policy, sandboxes)
    if after == before:
        return MergeRuns(base, base, base.baseline)
    hybrid, held = restore_base_tests(before, after, base.policy), base.baseline
    if hybrid != before:
        emit(Step("Running the base's checks on the merged code"))
        # Told of the base's failures, the validator would stop as soon as it saw them again.
        held = validate(hybrid, replace(base, baseline=Verdict(held.cases)), sandboxes)
        if held.violations and not held.cases and not held.findings:
            return held
    new, old = failures.split_new_and_preexisting(held.findings, base.baseline, {})
    if hybrid == after and (held.passed or (new and held.failure != "no-tests")):
        return MergeRuns(base, replace(base, base=after, baseline=held), held)
    if old and not new and hybrid not in (before, after):
        # The validator confirms only a clean pass, and its fast path must never be the only witness.
        emit(Step("Confirming that in a fresh sandbox"))
        held = _run_in_new_sandbox(hybrid, base.policy, sandboxes).baseline
    emit(Step("Running the merge's own checks"))
    return MergeRuns(base, _run_in_new_sandbox(after, _policy_for_merge(before, after, policy), sandboxes), held)


def _run_in_new_sandbox(tree: Tree, policy: ValidationPolicy, sandboxes: SandboxManager) -> Contract:
    with sandboxes.fresh_copy() as fresh:
        return prepare(tree, policy, fresh)


def _policy_for_merge(before: Tree, after: Tree, policy: ValidationPolicy) -> ValidationPolicy:
    """The settings stay the base's. The examples are the merge's, as is the language if the base has no tests."""
    goal = after.text(policy.prompt_file) if policy.prompt_file else policy.goal
    language = (
        policy.language
        if policy.language.find_test_files(before)
        else detect_language(after, goal, policy.settings.exclude)
    )
    return replace(policy, goal=goal, language=language)


MergeValidator = Callable[[Merge], Result]

_LOST_TESTS = ("skipped-test", "missing-test")


def validate_merge(
    merge: Merge,
    policy: ValidationPolicy,
    sandboxes: SandboxManager,
    emit: Emit,
    *,
    allow_test_changes: bool = False,
    request: str = "",
) -> Result:
    """`policy` is the base's. `request` is what the user asked the branch's author for, if that is known."""
    before, after = merge.before.tree, merge.after.tree
    refusals = NewPackagePolicy(
        before, policy.settings, f"{policy.goal}\n\n{request}", trusts_locks=True
    ).find_rejections(after)
    runs = Verdict(findings=tuple(refusals)) if refusals else run_merge_checks(merge, policy, sandboxes, emit)
    result = Result.from_verdict(runs) if isinstance(runs, Verdict) else _build_result(merge, runs, allow_test_changes)
    result = replace(result, new_packages=find_added_packages(before, after))
    notes = (*result.notes, *merge_rules.describe_unchecked_files(merge))
    return replace(result, base=merge.base, head=merge.head, merged_tree=merge.tree_id, notes=notes)


def _build_result(merge: Merge, runs: MergeRuns, allow_test_changes: bool) -> Result:
    own, succession = runs.merged.baseline, TestDiff(runs.base, runs.merged)
    new, old = failures.split_new_and_preexisting(own.findings, runs.base.baseline, succession.former_ids)
    hiding = _find_unexcused_failures(merge, runs, old)
    new, old = [*new, *hiding.values()], [found for found in old if found not in hiding]
    changes = dict(succession.violations(runs.base_tests_verdict))
    # A test that goes missing while no test file changes was lost through the code, and no flag allows that.
    by_edit, by_code = (changes.values(), ()) if succession.has_test_edits else ((), changes.values())
    allowable = [*by_edit, *_lost_scripts(runs), *merge_rules.find_settings_changes(merge)]
    # The validator's own word on lost tests knows nothing of moves.
    evasions = (each for each in (*own.violations, *runs.base_tests_verdict.violations) if each.kind not in _LOST_TESTS)
    firm = [
        *dict.fromkeys(evasions),
        *by_code,
        *merge_rules.find_broken_settings(merge),
        *merge_rules.find_external_changes(merge),
    ]
    firm += _fitted_to_new_checks(merge, runs)
    excused, refused = (allowable, []) if allow_test_changes else ([], allowable)

    new += _find_load_and_script_failures(merge, runs, known=new)
    evidence = strongest_evidence(case.origin for case in own.cases if case.outcome == "passed")
    verdict = Verdict(
        own.cases, tuple(new or _find_missing_evidence(runs, old, evidence)), (*firm, *refused), evidence, own.unmet
    )
    verdict = _with_gaps(verdict, merge, runs)
    return replace(
        Result.from_verdict(verdict),
        message=_message(verdict, old, refused),
        preexisting_failures=tuple(dict.fromkeys(map(failures.failure_label, old))),
        dropped_tests=tuple(test for test, change in changes.items() if change.kind != "weakened-test"),
        rewritten_tests=tuple(test for test, change in changes.items() if change.kind == "weakened-test"),
        notes=(f"--allow-test-changes let {plural(len(excused), 'change')} through.",) if excused else (),
    )


def _fitted_to_new_checks(merge: Merge, runs: MergeRuns) -> list[Violation]:
    """The run under the base's checks cannot see code that is fitted to the branch's own."""
    policy = runs.merged.policy
    found = policy.language.find_tampering(merge.before.tree, merge.after.tree, policy.goal)
    return [each for each in found if each.kind == FITTED_CODE]


def _find_unexcused_failures(merge: Merge, runs: MergeRuns, old: list[Finding]) -> dict[Finding, Finding]:
    """Old failures that are not excused, each with a hint: test files that do not load, and import changed code."""
    hiding = {}
    for found in old:
        place = found.test or found.file or ""
        if changed := find_imported_changes(place, merge.before.tree, merge.after.tree, runs.merged.policy):
            hint = f"It does not load on the base either, so it cannot judge the change to {format_paths(changed)}."
            hiding[found] = replace(found, hint=f"{hint} Repair it first, or list it in `exclude` on the base.")
    return hiding


def _with_gaps(verdict: Verdict, merge: Merge, runs: MergeRuns) -> Verdict:
    """The merge's own run knows which tests did not run, but not what the branch changed."""
    before, after, policy = merge.before.tree, merge.after.tree, runs.merged.policy
    unjudged = (
        *find_unchecked_changes(before, after, policy, verdict.cases),
        *merge_rules.find_withheld_changes(merge, policy),
    )
    gaps = tuple(dict.fromkeys((*runs.merged.baseline.gaps, *unjudged)))
    return replace(verdict, gaps=gaps, excluded=find_excluded_files(before, after, policy))


def _find_load_and_script_failures(merge: Merge, runs: MergeRuns, known: list[Finding]) -> list[Finding]:
    """What only a run against the base can see: changed code that does not load, and scripts that broke."""
    changed = set(merge.after.tree.changes_from(merge.before.tree)).difference(
        runs.base.frozen_files, runs.merged.frozen_files
    )
    # An error in a file whose inline tests were put back is those tests'. The merge's own run compiles the rest.
    changed -= set(find_altered_inline_tests(merge.before.tree, merge.after.tree))
    said = {(found.file, found.message) for found in (*known, *runs.merged.baseline.findings)}
    new, _ = failures.split_new_and_preexisting(runs.base_tests_verdict.findings, runs.base.baseline, {})
    unseen = (found for found in new if (found.file, found.message) not in said)
    return [found for found in unseen if found.test in runs.scripts or (not found.test and found.file in changed)]


def _lost_scripts(runs: MergeRuns) -> Iterator[Violation]:
    ran = {case.id for case in runs.base_tests_verdict.cases}
    for test in runs.scripts:
        if test not in ran:
            path = test.partition("::")[0]
            yield Violation("lost-script", f"{path} runs on the base, but the merge no longer has it.", path)


def _find_missing_evidence(runs: MergeRuns, old: list[Finding], evidence: Evidence | None) -> Iterator[Finding]:
    """Why a run with no new failure still shows too little. The validator asks only where nothing fails."""
    required = runs.base.policy.settings.require_evidence
    if old and (unreached := failures.find_unreached_tests(runs.merged)):
        hint = f"It fails on the base too, but it keeps {plural(len(unreached), 'test')} from running: mend it first."
        yield replace(old[0], hint=hint)
    elif evidence is None:
        yield Finding("no-tests", "no check passes, on the base or on the merge, so nothing speaks for the branch")
    elif evidence == "ran-only" and any(each.origin != "ran-only" for each in runs.base.expected.values()):
        yield Finding("no-tests", "the base has tests, and on the merge none passes")
    elif not meets_evidence(evidence, required):
        yield Finding("no-tests", f"the best evidence is {evidence}, and --require-evidence asks for {required}")


def _message(verdict: Verdict, old: list[Finding], allowable: list[Violation]) -> str:
    parts = [verdict.summary, *(verdict.gaps if verdict.passed else ())]
    if old:
        parts.append(f"The base has {plural(len(old), 'failure')} that the merge has too.")
    if allowable:
        parts.append("If the changes to tests or settings are meant, pass --allow-test-changes.")
    return " ".join(parts)
