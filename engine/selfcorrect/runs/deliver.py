"""Delivering a loop's outcome: writing it to the user's folder, committing it to a branch, or saving a patch."""

from collections.abc import Collection
from dataclasses import replace

from selfcorrect.core.result import Result
from selfcorrect.core.tree import Tree
from selfcorrect.languages.conventions import conventions_for
from selfcorrect.parsers.request import is_code_file
from selfcorrect.project.git.repository import BranchRefused, UserRepository
from selfcorrect.project.reader import ProjectSnapshot
from selfcorrect.project.writer import ConcurrentEditError, WriteFootprint, check_unedited, write_changes
from selfcorrect.runs.branch import commit_result
from selfcorrect.runs.loop import LoopOutcome
from selfcorrect.store.recorder import RunRecorder
from selfcorrect.validator.new_packages.policy import find_added_packages


def deliver(
    outcome: LoopOutcome,
    snapshot: ProjectSnapshot,
    recorder: RunRecorder,
    *,
    keeps_new_files: bool,
    message: str | None = None,
    edited: Collection[str] = (),
) -> Result:
    """Write or commit the best attempt if it passed, and otherwise save it as a patch.

    Args:
        outcome: How the loop ended.
        snapshot: The project that the loop worked on.
        recorder: Records what is written.
        keeps_new_files: Write a failed attempt's new files if the folder had no code.
        message: Make a single commit with this message, on the branch in the settings.
        edited: Files that the user changed before the run was resumed. Its earlier replies never saw those changes.
    """
    settings, original = outcome.contract.policy.settings, snapshot.tree
    best = _best_tree(outcome, original)
    result = replace(_build_result(outcome), new_packages=find_added_packages(original, best))
    if settings.autonomy == "report" or result.status == "interrupted":
        return _report_only_result(result, _save_patch(best, original, recorder))
    if outcome.status == "conflict":
        return replace(result, patch=_save_patch(best, original, recorder))

    if result.passed:
        tree = best
    elif settings.keep_best:
        tree = best.with_paths_from(original, [path for path in _unapproved_tests(outcome) if path in original])
    elif keeps_new_files and result.status != "unverified" and not _has_code(original):
        tree = _with_drafted_files(original, best, outcome)
    else:
        tree = original
    try:
        if overwritten := [path for path in tree.changes_from(original) if path in edited]:
            raise ConcurrentEditError(overwritten)
        if settings.branch is None:
            result = replace(result, changed=tuple(_write_to_folder(tree, outcome, snapshot, recorder)))
        else:
            result = _commit_to_branch(
                result, tree, outcome, snapshot, recorder, branch=settings.branch, message=message
            )
    except ConcurrentEditError as paths:
        reason = f"{paths} changed on disk during the run, so nothing was written. Run again, or apply the patch."
        return replace(result, status="conflict", message=reason, patch=_save_patch(best, original, recorder))
    except BranchRefused as error:
        reason = f"{error} Nothing was committed; the patch has the result."
        return replace(result, status="conflict", message=reason, patch=_save_patch(best, original, recorder))
    return replace(result, patch=_save_patch(best, tree, recorder))


def _best_tree(outcome: LoopOutcome, original: Tree) -> Tree:
    """Return the best attempt's tree, or `original` if that attempt is no better."""
    best, contract = outcome.history.best, outcome.contract
    adds_files = any(path not in contract.base for path in best.tree)
    is_better = best.verdict.score > contract.baseline.score or best.verdict.failure == "no-tests"
    has_work = best.tree.digest != contract.base.digest
    if best.verdict.passed or (has_work and (adds_files or is_better)):
        return best.tree
    return original


def _unapproved_tests(outcome: LoopOutcome) -> Collection[str]:
    """Return the tests whose edits must not be written. Only a pass has them checked and put to the user."""
    contract = outcome.contract
    is_allowed = "refactor" in contract.test_edits or contract.policy.settings.allow_behavior_changes
    return () if is_allowed or outcome.history.best.verdict.passed else contract.editable_tests


