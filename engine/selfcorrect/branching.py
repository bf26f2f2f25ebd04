"""A result as commits on a new branch, and whether it still passes there."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from selfcorrect.core.budget import Halt
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import visible
from selfcorrect.core.tree import Tree, parents
from selfcorrect.core.verdict import Finding, Verdict, listed
from selfcorrect.loop import Outcome
from selfcorrect.project.branches import Repository
from selfcorrect.project.commits import Commits
from selfcorrect.project.reader import Snapshot
from selfcorrect.project.repository import listed_files
from selfcorrect.store.run import Run
from selfcorrect.validator import Policy
from selfcorrect.validator.checks.acceptance import is_acceptance

RunChecks = Callable[[Tree], Verdict]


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
    changed, notes = tree.changes_from(snapshot.tree), []
    with _commits(snapshot, run) as commits:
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


def checked_on_branch(outcome: Outcome, tree: Tree, snapshot: Snapshot, run: Run, run_checks: RunChecks) -> Outcome:
    """Return `outcome`, as `unverified` if a check that passed on the result `tree` fails on the branch."""
    policy, settings = outcome.contract.policy, outcome.contract.policy.settings
    if outcome.status != "passed" or not settings.branch or settings.autonomy == "report" or tree == snapshot.tree:
        return outcome
    branch = _tree_on_branch(tree, snapshot, run)
    if not (uncommitted := [path for path in tree.changes_from(branch) if path != policy.prompt_file]):
        return outcome
    try:
        found = next(_failures(outcome, tree, branch, uncommitted, run_checks), None)
    except Halt as halt:
        return replace(outcome, status=halt.status, reason=str(halt))
    if not found:
        return outcome
    told = f"{found.message} {found.file} {found.detail}"
    likeliest_first = sorted(uncommitted, key=lambda path: PurePosixPath(path).stem not in told)
    reason = (
        f"{found.test or 'A check'} would not pass on the branch, which lacks your uncommitted changes to "
        f"{listed(likeliest_first)}. Commit them and run again. With them:"
    )
    return replace(outcome, status="unverified", reason=" ".join(visible(reason).split()))


def _failures(
    outcome: Outcome, tree: Tree, branch: Tree, uncommitted: Sequence[str], run_checks: RunChecks
) -> Iterator[Finding]:
    contract, green = outcome.contract, outcome.history.best.verdict.green
    policy, frozen = contract.policy, contract.policy.frozen(tree)
    checks = [path for path in uncommitted if path in frozen and path in tree]
    # A command that runs an uncommitted test cannot pass on the branch, and that is no fault of the result.
    commands = {test for test in green if is_acceptance(test) or test.startswith("checks::")}
    excused = commands & contract.witnesses if _has_test(checks, tree, policy, commands) else set()
    verdict = run_checks(branch)
    yield from _regressions(verdict, green - excused)
    # The uncommitted tests that show the work done must also pass with the branch's code.
    if checks and checks != uncommitted and (unseen := (contract.witnesses & green) - verdict.green):
        with_checks = branch.with_files({path: tree[path] for path in checks})
        yield from _regressions(run_checks(with_checks), unseen)


def _has_test(paths: Sequence[str], tree: Tree, policy: Policy, commands: Collection[str]) -> bool:
    """Whether one of `paths` is a test file, or a script that a command names."""
    settings, tests = policy.settings, policy.toolchain.test_files(tree)
    text = " ".join((*commands, settings.test_command or "", *(str(check.command) for check in settings.checks)))
    return any(path in tests or path in text for path in paths)


def _regressions(verdict: Verdict, passed: Collection[str]) -> Iterator[Finding]:
    """Yield what keeps one of the tests in `passed` from passing. A test that is merely absent does not count."""
    files = {test.partition("::")[0] for test in passed}
    places = {None, *passed, *files, *(folder for path in files for folder in parents(path))}
    yield from (found for found in verdict.findings if found.kind != "no-tests" and found.test in places)
    for case in verdict.cases:
        if case.outcome == "skipped" and case.id in places:
            yield Finding("import", "it is skipped", case.id)


def _tree_on_branch(tree: Tree, snapshot: Snapshot, run: Run) -> Tree:
    """Return what a branch with the result `tree` would hold: the user's uncommitted changes stay out."""
    changed = tree.changes_from(snapshot.tree)
    with _commits(snapshot, run) as commits:
        others = [path for path in commits.uncommitted() if path not in changed]
        return tree.without(others).with_files(commits.committed_files(others))


@contextmanager
def _commits(snapshot: Snapshot, run: Run) -> Iterator[Commits]:
    repository = Repository(snapshot.root)
    parent = repository.commit_of(run.head or "HEAD") or repository.commit_of("HEAD") or "HEAD"
    with TemporaryDirectory(prefix="selfcorrect-branch-") as folder:
        yield Commits(repository, parent, snapshot.tree, Path(folder, "index"))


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
