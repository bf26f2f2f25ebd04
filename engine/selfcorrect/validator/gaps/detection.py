"""Finds the gaps in a run of the checks: tests that did not run, and changed code that no check covers.

Passing checks with a gap are reported as `unverified`. A gap is never a finding, since no author can close it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, UnbuiltCode, Verdict, format_paths, id_aliases, split_test_id
from selfcorrect.execution.check import CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages.components import find_owner
from selfcorrect.languages.conventions import conventions_for, find_files_with_tests, find_test_named_files
from selfcorrect.languages.first_party import is_first_party
from selfcorrect.languages.go import modules as go
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.gaps import unbuilt_extensions
from selfcorrect.validator.gaps.check_scope import CheckScope
from selfcorrect.validator.gaps.import_graph import find_imported_changes


def add_gaps(verdict: Verdict, result: CheckResult, tree: Tree, contract: Contract) -> Verdict:
    """Return the verdict with its gaps, and with what the setting `exclude` and the build left out."""
    policy, base = contract.policy, contract.base
    # A built-in runner covers its whole component, so it has seen these tests. A command may cover any part.
    unbuilt_tests = (test for code in result.unbuilt if _has_built_in_runner(code.path, policy) for test in code.tests)
    collected = (*(case.id for case in (*result.cases, *result.not_run)), *result.deselected, *unbuilt_tests)
    scope = CheckScope(tree, policy, result.cases, collected, result.imported_files)
    gaps = (
        *result.gaps,
        *_unrun_tests(scope),
        *_withheld_tests(tree, policy),
        *_skipped_for_unbuilt_modules(scope),
        *(() if verdict.findings else _unloadable_tests(base, tree, policy, result.cases)),
        *find_unchecked_changes(base, tree, policy, result.cases),
        *_changes_left_out_of_build(scope, result.deselected),
    )
    unbuilt = tuple(_own_unbuilt_code(result, tree, policy))
    return replace(verdict, gaps=gaps, excluded=find_excluded_files(base, tree, policy), unbuilt=unbuilt)


def add_migration_gap(result: CheckResult, sandboxes: SandboxManager) -> CheckResult:
    """Add a gap if tests were skipped after a detected migration failed, since they may have found no schema."""
    skipped = sorted({split_test_id(case.id)[0] for case in result.cases if case.outcome == "skipped"})
    if not skipped or not sandboxes.has_failed_migration():
        return result
    gap = (
        f"Tests in {format_paths(skipped)} were skipped, and the database's migration had failed. "
        "Repair it, or set `setup` to the commands that prepare the database, which may be none."
    )
    return replace(result, gaps=(*result.gaps, gap))


def find_unchecked_changes(before: Tree, after: Tree, policy: ValidationPolicy, cases: Sequence[Case]) -> Iterator[str]:
    """Yield a message about the changed source files that no check builds or runs, if there are any."""
    scope = CheckScope(after, policy, cases)
    tests = {*find_test_named_files(before), *find_test_named_files(after)}
    changed = filter_project_sources(after, policy, [path for path in after.changes_from(before) if path not in tests])
    if paths := [path for path in changed if not scope.covers(path, is_new=path not in before)]:
        yield (
            f"No check builds or runs {format_paths(paths)}, so the change there was not checked. "
            "Add a `test_command` or `[[checks]]` that does, or list the path in `exclude`."
        )


def find_excluded_files(before: Tree, after: Tree, policy: ValidationPolicy) -> tuple[str, ...]:
    """Return the test files and changed source files that the setting `exclude` leaves out."""
    if not policy.settings.exclude:
        return ()
    changed = filter(conventions_for, after.changes_from(before))
    return tuple(policy.filter_excluded({*find_files_with_tests(after), *_private_tests(after, policy), *changed}))


def _changes_left_out_of_build(scope: CheckScope, deselected: Collection[str]) -> Iterator[str]:
    """Yield a message about the changed files that a compile check lists as deselected, being outside its build."""
    tree = scope.tree
    files = sorted(path for path in deselected if path in tree and path not in find_test_named_files(tree))
    files = [path for path in files if not go.is_built_by(scope.command_text, tree, path)]
    if paths := filter_project_sources(tree, scope.policy, files):
        yield (
            f"The build leaves out {format_paths(paths)}, so the change there was not checked. "
            "Add a `[[checks]]` command that builds it, or list the path in `exclude`."
        )


def _has_built_in_runner(path: str, policy: ValidationPolicy) -> bool:
    owner = find_owner(policy.components[1:] if policy.settings.test_command else policy.components, path)
    return bool(owner and not owner.test_command)


def _own_unbuilt_code(result: CheckResult, tree: Tree, policy: ValidationPolicy) -> Iterator[UnbuiltCode]:
    """Yield the project's unbuilt code, without the tests that ran all the same, as a twin for this platform does."""
    if result.unbuilt:
        own = set(filter_project_sources(tree, policy, {code.path for code in result.unbuilt}))
        ran = {alias for case in result.cases for alias in id_aliases(case.id)}
        for code in (code for code in result.unbuilt if code.path in own):
            yield replace(code, tests=tuple(test for test in code.tests if test not in ran))


def _unrun_tests(scope: CheckScope) -> Iterator[str]:
    tests = filter_project_sources(scope.tree, scope.policy, find_files_with_tests(scope.tree))
    if paths := [path for path in tests if not scope.runs_tests_in(path)]:
        yield (
            f"The tests in {format_paths(paths)} did not run. "
            "Set a `test_command` that runs them too, add their folder to `[[components]]`, or list them in `exclude`."
        )


def _withheld_tests(tree: Tree, policy: ValidationPolicy) -> Iterator[str]:
    if paths := filter_project_sources(tree, policy, _private_tests(tree, policy)):
        yield (
            f"The tests in {format_paths(paths)} did not run: "
            "a file that holds a private key is kept out of the sandbox. "
            "If the key is only a fixture, commit the file in a `tests` folder. Otherwise list it in `exclude`."
        )


def _private_tests(tree: Tree, policy: ValidationPolicy) -> list[str]:
    """Return the private files that are named like tests. Their content is not available."""
    if not (sources := list(filter(conventions_for, policy.private_files))):
        return []
    named = find_test_named_files(Tree.from_paths(sources).with_files(tree))
    return [path for path in sources if path in named]


def _skipped_for_unbuilt_modules(scope: CheckScope) -> Iterator[str]:
    skipped = unbuilt_extensions.find_skips_for_unbuilt_modules(scope)
    if paths := filter_project_sources(scope.tree, scope.policy, skipped):
        modules = format_paths(sorted({skipped[path] for path in paths}))
        yield (
            f"Tests in {format_paths(paths)} were skipped, and the project's own {modules} is not built. "
            "Set a `test_command` that builds it first, or list its source or those tests in `exclude`."
        )


def _unloadable_tests(before: Tree, after: Tree, policy: ValidationPolicy, cases: Sequence[Case]) -> Iterator[str]:
    """Yield a message for each test file that imports changed code but does not load.

    This matters where an old load error is tolerated, as in a goal of `operate`.
    """
    for case in cases:
        if case.outcome == "error" and (changed := find_imported_changes(case.id, before, after, policy)):
            yield f"{case.id} does not load, so it cannot check the change to {format_paths(changed)}. Repair it first."


def filter_project_sources(tree: Tree, policy: ValidationPolicy, paths: Collection[str]) -> list[str]:
    """Return the paths that are the project's own source files or tests, and are not excluded."""
    excluded = policy.filter_excluded(paths)
    return [path for path in paths if conventions_for(path) and path not in excluded and is_first_party(tree, path)]
