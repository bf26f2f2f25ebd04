"""What a finished loop leaves in the user's folder, and how that is told.

A result as commits on a new branch, and whether it still passes there.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from selfcorrect.config.schema import Settings
from selfcorrect.core.budget import RunHalted
from selfcorrect.core.errors import UsageError
from selfcorrect.core.result import Result
from selfcorrect.core.text import make_printable
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import Finding, Verdict, format_paths
from selfcorrect.languages.conventions import conventions_for
from selfcorrect.parsers.request import is_code_file
from selfcorrect.project.git.commits import CommitBuilder
from selfcorrect.project.git.repository import BranchRefused, UserRepository, list_git_files
from selfcorrect.project.reader import ProjectSnapshot
from selfcorrect.project.writer import ConcurrentEditError, WriteFootprint, check_unedited, write_changes
from selfcorrect.runs.loop import LoopOutcome
from selfcorrect.store.recorder import RunRecorder
from selfcorrect.validator.checks.commands import is_acceptance_test
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.new_packages.policy import find_added_packages

RunChecks = Callable[[Tree], Verdict]


@dataclass(frozen=True)
class NewCommits:
    """Commits that no branch names yet."""

    tip: str
    notes: tuple[str, ...]


def check_branch(snapshot: ProjectSnapshot, name: str, own_tips: Collection[str], asker: str = "--branch") -> None:
    root, repository = snapshot.root, UserRepository(snapshot.root)
    if not repository.exists:
        raise UsageError(f"{asker} needs a git repository, and {root} is in none. Run `git init` and commit first.")
    if not root.is_dir():
        raise UsageError(f"{asker} needs the folder {root} to exist. Create it first.")
    repository.git("rev-parse", "--git-dir")  # says why, if git cannot open it
    if repository.resolve_commit("HEAD") is None:
        raise UsageError(f"{asker} needs a commit to start from, and {root} has none. Commit first.")
    if snapshot.tree and list_git_files(root) is None:
        raise UsageError(f"Git ignores the files in {root}, so they cannot be committed, as {asker} would.")
    repository.check_branch_available(name, own_tips)


def commit_result(
    tree: Tree, outcome: LoopOutcome, snapshot: ProjectSnapshot, run: RunRecorder, message: str | None = None
) -> NewCommits:
    """On the commit that the run started from. Of the user's own changes, only those that the result holds go in.

    With a `message` it is one commit, and else one for each attempt.
    """
    changed, notes = tree.changes_from(snapshot.tree), []
    with _commits(snapshot, run) as commits:
        commits.check_committable(changed)
        uncommitted = commits.uncommitted_paths()
        own = [path for path in uncommitted if path in changed]
        keep = f"Keep uncommitted changes to {_format_paths(own)}\n\nAs selfcorrect run {run.id} found them.\n"
        if own and commits.commit(snapshot.tree, own, keep):
            notes.append(f"The branch's first commit holds your uncommitted changes to {_format_paths(own)}.")
        if others := [path for path in uncommitted if path not in changed]:
            notes.append(
                f"The checks also saw uncommitted changes that are not on the branch: {_format_paths(others)}."
            )
        if message:
            commits.commit(tree, changed, message)
            return NewCommits(commits.tip, tuple(notes))
        before = snapshot.tree
        for after, verb, body in _commit_steps(outcome, snapshot.tree, run):
            if paths := [path for path in after.changes_from(before) if path in changed]:
                commits.commit(after, paths, f"{verb} {_format_paths(paths)}\n\n{body}\n")
            before = after
    return NewCommits(commits.tip, tuple(notes))


def checked_on_branch(
    outcome: LoopOutcome, tree: Tree, snapshot: ProjectSnapshot, run: RunRecorder, run_checks: RunChecks
) -> LoopOutcome:
    """Return `outcome`, as `unverified` if a check that passed on the result `tree` fails on the branch."""
    policy, settings = outcome.contract.policy, outcome.contract.policy.settings
    if outcome.status != "passed" or not settings.branch or settings.autonomy == "report" or tree == snapshot.tree:
        return outcome
    branch = _tree_on_branch(tree, snapshot, run)
    if not (uncommitted := [path for path in tree.changes_from(branch) if path != policy.prompt_file]):
        return outcome
    try:
        found = next(_failures(outcome, tree, branch, uncommitted, run_checks), None)
    except RunHalted as halt:
        return replace(outcome, status=halt.status, reason=str(halt))
    if not found:
        return outcome
    told = f"{found.message} {found.file} {found.detail}"
    likeliest_first = sorted(uncommitted, key=lambda path: PurePosixPath(path).stem not in told)
    reason = (
        f"{found.test or 'A check'} would not pass on the branch, which lacks your uncommitted changes to "
        f"{format_paths(likeliest_first)}. Commit them and run again. With them:"
    )
    return replace(outcome, status="unverified", reason=" ".join(make_printable(reason).split()))


def _failures(
    outcome: LoopOutcome, tree: Tree, branch: Tree, uncommitted: Sequence[str], run_checks: RunChecks
) -> Iterator[Finding]:
    contract, green = outcome.contract, outcome.history.best.verdict.passing_ids
    policy, frozen = contract.policy, contract.policy.frozen_files(tree)
    checks = [path for path in uncommitted if path in frozen and path in tree]
    # A command that runs an uncommitted test cannot pass on the branch, and that is no fault of the result.
    commands = {test for test in green if is_acceptance_test(test) or test.startswith("checks::")}
    excused = commands & contract.fail_to_pass if _has_test(checks, tree, policy, commands) else set()
    verdict = run_checks(branch)
    yield from _regressions(verdict, green - excused)
    # The uncommitted tests that show the work done must also pass with the branch's code.
    if checks and checks != uncommitted and (unseen := (contract.fail_to_pass & green) - verdict.passing_ids):
        with_checks = branch.with_files({path: tree[path] for path in checks})
        yield from _regressions(run_checks(with_checks), unseen)


def _has_test(paths: Sequence[str], tree: Tree, policy: ValidationPolicy, commands: Collection[str]) -> bool:
    """Whether one of `paths` is a test file, or a script that a command names."""
    settings, tests = policy.settings, policy.language.find_test_files(tree)
    text = " ".join((*commands, settings.test_command or "", *(str(check.command) for check in settings.checks)))
    return any(path in tests or path in text for path in paths)


def _regressions(verdict: Verdict, passed: Collection[str]) -> Iterator[Finding]:
    """Yield what keeps one of the tests in `passed` from passing. A test that is merely absent does not count."""
    files = {test.partition("::")[0] for test in passed}
    places = {None, *passed, *files, *(folder for path in files for folder in parent_folders(path))}
    yield from (found for found in verdict.findings if found.kind != "no-tests" and found.test in places)
    for case in verdict.cases:
        if case.outcome == "skipped" and case.id in places:
            yield Finding("import", "it is skipped", case.id)


def _tree_on_branch(tree: Tree, snapshot: ProjectSnapshot, run: RunRecorder) -> Tree:
    """Return what a branch with the result `tree` would hold: the user's uncommitted changes stay out."""
    changed = tree.changes_from(snapshot.tree)
    with _commits(snapshot, run) as commits:
        others = [path for path in commits.uncommitted_paths() if path not in changed]
        return tree.without(others).with_files(commits.committed_files(others))


