"""What a run of the checks did not cover: tests that did not run, and changed code that nothing judged.

Green checks with a gap are reported as `unverified`. A gap is never a finding, since no author can close it.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Verdict, listed
from selfcorrect.validator.check import Observation
from selfcorrect.validator.contract import Contract, Policy
from selfcorrect.validator.gaps import extensions
from selfcorrect.validator.gaps.imports import changes_behind
from selfcorrect.validator.gaps.reach import Reach
from selfcorrect.validator.languages import files_with_tests, language_of, named_like_tests
from selfcorrect.validator.own_files import is_own

__all__ = ["change_gaps", "changes_behind", "counted", "excluded_files", "with_gaps"]


def with_gaps(verdict: Verdict, seen: Observation, tree: Tree, contract: Contract) -> Verdict:
    policy, base = contract.policy, contract.base
    reach = Reach(tree, policy, seen.cases, (*(case.id for case in (*seen.cases, *seen.unreached)), *seen.deselected))
    gaps = (
        *_unrun_tests(reach),
        *_withheld_tests(tree, policy),
        *_skipped_for_unbuilt_modules(reach),
        *(() if verdict.findings else _unloadable_tests(base, tree, policy, seen.cases)),
        *change_gaps(base, tree, policy, seen.cases),
    )
    return replace(verdict, gaps=gaps, excluded=excluded_files(base, tree, policy))


def change_gaps(before: Tree, after: Tree, policy: Policy, cases: Sequence[Case]) -> Iterator[str]:
    """A sentence for the changed source files that no check builds or runs, if there are any."""
    reach, tests = Reach(after, policy, cases), {*named_like_tests(before), *named_like_tests(after)}
    changed = counted(after, policy, [path for path in after.changes_from(before) if path not in tests])
    if paths := [path for path in changed if not reach.judges(path, is_new=path not in before)]:
        yield (
            f"No check builds or runs {listed(paths)}, so the change there was not judged. "
            "Add a `test_command` or `[[checks]]` that does, or list the path in `exclude`."
        )


def excluded_files(before: Tree, after: Tree, policy: Policy) -> tuple[str, ...]:
    """The test files and changed source files that the setting `exclude` leaves out."""
    if not policy.settings.exclude:
        return ()
    changed = filter(language_of, after.changes_from(before))
    return tuple(policy.excluded({*files_with_tests(after), *_private_tests(after, policy), *changed}))


def _unrun_tests(reach: Reach) -> Iterator[str]:
    tests = counted(reach.tree, reach.policy, files_with_tests(reach.tree))
    if paths := [path for path in tests if not reach.runs(path)]:
        yield (
            f"The tests in {listed(paths)} did not run. "
            "Set a `test_command` that runs them too, or list them in `exclude`."
        )


def _withheld_tests(tree: Tree, policy: Policy) -> Iterator[str]:
    if paths := counted(tree, policy, _private_tests(tree, policy)):
        yield (
            f"The tests in {listed(paths)} did not run: a file that holds a private key is kept out of the sandbox. "
            "If the key is only a fixture, commit the file in a `tests` folder. Otherwise list it in `exclude`."
        )


def _private_tests(tree: Tree, policy: Policy) -> list[str]:
    """Only their names are known."""
    if not (sources := list(filter(language_of, policy.private_files))):
        return []
    named = named_like_tests(Tree.of_empty(sources).with_files(tree))
    return [path for path in sources if path in named]


def _skipped_for_unbuilt_modules(reach: Reach) -> Iterator[str]:
    skipped = extensions.skipped_for_unbuilt(reach)
    if paths := counted(reach.tree, reach.policy, skipped):
        modules = listed(sorted({skipped[path] for path in paths}))
        yield (
            f"Tests in {listed(paths)} were skipped, and the project's own {modules} is not built. "
            "Set a `test_command` that builds it first, or list its source or those tests in `exclude`."
        )


def _unloadable_tests(before: Tree, after: Tree, policy: Policy, cases: Sequence[Case]) -> Iterator[str]:
    """This matters where the error is excused as an old one, as it is for an operator's goal."""
    for case in cases:
        if case.outcome == "error" and (changed := changes_behind(case.id, before, after, policy)):
            yield f"{case.id} does not load, so it cannot judge the change to {listed(changed)}. Repair it first."


def counted(tree: Tree, policy: Policy, paths: Collection[str]) -> list[str]:
    """Those of the paths that are the project's own source files or tests, and are not excluded."""
    excluded = policy.excluded(paths)
    return [path for path in paths if language_of(path) and path not in excluded and is_own(tree, path)]
