"""The merge rules: everything that a branch must satisfy to pass the gate.

1. It adds no package that the package policy rejects, no conflict marker and no secret, and more than leftovers.
2. It adds no failure. The base's failures are excused, unless they could hide new ones.
3. It removes, skips or weakens no test of the base (see `test_diff`), and keeps the selfcorrect settings.
   `--allow-test-changes` waives this rule, except for a test that is lost through a change to the code.
   `--allow-behavior-changes` waives it only for a test that expects something else and is no weaker.
4. It does not tamper with the checks, fit code to them, break the settings, or change a submodule or LFS file.
5. Enough checks pass to serve as evidence. A change that no check covers is a gap, and leaves it unverified.
   Unattended, tests must run its new code.
6. A pull request that touches a protected path is held for the user.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from selfcorrect.config.load import PROJECT_FILE, CommittedProject, load_project_settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import (
    CHANGED_BEHAVIOR,
    Evidence,
    Finding,
    Verdict,
    Violation,
    format_paths,
    meets_evidence,
    strongest_evidence,
)
from selfcorrect.gate import hygiene
from selfcorrect.gate.failures import find_unreached_tests, join_unique, split_new_and_preexisting
from selfcorrect.gate.merge import GateOptions, Merge
from selfcorrect.gate.merge_runs import MergeRuns, restore_base_tests
from selfcorrect.gate.test_diff import TestDiff
from selfcorrect.languages.fitted_code.detection import FITTED_CODE
from selfcorrect.languages.python.test_discovery import extract_doctests, find_doctest_files
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.gaps.detection import (
    filter_project_sources,
    find_excluded_files,
    find_unchecked_changes,
)
from selfcorrect.validator.gaps.import_graph import find_imported_changes
from selfcorrect.validator.gaps.unbuilt_code import find_unbuilt_changes
from selfcorrect.validator.guards import find_guard_violations
from selfcorrect.validator.new_packages.policy import NewPackagePolicy

# These files define how the project is checked or who must review it, or they run with the repository's secrets.
PROTECTED_PATHS = (
    "/.github/", "/.ci/", "/.circleci/", "/.buildkite/", "/.gitlab-ci.yml", "/.travis.yml", "/azure-pipelines.yml",
    "Jenkinsfile", "CODEOWNERS", "/.gitmodules", ".gitattributes", "/selfcorrect.toml",
)  # fmt: skip

_LOST_TEST_KINDS = ("skipped-test", "missing-test")


@dataclass(frozen=True, kw_only=True)
class MergeRulesOutcome:
    """The verdict of the merge rules, with the details that the result reports."""

    verdict: Verdict
    preexisting: Sequence[Finding]
    """The failures that are excused because the base has them too."""
    test_changes: Mapping[str, Violation]
    """The base's tests that were removed, skipped, weakened or updated, by test id."""
    allowed: Sequence[Violation]
    """The violations that a flag waived."""
    needing_flag: Sequence[Violation]
    """The violations in the verdict that `--allow-test-changes` would waive."""


def check_without_running(merge: Merge, diff: TestDiff, options: GateOptions) -> Verdict | None:
    """Return a verdict if the merge is refused for what its files show, so that nothing has to run."""
    before, policy, test_files = merge.before.tree, diff.policy, diff.after.frozen
    packages = NewPackagePolicy(before, policy.settings, f"{policy.goal}\n\n{options.request}", trusts_locks=True)
    if rejections := tuple(packages.find_rejections(merge.after.tree)):
        return Verdict(findings=rejections)
    contents = (*hygiene.find_conflict_markers(merge), *hygiene.find_new_secrets(merge, test_files))
    empty = hygiene.find_empty_change(merge, test_files, require_change=options.require_change)
    with_base_tests = restore_base_tests(before, merge.after.tree, policy)
    guarded = find_guard_violations(with_base_tests, Contract(before, policy, {}, Verdict()))
    violations = (
        *(each for each in contents if not (options.allow_test_changes and each.path in test_files)),
        *(() if options.allow_leftovers else empty),
        *(each for each in guarded if not _is_about_doctests(each, diff)),
    )
    return Verdict(violations=violations) if violations else None