@contextmanager
def _commits(snapshot: ProjectSnapshot, run: RunRecorder) -> Iterator[CommitBuilder]:
    repository = UserRepository(snapshot.root)
    parent = repository.resolve_commit(run.head or "HEAD") or repository.resolve_commit("HEAD") or "HEAD"
    with TemporaryDirectory(prefix="selfcorrect-branch-") as folder:
        yield CommitBuilder(repository, parent, snapshot.tree, Path(folder, "index"))


def _commit_steps(outcome: LoopOutcome, found: Tree, run: RunRecorder) -> Iterator[tuple[Tree, str, str]]:
    """No word of a model's goes into a message."""
    history, base = outcome.history, outcome.contract.base
    yield base, "Add tests in", f"A model wrote them in selfcorrect run {run.id}. They may be wrong."
    tests = {path: base[path] for path in base.changes_from(found)}  # in their last form, if they were revised
    for proposed in run.lineage(history.best.attempt):
        attempt = history.attempts[proposed.attempt - 1]
        verdict = history.best.verdict if proposed.attempt == history.best.attempt else attempt.verdict
        standing = "passes" if verdict.passed else "does not pass"
        body = f"Attempt {proposed.attempt} of selfcorrect run {run.id}. It {standing}: {verdict.counts}."
        verb = "Change" if proposed.move in ("search", "agent") else proposed.move.capitalize()
        yield attempt.proposal.tree.with_files(tests), verb, body


def _format_paths(paths: Sequence[str], most: int = 3) -> str:
    more = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return " ".join(make_printable(", ".join(paths[:most])).split()) + more


def check_delivery(snapshot: ProjectSnapshot, settings: Settings, own_tips: Collection[str] = ()) -> None:
    """Refuse now what could not be delivered later."""
    if settings.branch is not None:
        check_branch(snapshot, settings.branch, own_tips)


