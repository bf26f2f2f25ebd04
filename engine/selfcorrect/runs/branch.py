"""Turning a run's result into commits for a new branch, without touching the user's working tree or index."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import make_printable
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import format_paths
from selfcorrect.project.git.commits import CommitBuilder
from selfcorrect.project.git.repository import UserRepository, list_git_files
from selfcorrect.project.reader import ProjectSnapshot
from selfcorrect.runs.loop import LoopOutcome
from selfcorrect.store.recorder import RunRecorder


@dataclass(frozen=True)
class NewCommits:
    """Commits that no branch points to yet, with notes on them for the user."""

    tip: str
    notes: tuple[str, ...]


def check_branch(snapshot: ProjectSnapshot, name: str, own_tips: Collection[str], needed_by: str = "--branch") -> None:
    """Raise an error if a result could not be committed to the branch `name`.

    Args:
        snapshot: The project.
        name: The branch.
        own_tips: The commits that this run put on the branch before it was resumed.
        needed_by: The option or command to name in the error.
    """
    root, repository = snapshot.root, UserRepository(snapshot.root)
    if not repository.exists:
        raise UsageError(f"{needed_by} needs a git repository, and {root} is in none. Run `git init` and commit first.")
    if not root.is_dir():
        raise UsageError(f"{needed_by} needs the folder {root} to exist. Create it first.")
    repository.git("rev-parse", "--git-dir")  # raises with git's own reason if it cannot open the repository
    if repository.resolve_commit("HEAD") is None:
        raise UsageError(f"{needed_by} needs a commit to start from, and {root} has none. Commit first.")
    if snapshot.tree and list_git_files(root) is None:
        raise UsageError(f"Git ignores the files in {root}, so they cannot be committed, as {needed_by} would.")
    repository.check_branch_available(name, own_tips)


def commit_result(
    tree: Tree, outcome: LoopOutcome, snapshot: ProjectSnapshot, recorder: RunRecorder, message: str | None = None
) -> NewCommits:
    """Commit the result `tree` on top of the commit that the run started from.

    With a `message` this makes one commit, and otherwise one for each attempt that led to the result. The user's
    uncommitted changes are included only for files that the result changes, in a first commit of their own.
    """
    changed = tree.changes_from(snapshot.tree)
    notes = []
    with _open_commit_builder(snapshot, recorder) as builder:
        builder.check_committable(changed)
        uncommitted = builder.uncommitted_paths()
        included = [path for path in uncommitted if path in changed]
        left_out = [path for path in uncommitted if path not in changed]
        if included:
            names = _paths_on_one_line(included)
            first_message = f"Keep uncommitted changes to {names}\n\nAs selfcorrect run {recorder.id} found them.\n"
            if builder.commit(snapshot.tree, included, first_message):
                notes.append(f"The branch's first commit holds your uncommitted changes to {names}.")
        if left_out:
            names = _paths_on_one_line(left_out)
            notes.append(f"The checks also saw uncommitted changes that are not on the branch: {names}.")

        if message:
            builder.commit(tree, changed, message)
        else:
            before = snapshot.tree
            for after, verb, body in _commit_steps(outcome, snapshot.tree, recorder):
                if paths := [path for path in after.changes_from(before) if path in changed]:
                    builder.commit(after, paths, f"{verb} {_paths_on_one_line(paths)}\n\n{body}\n")
                before = after
        return NewCommits(builder.tip, tuple(notes))


def tree_on_branch(tree: Tree, snapshot: ProjectSnapshot, recorder: RunRecorder) -> Tree:
    """Return what a branch with the result `tree` would hold, which lacks the user's other uncommitted changes."""
    changed = tree.changes_from(snapshot.tree)
    with _open_commit_builder(snapshot, recorder) as builder:
        left_out = [path for path in builder.uncommitted_paths() if path not in changed]
        return tree.with_paths_from(builder.committed_files(left_out), left_out)


@contextmanager
def _open_commit_builder(snapshot: ProjectSnapshot, recorder: RunRecorder) -> Iterator[CommitBuilder]:
    repository = UserRepository(snapshot.root)
    parent = repository.resolve_commit(recorder.head or "HEAD") or repository.resolve_commit("HEAD") or "HEAD"
    with TemporaryDirectory(prefix="selfcorrect-branch-") as folder:
        yield CommitBuilder(repository, parent, snapshot.tree, Path(folder, "index"))


def _commit_steps(outcome: LoopOutcome, original: Tree, recorder: RunRecorder) -> Iterator[tuple[Tree, str, str]]:
    """Yield each commit's tree, the start of its subject, and its body. No message holds text from a model."""
    history, base = outcome.history, outcome.contract.base
    if outcome.contract.policy.model_tests:
        yield base, "Add tests in", f"A model wrote them in selfcorrect run {recorder.id}. They may be wrong."
    else:
        yield base, "Add a test in", f"It holds an answer that was given in selfcorrect run {recorder.id}."
    tests = {path: base[path] for path in base.changes_from(original)}  # in their last form, if they were revised
    for proposed in recorder.read_lineage(history.best.attempt):
        attempt = history.attempts[proposed.attempt - 1]
        verdict = history.best.verdict if proposed.attempt == history.best.attempt else attempt.verdict
        passes = "passes" if verdict.passed else "does not pass"
        body = f"Attempt {proposed.attempt} of selfcorrect run {recorder.id}. It {passes}: {verdict.counts}."
        verb = "Change" if proposed.move in ("search", "agent", "lint") else proposed.move.capitalize()
        yield attempt.proposal.tree.with_files(tests), verb, body


def _paths_on_one_line(paths: Sequence[str]) -> str:
    return " ".join(make_printable(format_paths(paths, 3)).split())