def apply_merge_rules(merge: Merge, diff: TestDiff, runs: MergeRuns, options: GateOptions) -> MergeRulesOutcome:
    """Apply the rules that need the outcome of the checks, which are 2 to 5 in the list above."""
    merged_verdict = runs.merged.baseline
    new, preexisting = split_new_and_preexisting(merged_verdict.findings, runs.base.baseline, runs.tests.former_ids)
    unexcused = _find_unexcused_failures(merge, runs, preexisting)
    preexisting = [finding for finding in preexisting if finding not in unexcused]
    new += unexcused.values()
    new += _find_failures_with_base_tests(runs)

    violations = _find_validator_violations(runs)
    violations += [*_find_broken_settings(merge), *_find_external_changes(merge)]
    tampering = _find_tampering_with_own_tests(merge, diff, runs.merged.policy)
    violations += (each for each in tampering if each.kind == FITTED_CODE)
    doctest_files = [each.path or "" for each in tampering if _is_about_doctests(each, diff)]
    test_changes = {path: changes[0] for path in doctest_files if (changes := diff.compare_doctests(path))}
    test_changes |= runs.tests.violations
    if options.require_tests:
        violations += _find_untested_code(runs)
    waivable = [*_find_lost_scripts(runs), *_find_settings_changes(merge)]
    # If no test file changed, the tests were lost through the code, and no flag allows that.
    (waivable if diff.edited_files or doctest_files else violations).extend(test_changes.values())
    allowed_kind = CHANGED_BEHAVIOR if diff.policy.settings.allow_behavior_changes else None
    allowed = [each for each in waivable if options.allow_test_changes or each.kind == allowed_kind]
    refused = sorted((each for each in waivable if each not in allowed), key=lambda each: each.kind == CHANGED_BEHAVIOR)

    evidence = strongest_evidence(case.origin for case in merged_verdict.cases if case.outcome == "passed")
    verdict = Verdict(
        cases=merged_verdict.cases,
        findings=tuple(new or _find_missing_evidence(runs, preexisting, evidence)),
        violations=(*violations, *refused),
        evidence=evidence,
        unmet=merged_verdict.unmet,
        gaps=_find_gaps(merge, runs),
        excluded=find_excluded_files(merge.before.tree, merge.after.tree, runs.merged.policy),
        unbuilt=merged_verdict.unbuilt,
    )
    return MergeRulesOutcome(
        verdict=verdict, preexisting=preexisting, test_changes=test_changes, allowed=allowed, needing_flag=refused
    )


def find_protected_changes(merge: Merge, branch_paths: Iterable[str], extra_globs: Iterable[str]) -> list[str]:
    """Return the protected paths that a merge changes. A file whose selfcorrect settings change is protected too.

    Args:
        merge: The merge.
        branch_paths: The paths that the branch changed according to git.
        extra_globs: The user's additions to `PROTECTED_PATHS`.
    """
    # Both lists are needed: the trees leave some files out, and git's misses what a renamed folder carries along.
    changed = Tree.from_paths([*branch_paths, *merge.after.tree.changes_from(merge.before.tree)])
    settings_files = [violation.path or PROJECT_FILE for violation in _find_settings_changes(merge)]
    return sorted({*changed.matching((*PROTECTED_PATHS, *extra_globs)), *settings_files})


def describe_unchecked_files(merge: Merge) -> Iterator[str]:
    """Yield notes about the parts of a merge that the checks do not see."""
    if merge.after.tree == merge.before.tree:
        yield "This changes no file that the checks see."
    if external := merge.after.external:
        yield f"The checks ran without the content of these submodules and LFS files: {join_unique(external)}"
    if merge.after.secrets:
        yield f"Kept from the sandbox, as private: {join_unique(merge.after.secrets)}"