def deliver(
    outcome: LoopOutcome,
    snapshot: ProjectSnapshot,
    run: RunRecorder,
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
    result, settings = _build_result(outcome), outcome.contract.policy.settings
    tree = offer = _tree_to_deliver(outcome, snapshot.tree)
    result = replace(result, new_packages=find_added_packages(snapshot.tree, offer))
    if settings.autonomy == "report" or result.status == "interrupted":
        return _report_only_result(result, _save_patch(offer, snapshot.tree, run))
    if outcome.status == "conflict":
        return replace(result, patch=_save_patch(offer, snapshot.tree, run))
    if not result.passed and not settings.keep_best:
        new = {path: file for path, file in offer.items() if path not in snapshot.tree}
        has_draft = any(path not in outcome.contract.base for path in new)
        is_harmless = keeps_new_files and result.status != "unverified" and not _has_code(snapshot.tree)
        tree = snapshot.tree.with_files(new if has_draft and is_harmless else {})
    try:
        if overwritten := [path for path in tree.changes_from(snapshot.tree) if path in edited]:
            raise ConcurrentEditError(overwritten)
        if settings.branch is None:
            result = replace(result, changed=tuple(_write_to_folder(tree, outcome, snapshot, run)))
        else:
            result = _commit_to_branch(result, settings.branch, tree, outcome, snapshot, run, message)
    except ConcurrentEditError as paths:
        reason = f"{paths} changed on disk during the run, so nothing was written. Run again, or apply the patch."
        return replace(result, status="conflict", message=reason, patch=_save_patch(offer, snapshot.tree, run))
    except BranchRefused as refused:
        reason = f"{refused} Nothing was committed; the patch has the result."
        return replace(result, status="conflict", message=reason, patch=_save_patch(offer, snapshot.tree, run))
    return replace(result, patch=_save_patch(offer, tree, run))


def _has_code(tree: Tree) -> bool:
    return any(conventions_for(path) or is_code_file(path) for path in tree)


def _save_patch(offer: Tree, start: Tree, run: RunRecorder) -> str | None:
    """Return the path of the patch, or None if there is no change to save. `apply` needs the tree as well."""
    if not (diff := offer.diff_from(start)):
        return None
    run.save_tree(offer, "What was saved as a patch")
    return str(run.save_patch(diff))


def _report_only_result(result: Result, patch: str | None) -> Result:
    """The folder stays as it was, so it has not passed, however good the patch is."""
    if patch and result.passed:
        message = f"Nothing was changed (--autonomy report). With the patch: {result.message}"
        result = replace(result, status="failed", message=message)
    return replace(result, patch=patch)


def _build_result(outcome: LoopOutcome) -> Result:
    history = outcome.history
    result = Result.from_history(history)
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


def _tree_to_deliver(outcome: LoopOutcome, found: Tree) -> Tree:
    """The best attempt, if it is any better than what the user has."""
    best, contract = outcome.history.best, outcome.contract
    adds_files = any(path not in contract.base for path in best.tree)
    is_better = best.verdict.score > contract.baseline.score or best.verdict.failure == "no-tests"
    has_work = best.tree.digest != contract.base.digest
    return best.tree if best.verdict.passed or (has_work and (adds_files or is_better)) else found


def _write_to_folder(tree: Tree, outcome: LoopOutcome, snapshot: ProjectSnapshot, run: RunRecorder) -> list[str]:
    if tree.digest == snapshot.tree.digest and not snapshot.own_writes:
        return []
    contract, verdict = outcome.contract, outcome.history.best.verdict
    witnesses = {test: contract.expected[test].origin for test in contract.fail_to_pass}
    if verdict.passed:
        witnesses |= {case.id: case.origin for case in verdict.cases if case.origin == "ran-only"}
    check_unedited(snapshot, tree)  # what is refused must not go on record as written
    # The checks of an unverified run must not make the same request pass at once the next time.
    proof = None if outcome.status == "unverified" else witnesses
    run.record_write(tree, WriteFootprint.measure(snapshot, tree), _model_written_tests(tree, outcome, snapshot), proof)
    return write_changes(snapshot, tree)


def _commit_to_branch(
    result: Result,
    name: str,
    tree: Tree,
    outcome: LoopOutcome,
    snapshot: ProjectSnapshot,
    run: RunRecorder,
    message: str | None,
) -> Result:
    if not (changed := tree.changes_from(snapshot.tree)):
        return result if message else replace(result, notes=(*result.notes, f"There was nothing to commit to {name}."))
    repository = UserRepository(snapshot.root)
    earlier = repository.check_branch_available(name, run.branch_tips)
    committed = commit_result(tree, outcome, snapshot, run, message)
    run.record_branch(tree, changed, _model_written_tests(tree, outcome, snapshot), name, committed.tip)
    repository.update_branch(name, earlier, committed.tip)
    notes = (*result.notes, f"The work is on the branch {name}, not in the working tree.", *committed.notes)
    return replace(result, changed=tuple(changed), branch=name, notes=notes)


def _model_written_tests(tree: Tree, outcome: LoopOutcome, snapshot: ProjectSnapshot) -> list[str]:
    untouched = [path for path, is_revisable in outcome.contract.policy.model_tests.items() if is_revisable]
    # Examples that a model put in its docstrings must not come back as the user's doctests.
    illustrated = [
        path
        for path in tree.changes_from(snapshot.tree)
        if ">>>" in tree.text(path) and ">>>" not in snapshot.tree.text(path)
    ]
    return [*untouched, *illustrated]