def _build_result(outcome: LoopOutcome) -> Result:
    attempts = outcome.history.attempts
    result = Result.from_history(outcome.history)
    diagnoses = list(filter(None, (*(attempt.proposal.diagnosis for attempt in attempts), outcome.diagnosis)))
    violations = [*result.violations, *(violation for attempt in attempts for violation in attempt.verdict.violations)]
    sentences = [outcome.reason, result.message]
    passes_checks = outcome.history.best.verdict.passed  # then the faults of discarded attempts do not matter
    if attempts and not passes_checks and (refusal := attempts[-1].proposal.refusal):
        sentences.append(refusal.partition("\n")[0])
    return replace(
        result,
        status=outcome.status,
        message=" ".join(filter(None, sentences)),
        violations=() if passes_checks else tuple(dict.fromkeys(violations)),
        diagnosis=diagnoses[-1].cause if diagnoses else None,
        dropped_tests=outcome.dropped_tests,
        rewritten_tests=outcome.rewritten_tests,
        preexisting_failures=tuple(test for test, expected in outcome.contract.expected.items() if expected.may_fail),
        notes=(*result.notes, *outcome.history.best.verdict.behavior_changes, *outcome.notes),
    )


def _report_only_result(result: Result, patch: str | None) -> Result:
    """Return the result of a run that wrote nothing. With a patch still to apply, the folder has not passed."""
    if patch and result.passed:
        message = f"Nothing was changed (--autonomy report). With the patch: {result.message}"
        result = replace(result, status="failed", message=message)
    return replace(result, patch=patch)


def _save_patch(tree: Tree, start: Tree, recorder: RunRecorder) -> str | None:
    """Save the change from `start` to `tree`. Return the patch's path, or None if there is no change."""
    diff = tree.diff_from(start)
    if not diff:
        return None
    recorder.save_tree(tree, "What was saved as a patch")  # `apply` needs the tree as well as the text
    return str(recorder.save_patch(diff))


def _has_code(tree: Tree) -> bool:
    return any(conventions_for(path) or is_code_file(path) for path in tree)


def _with_drafted_files(original: Tree, best: Tree, outcome: LoopOutcome) -> Tree:
    """Return `original` with the new files of `best`, unless they are only the model's tests."""
    new_files = {path: file for path, file in best.items() if path not in original}
    has_draft = any(path not in outcome.contract.base for path in new_files)
    return original.with_files(new_files) if has_draft else original


def _write_to_folder(tree: Tree, outcome: LoopOutcome, snapshot: ProjectSnapshot, recorder: RunRecorder) -> list[str]:
    """Record the write, make it, and return the changed paths."""
    if tree.digest == snapshot.tree.digest and not snapshot.own_writes:
        return []
    contract, verdict = outcome.contract, outcome.history.best.verdict
    fail_to_pass = {test: contract.expected[test].origin for test in contract.fail_to_pass}
    if verdict.passed:
        fail_to_pass |= {case.id: case.origin for case in verdict.cases if case.origin == "ran-only"}
    is_unverified = outcome.status == "unverified" or any(finding.is_unfinished_work for finding in verdict.findings)
    check_unedited(snapshot, tree)  # first, so that a refused write is not recorded
    recorder.record_write(
        tree,
        WriteFootprint.measure(snapshot, tree),
        _model_written_tests(tree, outcome, snapshot),
        # The checks of an unverified run must not make the same request pass at once the next time.
        {} if is_unverified else fail_to_pass,
    )
    return write_changes(snapshot, tree)


def _commit_to_branch(
    result: Result,
    tree: Tree,
    outcome: LoopOutcome,
    snapshot: ProjectSnapshot,
    recorder: RunRecorder,
    *,
    branch: str,
    message: str | None,
) -> Result:
    """Commit `tree` to `branch`, and return `result` with the branch, the changed files and notes on them."""
    changed = tree.changes_from(snapshot.tree)
    if not changed:
        if message:
            return result
        return replace(result, notes=(*result.notes, f"There was nothing to commit to {branch}."))
    repository = UserRepository(snapshot.root)
    old_tip = repository.check_branch_available(branch, recorder.branch_tips)
    commits = commit_result(tree, outcome, snapshot, recorder, message)
    recorder.record_branch(tree, changed, _model_written_tests(tree, outcome, snapshot), branch, commits.tip)
    repository.update_branch(branch, old_tip, commits.tip)
    notes = (*result.notes, f"The work is on the branch {branch}, not in the working tree.", *commits.notes)
    return replace(result, changed=tuple(changed), branch=branch, notes=notes)


def _model_written_tests(tree: Tree, outcome: LoopOutcome, snapshot: ProjectSnapshot) -> list[str]:
    """Return the files whose tests a model wrote, so that later runs do not count them as the user's."""
    test_files = [path for path, is_revisable in outcome.contract.policy.model_tests.items() if is_revisable]
    with_new_doctests = [
        path
        for path in tree.changes_from(snapshot.tree)
        if ">>>" in tree.text(path) and ">>>" not in snapshot.tree.text(path)
    ]
    return [*test_files, *with_new_doctests]