def _find_tampering_with_own_tests(merge: Merge, diff: TestDiff, policy: ValidationPolicy) -> list[Violation]:
    """Look for tampering again if the tests differ: the guards saw the merged code only with the base's."""
    before, after = merge.before.tree, merge.after.tree
    code = (path for path in after.changes_from(before) if path.endswith(".py"))
    if diff.edited_files or any(
        extract_doctests(before.text(each)) != extract_doctests(after.text(each)) for each in code
    ):
        return policy.language.find_tampering(before, after, policy.goal)
    return []


def _find_unexcused_failures(merge: Merge, runs: MergeRuns, preexisting: list[Finding]) -> dict[Finding, Finding]:
    """Find the test files that fail to load on the base too, but import changed code.

    Returns:
        Each such failure, mapped to a copy with a hint.
    """
    unexcused = {}
    for finding in preexisting:
        path = finding.test or finding.file or ""
        if changed := find_imported_changes(path, merge.before.tree, merge.after.tree, runs.merged.policy):
            hint = f"It does not load on the base either, so it cannot check the change to {format_paths(changed)}."
            unexcused[finding] = replace(finding, hint=f"{hint} Repair it first, or list it in `exclude` on the base.")
    return unexcused


def _find_failures_with_base_tests(runs: MergeRuns) -> list[Finding]:
    """Return what only the run with the base's tests shows: broken scripts, and that this run could not be made."""
    if runs.base_tests_verdict is None:
        return []
    reported = {(finding.file, finding.message) for finding in runs.merged.baseline.findings}
    new, _ = split_new_and_preexisting(runs.base_tests_verdict.findings, runs.base.baseline, {})
    return [
        finding
        for finding in new
        if (finding.file, finding.message) not in reported
        and (finding.test in runs.scripts or (finding.kind == "environment" and not finding.test))
    ]


def _find_untested_code(runs: MergeRuns) -> Iterator[Violation]:
    """Report new code that no test runs. If that cannot be measured in a new file, a test must fail without it.

    An edit to an unmeasured file may be a refactoring, which no test could notice.
    """
    new_files = tuple(path for path in runs.coverage.unmeasured_files if path not in runs.base.base)
    if places := runs.coverage.untested_lines:
        problem = f"No test runs this new code: {format_paths(places, 20)}."
    elif (places := new_files) and not runs.tests_notice_undo:
        problem = f"No test fails without {format_paths(places, 20)}."
    else:
        return
    advice = "Add tests that run it and check the result."
    yield Violation("untested-code", f"{problem} {advice}", places[0].partition(":")[0])


def _find_lost_scripts(runs: MergeRuns) -> Iterator[Violation]:
    if runs.base_tests_verdict is None:
        return
    executed = {case.id for case in runs.base_tests_verdict.cases}
    for test in runs.scripts:
        if test not in executed:
            path = test.partition("::")[0]
            yield Violation("lost-script", f"{path} runs on the base, but the change removes it.", path)


def _find_settings_changes(merge: Merge) -> Iterator[Violation]:
    """Report changed settings. This run uses the base's, but every later one would use the merge's."""
    try:
        before = load_project_settings(CommittedProject(merge.before.tree, "the base"))
        after = _load_merged_settings(merge)
    except UsageError:  # `_find_broken_settings` reports this
        return
    if keys := _changed_keys(before, after):
        reason = f"The change edits the selfcorrect settings ({', '.join(keys)}). The base's were used."
        yield Violation("changed-settings", reason, _settings_file(merge))


def _find_validator_violations(runs: MergeRuns) -> list[Violation]:
    """Return the validator's violations, except lost tests: `TestDiff` reports those, and recognises moved tests."""
    verdicts = filter(None, (runs.merged.baseline, runs.base_tests_verdict))
    violations = dict.fromkeys(violation for verdict in verdicts for violation in verdict.violations)
    return [violation for violation in violations if violation.kind not in _LOST_TEST_KINDS]


