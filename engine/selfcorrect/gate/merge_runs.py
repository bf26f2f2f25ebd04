"""Runs the checks that a merge needs, and no run that could not change its verdict.

1. The base, unless its verdict is cached.
2. The merge. This run also records which new Python statements the tests execute.
3. The base's tests on the merged code, if the branch edits tests and nothing has refused it yet.
4. The branch's new tests on the base's code, to see whether they notice the change being undone.
5. The merge with probes, if it has new statements in a language other than Python.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace

from selfcorrect.config.load import parse_pyproject_settings
from selfcorrect.core.events import Emit, Step
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import CHANGED_BEHAVIOR, Verdict
from selfcorrect.execution.check import CheckOptions, run_check
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.statement_recorder import StatementRecorder
from selfcorrect.gate.base_cache import BaseCache
from selfcorrect.gate.change_coverage import ChangeCoverage, ChangedCode, ProbeRun, has_passing_tests
from selfcorrect.gate.failures import is_single_test, split_new_and_preexisting
from selfcorrect.gate.merge import GateOptions, Merge
from selfcorrect.gate.test_diff import TestComparison, TestDiff
from selfcorrect.languages.inline_tests import restore_inline_tests
from selfcorrect.languages.package_inventory import list_dependencies
from selfcorrect.validator.components import sandbox_name, select_components
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.new_packages.policy import find_added_packages
from selfcorrect.validator.validate import install_components, prepare
from selfcorrect_sandboxes import File


@dataclass(frozen=True, kw_only=True)
class MergeRuns:
    """What the runs of the checks for a merge have shown."""

    base: Contract
    """The base with its own tests."""
    merged: Contract
    """The merge with its own tests."""
    base_tests_verdict: Verdict | None
    """The merged code with the base's tests. None if the merge was refused without that run."""
    tests: TestComparison
    coverage: ChangeCoverage
    tests_notice_undo: bool | None

    @property
    def scripts(self) -> Collection[str]:
        """The ids of the scripts that are run in place of tests, if the base has no tests."""
        return self.base.expected if self.base.policy.clean_run else ()


def run_merge_checks(
    merge: Merge, diff: TestDiff, options: GateOptions, sandboxes: SandboxManager, emit: Emit
) -> MergeRuns:
    """Run the checks for `merge`. `diff` holds the base's policy."""
    before, after, policy = merge.before.tree, merge.after.tree, diff.policy
    cache = BaseCache(before, policy, sandboxes)
    cached = cache.load()
    base = merged = cached or _run_base(before, policy, cache, sandboxes, emit)

    code = ChangedCode(diff)
    merged_policy = _policy_for_merge(before, after, policy) if diff.edited_files else base.policy
    if after != before or cached:
        emit(Step("Running the checks on the change"))
        with sandboxes.record_statements(code.recorder):
            old_code = restore_base_tests(after, before, merged_policy)
            merged = prepare(after, merged_policy, sandboxes, changed_from=old_code)
    if cached and merged.baseline.findings:
        with sandboxes.fresh_copy() as fresh:  # the branch's code has had access to this sandbox's build cache
            if not _still_holds(cached, merged.baseline, fresh, emit):
                base = _run_base(before, policy, cache, fresh, emit)

    tests = diff.compare(base.baseline, merged.baseline)
    has_failed = bool(split_new_and_preexisting(merged.baseline.findings, base.baseline, tests.former_ids)[0])
    old_tests = None
    if not diff.edited_files or (diff.only_adds_tests and not base.policy.clean_run):
        old_tests = merged.baseline
    elif not has_failed and not _is_refused(tests, options):
        old_tests = _run_base_tests(base, after, sandboxes, emit)
        tests = diff.compare(base.baseline, merged.baseline, old_tests_on_new_code=old_tests)

    notices = None
    changes_behavior = any(each.kind == CHANGED_BEHAVIOR for each in tests.violations.values())
    if not has_failed and not _is_refused(tests, options) and (changes_behavior or options.assess_tests):
        undone = _run_new_tests(before, merged, tests.new_tests, changes_behavior, sandboxes, emit)
        if undone and changes_behavior:
            tests = diff.compare(
                base.baseline, merged.baseline, old_tests_on_new_code=old_tests, new_tests_on_old_code=undone
            )
        if not code.is_empty and (undone or not diff.edited_files):
            notices = _notices_undo(base.baseline, merged.baseline, tests.new_tests, undone or Verdict())

    may_pass = has_passing_tests(merged.baseline) and not has_failed and not _is_refused(tests, options)
    probed = _run_probes(code, merged.policy, sandboxes, emit) if may_pass and options.assess_tests else None
    return MergeRuns(
        base=base,
        merged=merged,
        base_tests_verdict=old_tests,
        tests=tests,
        coverage=ChangeCoverage() if has_failed else code.coverage(merged.baseline, probed),
        tests_notice_undo=notices,
    )


def _is_refused(tests: TestComparison, options: GateOptions) -> bool:
    return not options.allow_test_changes and any(each.kind != CHANGED_BEHAVIOR for each in tests.violations.values())


def _run_base(
    before: Tree, policy: ValidationPolicy, cache: BaseCache, sandboxes: SandboxManager, emit: Emit
) -> Contract:
    emit(Step("Running the checks on the base"))
    base = prepare(before, policy, sandboxes)
    cache.store(base)
    return base


def _still_holds(cached: Contract, merged: Verdict, sandboxes: SandboxManager, emit: Emit) -> bool:
    """Return whether the base still fails just as it is cached, among the tests that fail on it or on the merge.

    So a cached failure never excuses a new one, and a cached pass never blames the branch.
    """
    known = {finding.test or "" for finding in cached.baseline.findings}
    tests = known | cached.baseline.passing_ids.intersection(finding.test for finding in merged.findings)
    if not all(map(is_single_test, tests)):
        return False
    if not tests:
        return True
    emit(Step("Running the failing tests on the base"))
    verdict = _run_selected(cached.base, cached.policy, tests, sandboxes)
    if verdict is None:
        return False
    return {finding.test for finding in verdict.findings} == known and tests - known <= verdict.passing_ids


