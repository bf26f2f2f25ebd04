"""What a finished loop leaves in the user's folder, and how that is told."""

from collections.abc import Collection
from dataclasses import replace

from selfcorrect.branching import check_branch, commit_result
from selfcorrect.core.result import Result
from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.loop import Outcome
from selfcorrect.project.branches import BranchRefused, Repository
from selfcorrect.project.footprint import Footprint
from selfcorrect.project.reader import Snapshot
from selfcorrect.project.writer import EditedMeanwhile, check_unedited, write_changes
from selfcorrect.store.run import Run
from selfcorrect.validator.dependencies import added_packages
from selfcorrect.validator.languages import language_of
from selfcorrect.validator.parsers.request import is_code_file


def check_delivery(snapshot: Snapshot, settings: Settings, own_tips: Collection[str] = ()) -> None:
    """Refuse now what could not be delivered later."""
    if settings.branch is not None:
        check_branch(snapshot, settings.branch, own_tips)


def deliver(
    outcome: Outcome,
    snapshot: Snapshot,
    run: Run,
    *,
    keeps_new_files: bool,
    message: str | None = None,
    edited: Collection[str] = (),
) -> Result:
    """Write the result if it passed, and otherwise save it as a patch.

    Args:
        outcome: How the loop ended.
        snapshot: The project that it worked on.
        run: Records what is written.
        keeps_new_files: Write a failed attempt's new files if the folder had no code.
        message: Make a single commit with this message, on the branch in the settings.
        edited: Files that the user changed before the run was resumed. Its earlier replies never saw those changes.
    """
    result, settings = _summary(outcome), outcome.contract.policy.settings
    tree = offer = _on_offer(outcome, snapshot.tree)
    result = replace(result, new_packages=added_packages(snapshot.tree, offer))
    if settings.autonomy == "report" or result.status == "interrupted":
        return _suggestion(result, _save_patch(offer, snapshot.tree, run))
    if outcome.status == "conflict":
        return replace(result, patch=_save_patch(offer, snapshot.tree, run))
    if not result.passed and not settings.keep_best:
        new = {path: file for path, file in offer.items() if path not in snapshot.tree}
        has_draft = any(path not in outcome.contract.base for path in new)
        is_harmless = keeps_new_files and result.status != "unverified" and not _has_code(snapshot.tree)
        tree = snapshot.tree.with_files(new if has_draft and is_harmless else {})
    try:
        if overwritten := [path for path in tree.changes_from(snapshot.tree) if path in edited]:
            raise EditedMeanwhile(overwritten)
        if settings.branch is None:
            result = replace(result, changed=tuple(_write(tree, outcome, snapshot, run)))
        else:
            result = _on_branch(result, settings.branch, tree, outcome, snapshot, run, message)
    except EditedMeanwhile as paths:
        reason = f"{paths} changed on disk during the run, so nothing was written. Run again, or apply the patch."
        return replace(result, status="conflict", message=reason, patch=_save_patch(offer, snapshot.tree, run))
    except BranchRefused as refused:
        reason = f"{refused} Nothing was committed; the patch has the result."
        return replace(result, status="conflict", message=reason, patch=_save_patch(offer, snapshot.tree, run))
    return replace(result, patch=_save_patch(offer, tree, run))


def _has_code(tree: Tree) -> bool:
    return any(language_of(path) or is_code_file(path) for path in tree)


def _save_patch(offer: Tree, start: Tree, run: Run) -> str | None:
    """Return the path of the patch, or None if there is no change to save. `apply` needs the tree as well."""
    if not (diff := offer.diff_from(start)):
        return None
    run.commit(offer, "What was saved as a patch")
    return str(run.save_patch(diff))


def _suggestion(result: Result, patch: str | None) -> Result:
    """The folder stays as it was, so it has not passed, however good the patch is."""
    if patch and result.passed:
        message = f"Nothing was changed (--autonomy report). With the patch: {result.message}"
        result = replace(result, status="failed", message=message)
    return replace(result, patch=patch)


def _summary(outcome: Outcome) -> Result:
    history = outcome.history
    result = Result.of_history(history)
    diagnoses = [attempt.proposal.diagnosis for attempt in history.attempts]
    refused = (violation for attempt in history.attempts for violation in attempt.verdict.violations)
    refusal = history.attempts[-1].proposal.refusal if history.attempts and not result.passed else None
    return replace(
        result,
        status=outcome.status,
        message=" ".join(filter(None, (outcome.reason, result.message, refusal and refusal.partition("\n")[0]))),
        violations=() if result.passed else tuple(dict.fromkeys((*result.violations, *refused))),
        diagnosis=next((each.cause for each in reversed(diagnoses) if each), None),
        dropped_tests=outcome.dropped_tests,
        rewritten_tests=outcome.rewritten_tests,
    )


def _on_offer(outcome: Outcome, found: Tree) -> Tree:
    """The best attempt, if it is any better than what the user has."""
    best, contract = outcome.history.best, outcome.contract
    adds_files = any(path not in contract.base for path in best.tree)
    is_better = best.verdict.merit > contract.baseline.merit or best.verdict.failure == "no-tests"
    has_work = best.tree.digest != contract.base.digest
    return best.tree if best.verdict.passed or (has_work and (adds_files or is_better)) else found


def _write(tree: Tree, outcome: Outcome, snapshot: Snapshot, run: Run) -> list[str]:
    if tree.digest == snapshot.tree.digest and not snapshot.written:
        return []
    contract, verdict = outcome.contract, outcome.history.best.verdict
    witnesses = {test: contract.expected[test].origin for test in contract.witnesses}
    if verdict.passed:
        witnesses |= {case.id: case.origin for case in verdict.cases if case.origin == "ran-only"}
    check_unedited(snapshot, tree)  # what is refused must not go on record as written
    # The checks of an unverified run must not make the same request pass at once the next time.
    proof = None if outcome.status == "unverified" else witnesses
    run.will_write(tree, Footprint.of(snapshot, tree), _model_tests(tree, outcome, snapshot), proof)
    return write_changes(snapshot, tree)


def _on_branch(
    result: Result, name: str, tree: Tree, outcome: Outcome, snapshot: Snapshot, run: Run, message: str | None
) -> Result:
    if not (changed := tree.changes_from(snapshot.tree)):
        return result if message else replace(result, notes=(*result.notes, f"There was nothing to commit to {name}."))
    repository = Repository(snapshot.root)
    earlier = repository.claim(name, run.tips)
    committed = commit_result(tree, outcome, snapshot, run, message)
    run.will_branch(tree, changed, _model_tests(tree, outcome, snapshot), name, committed.tip)
    repository.move(name, earlier, committed.tip)
    notes = (*result.notes, f"The work is on the branch {name}, not in the working tree.", *committed.notes)
    return replace(result, changed=tuple(changed), branch=name, notes=notes)


def _model_tests(tree: Tree, outcome: Outcome, snapshot: Snapshot) -> list[str]:
    untouched = [path for path, is_revisable in outcome.contract.policy.model_tests.items() if is_revisable]
    # Examples that a model put in its docstrings must not come back as the user's doctests.
    illustrated = [
        path
        for path in tree.changes_from(snapshot.tree)
        if ">>>" in tree.text(path) and ">>>" not in snapshot.tree.text(path)
    ]
    return [*untouched, *illustrated]