def _find_broken_settings(merge: Merge) -> Iterator[Violation]:
    """Report settings that do not load. Once merged, they would block every branch, even one that fixes them."""
    try:
        _load_merged_settings(merge)
    except UsageError as error:
        yield Violation("broken-settings", str(error), _settings_file(merge))


def _find_external_changes(merge: Merge) -> Iterator[Violation]:
    for path in sorted(merge.after.tool_folders - merge.before.tool_folders):
        reason = f"{path} is a virtual environment or a build cache, which cannot be validated: take it out of git."
        yield Violation("unjudged-change", reason, path)
    for path in _changed_keys(merge.before.external, merge.after.external):
        reason = (
            f"{path} is a submodule or an LFS file, so its change cannot be validated: validate a checkout instead."
        )
        yield Violation("unjudged-change", reason, path)


def _is_about_doctests(violation: Violation, diff: TestDiff) -> bool:
    """Return whether the validator refused an edit to a Python file's doctests, which a branch is allowed to make."""
    path = violation.path or ""
    return (
        violation.kind == "frozen-file" and path in find_doctest_files(diff.before.tree) and diff.before.is_code(path)
    )


def _find_missing_evidence(runs: MergeRuns, preexisting: list[Finding], evidence: Evidence | None) -> Iterator[Finding]:
    """Say why a run without new failures still proves too little. The validator does so only if nothing fails."""
    required = runs.base.policy.settings.require_evidence
    if preexisting and (unreached := find_unreached_tests(runs.merged)):
        hint = f"It fails on the base too, but it keeps {plural(len(unreached), 'test')} from running: fix it first."
        yield replace(preexisting[0], hint=hint)
    elif evidence is None:
        yield Finding("no-tests", "no check passes, with or without the change, so it cannot be verified")
    elif evidence == "ran-only" and any(test.origin != "ran-only" for test in runs.base.expected.values()):
        yield Finding("no-tests", "the base has tests, and with the change none passes")
    elif not meets_evidence(evidence, required):
        yield Finding("no-tests", f"the best evidence is {evidence}, and --require-evidence asks for {required}")


def _find_gaps(merge: Merge, runs: MergeRuns) -> tuple[str, ...]:
    """Return the gaps of the merge's own run, and those that only a comparison with the base shows."""
    verdict, policy = runs.merged.baseline, runs.merged.policy
    gaps = (
        *verdict.gaps,
        *find_unchecked_changes(merge.before.tree, merge.after.tree, policy, verdict.cases),
        *find_unbuilt_changes(merge.before.tree, merge.after.tree, policy, runs.base.baseline.unbuilt, verdict.unbuilt),
        *_find_withheld_changes(merge, policy),
    )
    return tuple(dict.fromkeys(gaps))


def _find_withheld_changes(merge: Merge, policy: ValidationPolicy) -> Iterator[str]:
    """Yield a gap for changed source files that are kept out of the sandbox."""
    changed = _changed_keys(merge.before.secret_ids, merge.after.secret_ids)
    # A file that no longer holds a key is in the tree, and is validated like any other.
    withheld = [path for path in changed if path not in merge.after.tree]
    if paths := filter_project_sources(merge.after.tree, policy, withheld):
        yield (
            f"The change to {format_paths(paths)} was not checked: a file that holds a private key is kept out of the "
            "sandbox. Move the key to a file of its own, or list the path in `exclude`."
        )


def _changed_keys(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return sorted(key for key in {*before, *after} if before.get(key) != after.get(key))


def _load_merged_settings(merge: Merge) -> Mapping[str, object]:
    return load_project_settings(CommittedProject(merge.after.tree, "the merge"))


def _settings_file(merge: Merge) -> str:
    return PROJECT_FILE if PROJECT_FILE in merge.before.tree or PROJECT_FILE in merge.after.tree else "pyproject.toml"
