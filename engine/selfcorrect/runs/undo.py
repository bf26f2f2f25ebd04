"""The `undo` command: take back what a run wrote or committed, and nothing else."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.project.git.repository import UserRepository
from selfcorrect.project.reader import ProjectSnapshot, resolve_project_root
from selfcorrect.project.writer import ConcurrentEditError, find_edited_paths, write_changes
from selfcorrect.store.records import Delivery, read_deliveries
from selfcorrect.store.runs import RunStore, StoredRun, open_store


@dataclass(frozen=True)
class UndoResult:
    """What `undo` restored and removed, or what kept it from doing so."""

    status: Literal["done", "conflict"]
    message: str
    run: str
    restored: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()
    """The branches that were deleted."""
    conflicts: tuple[str, ...] = ()


def undo_run(name: str | None, folder: Path) -> UndoResult:
    """Undo the run `name`, by default the latest. For a goal of `operate`, undo all the goals of that command.

    If the user has changed one of the files or branches since, nothing is undone.
    """
    root = resolve_project_root(folder)
    with open_store(root, create=False) as store:
        run = store.find(name)
        if run.undone:
            return UndoResult("done", f"Run {run.id} is undone already. To undo an earlier run, name it.", run.id)
        series = store.list_series(run)
        deliveries = [delivery for member in series for delivery in read_deliveries(store.database, member.id)]
        if not deliveries:
            return UndoResult("done", f"Run {run.id} wrote nothing, so there is nothing to undo.", run.id)
        repository = UserRepository(root)
        branches: dict[str, str] = {}
        for delivery in deliveries:
            if delivery.branch and (tip := repository.branch_tip(delivery.branch)):
                branches[delivery.branch] = tip
        for branch, tip in branches.items():
            if obstacle := _why_branch_cannot_be_deleted(repository, branch, tip, deliveries):
                return UndoResult("conflict", f"Nothing was undone: {obstacle}", run.id, conflicts=(branch,))
        written = [delivery for delivery in deliveries if not delivery.branch]
        snapshot = _snapshot_before_run(root, store, run, written)
        try:
            changed = _restore(snapshot, written)
        except ConcurrentEditError as edited:
            message = (
                f"Nothing was undone: {edited} changed after run {run.id}. "
                "Undo later runs first, or set your edits aside."
            )
            return UndoResult("conflict", message, run.id, conflicts=tuple(edited.paths))
        for branch, tip in branches.items():
            repository.update_branch(branch, tip, None)
        created = {path for tree in snapshot.own_writes for path in tree if path not in snapshot.tree}
        for member in series:
            store.mark_undone(member.id, created)
    restored = tuple(path for path in changed if path in snapshot.tree)
    removed = tuple(path for path in changed if path not in snapshot.tree)
    actions = []
    if restored:
        actions.append(f"{plural(len(restored), 'file')} restored")
    if removed:
        actions.append(f"{plural(len(removed), 'file')} removed")
    actions += [f"the branch {branch} deleted (it was at {tip[:12]})" for branch, tip in branches.items()]
    others = f", with the {plural(len(series) - 1, 'other goal')} of its `operate`" if len(series) > 1 else ""
    message = f"Run {run.id} is undone{others}: {', '.join(actions) or 'nothing of it was left'}."
    return UndoResult("done", message, run.id, restored=restored, removed=removed, branches=tuple(branches))


def _why_branch_cannot_be_deleted(
    repository: UserRepository, branch: str, tip: str, deliveries: Sequence[Delivery]
) -> str | None:
    if not any((delivery.branch, delivery.tip) == (branch, tip) for delivery in deliveries):
        return f"the branch {branch} has moved since the run. Delete it with git if you mean to."
    if repository.is_checked_out(branch):
        return f"the branch {branch} is checked out. Switch to another first."
    run_branches = {delivery.branch for delivery in deliveries}
    if others := [other for other in repository.list_branches(f"--contains={tip}") if other not in run_branches]:
        return f"the commits of {branch} are on {others[0]} too. Take them back with `git revert`."
    return None


def _snapshot_before_run(
    root: Path, store: RunStore, run: StoredRun, deliveries: Sequence[Delivery]
) -> ProjectSnapshot:
    base = store.snapshots.read(run.base)
    own_writes = tuple(delivery.apply_to(base, store.snapshots.read(delivery.tree)) for delivery in deliveries)
    return ProjectSnapshot(root, base, own_writes=own_writes)


def _restore(snapshot: ProjectSnapshot, deliveries: Sequence[Delivery]) -> list[str]:
    """Put back the files as they were before the run, and return the paths that this changes.

    A file may be in its original state or in that of any delivery, since the run may have been killed at any point.
    """
    touched = sorted({path for tree in snapshot.own_writes for path in tree.changes_from(snapshot.tree)})
    changed = find_edited_paths(ProjectSnapshot(snapshot.root, snapshot.tree), touched)
    modes = {path: mode for delivery in reversed(deliveries) for path, mode in delivery.footprint.modes.items()}
    write_changes(snapshot, snapshot.tree, {path: modes[path] for path in modes if _lost_mode(path, snapshot)})
    created = {folder for delivery in deliveries for folder in delivery.footprint.folders}
    for folder in sorted(created & Tree.from_paths(touched).folders, reverse=True):
        with suppress(OSError):  # it is not empty
            (snapshot.root / folder).rmdir()
    return changed


def _lost_mode(path: str, snapshot: ProjectSnapshot) -> bool:
    """Return whether the run changed the file's mode. If it did not, the current mode is the user's choice."""
    versions = [tree.get(path) for tree in (snapshot.tree, *snapshot.own_writes)]
    return len({file and (file.link, file.executable) for file in versions}) > 1