def _run_base_tests(base: Contract, after: Tree, sandboxes: SandboxManager, emit: Emit) -> Verdict:
    """Run the base's tests on the merged code. If the branch removes packages, they get the base's."""
    tree = restore_base_tests(base.base, after, base.policy)
    trees = [_with_packages_of(base.base, tree)]
    if find_added_packages(base.base, after):  # the new code may not run with the base's
        trees.append(tree)
    verdicts = []
    for each in {each.digest: each for each in trees}.values():
        if each == base.base:
            return base.baseline
        emit(Step("Running the base's checks on the changed code"))
        verdicts.append(prepare(each, base.policy, sandboxes, changed_from=base.base).baseline)
        if verdicts[-1].passed:
            break
    return max(verdicts, key=lambda verdict: verdict.score)


def _run_new_tests(
    before: Tree, merged: Contract, tests: Collection[str], is_needed: bool, sandboxes: SandboxManager, emit: Emit
) -> Verdict | None:
    """Run the branch's new tests on the base's code. Without any, run all if `is_needed`, and otherwise none."""
    if not tests and not is_needed:
        return None
    tree = _with_packages_of(merged.base, restore_base_tests(merged.base, before, merged.policy))
    if tree == merged.base:
        return merged.baseline
    emit(Step("Running the new tests on the base's code"))
    return _run_selected(tree, merged.policy, tests or None, sandboxes)


def _notices_undo(base: Verdict, merged: Verdict, new_tests: frozenset[str], undone: Verdict) -> bool:
    fixed = merged.passing_ids.intersection(finding.test for finding in base.findings)
    return bool(fixed or (undone.findings and new_tests - undone.passing_ids))


def _run_probes(code: ChangedCode, policy: ValidationPolicy, sandboxes: SandboxManager, emit: Emit) -> ProbeRun | None:
    """Run the checks on the merge with probes in it, if it needs any."""
    if not (tree := code.with_probes()):
        return None
    emit(Step("Finding the new lines that no test runs"))
    recorder = StatementRecorder(tree, {})
    with sandboxes.record_statements(recorder):
        verdict = _run_selected(tree, policy, None, sandboxes)
    return ProbeRun(verdict, recorder.log) if verdict else None


def _run_selected(
    tree: Tree, policy: ValidationPolicy, tests: Collection[str] | None, sandboxes: SandboxManager
) -> Verdict | None:
    """Run some tests once, and do not look into their failures. Return None if the packages cannot be installed."""
    if install_components(tree, policy, sandboxes):
        return None
    for component in policy.components:
        if errors := sandboxes.ensure_built(tree, sandbox_name(policy.components, component)):
            return Verdict(findings=errors)
    results = [run_check(check, tree, sandboxes, CheckOptions(only=tests)) for check in policy.build_checks(tree)]
    return Verdict(
        cases=tuple(case for result in results for case in result.cases),
        findings=tuple(finding for result in results for finding in result.findings),
    )


def _with_packages_of(source: Tree, tree: Tree) -> Tree:
    """Return `tree` with the manifests and locks of `source`, if that has packages which `tree` lacks."""
    if not find_added_packages(tree, source):
        return tree
    manifests = {entry.file for each in (source, tree) for entry in list_dependencies(each)}
    manifests |= {path.removesuffix("mod") + "sum" for path in manifests if path.endswith("go.mod")}
    # A script can list packages too, but is code.
    return tree.with_paths_from(
        source, [path for path in manifests if not path.endswith((".py", ".sh")) or path.endswith("setup.py")]
    )


def restore_base_tests(base: Tree, merged: Tree, policy: ValidationPolicy) -> Tree:
    """Return the merged tree with the base's tests, test configuration and other frozen files put back."""
    tree = _restore_frozen_files(base, merged, policy)
    # Once more, because the restored configuration may count other files as tests than the branch's did.
    tree = _restore_frozen_files(base, tree, policy)
    return restore_inline_tests(base, tree)


def _restore_frozen_files(base: Tree, tree: Tree, policy: ValidationPolicy) -> Tree:
    before, after = policy.frozen_files(base), policy.frozen_files(tree)

    def should_restore(path: str) -> bool:
        if path == "pyproject.toml":
            base_settings = parse_pyproject_settings(base.text(path))
            if parse_pyproject_settings(tree.text(path)) != base_settings:
                return True
        # Never restore code, or a branch could declare its code a test and have the base's validated instead.
        was_code = path in base and path not in before and isinstance(after.get(path), File)
        return before.get(path) != after.get(path) and not was_code

    paths = [path for path in tree.changes_from(base) if should_restore(path)]
    if not paths:
        return tree  # the same object keeps what is cached for it
    restored = Tree({path: base[path] for path in paths if path in base})
    clashing = [
        path for path in tree if path in restored.folders or any(folder in restored for folder in parent_folders(path))
    ]
    return tree.without([*paths, *clashing]).with_files(restored)


def _policy_for_merge(before: Tree, after: Tree, policy: ValidationPolicy) -> ValidationPolicy:
    """Return the base's policy with the merge's examples, and with the components that the merge adds."""
    goal = after.text(policy.prompt_file) if policy.prompt_file else policy.goal
    components = select_components(after, goal, policy.settings)
    if policy.language.find_test_files(before) and len(components) <= len(policy.components):
        components = policy.components
    return replace(policy, goal=goal, components=components)
