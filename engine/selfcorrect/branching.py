"""A result as commits on a new branch."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import visible
from selfcorrect.core.tree import Tree
from selfcorrect.loop import Outcome
from selfcorrect.project.branches import Repository
from selfcorrect.project.commits import Commits
from selfcorrect.project.reader import Snapshot
from selfcorrect.project.repository import listed_files
from selfcorrect.store.run import Run


@dataclass(frozen=True)
class NewCommits:
    """Commits that no branch names yet."""

    tip: str
    notes: tuple[str, ...]


def check_branch(snapshot: Snapshot, name: str, own_tips: Collection[str], asker: str = "--branch") -> None:
    root, repository = snapshot.root, Repository(snapshot.root)
    if not repository.exists:
        raise UsageError(f"{asker} needs a git repository, and {root} is in none. Run `git init` and commit first.")
    if not root.is_dir():
        raise UsageError(f"{asker} needs the folder {root} to exist. Create it first.")
    repository.git("rev-parse", "--git-dir")  # says why, if git cannot open it
    if repository.commit_of("HEAD") is None:
        raise UsageError(f"{asker} needs a commit to start from, and {root} has none. Commit first.")
    if snapshot.tree and listed_files(root) is None:
        raise UsageError(f"Git ignores the files in {root}, so they cannot be committed, as {asker} would.")
    repository.claim(name, own_tips)


def commit_result(tree: Tree, outcome: Outcome, snapshot: Snapshot, run: Run, message: str | None = None) -> NewCommits:
    """On the commit that the run started from. Of the user's own changes, only those that the result holds go in.

    With a `message` it is one commit, and else one for each attempt.
    """
    repository, changed = Repository(snapshot.root), tree.changes_from(snapshot.tree)
    parent = repository.commit_of(run.head or "HEAD") or repository.commit_of("HEAD") or "HEAD"
    notes = []
    with TemporaryDirectory(prefix="selfcorrect-branch-") as folder:
        commits = Commits(repository, parent, snapshot.tree, Path(folder, "index"))
        commits.check(changed)
        uncommitted = commits.uncommitted()
        own = [path for path in uncommitted if path in changed]
        keep = f"Keep uncommitted changes to {_some(own)}\n\nAs selfcorrect run {run.id} found them.\n"
        if own and commits.add(snapshot.tree, own, keep):
            notes.append(f"The branch's first commit holds your uncommitted changes to {_some(own)}.")
        if others := [path for path in uncommitted if path not in changed]:
            notes.append(f"The checks also saw uncommitted changes that are not on the branch: {_some(others)}.")
        if message:
            commits.add(tree, changed, message)
            return NewCommits(commits.tip, tuple(notes))
        before = snapshot.tree
        for after, verb, body in _stages(outcome, snapshot.tree, run):
            if paths := [path for path in after.changes_from(before) if path in changed]:
                commits.add(after, paths, f"{verb} {_some(paths)}\n\n{body}\n")
            before = after
    return NewCommits(commits.tip, tuple(notes))


def _stages(outcome: Outcome, found: Tree, run: Run) -> Iterator[tuple[Tree, str, str]]:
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


def _some(paths: Sequence[str], most: int = 3) -> str:
    more = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return " ".join(visible(", ".join(paths[:most])).split()) + more
