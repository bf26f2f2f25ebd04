"""Taking back what a run wrote, and nothing else."""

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
    status: Literal["done", "conflict"]
    message: str
    run: str
    restored: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()
    """Deleted."""
    conflicts: tuple[str, ...] = ()


def undo_run(name: str | None, folder: Path) -> UndoResult:
    root = resolve_project_root(folder)
    with open_store(root, create=False) as store:
        run = store.find(name)
        if run.undone:
            return UndoResult("done", f"Run {run.id} is undone already. To undo an earlier run, name it.", run.id)
        series = store.list_series(run)
        if not (deliveries := [each for part in series for each in read_deliveries(store.database, part.id)]):
            return UndoResult("done", f"Run {run.id} wrote nothing, so there is nothing to undo.", run.id)
        repository = UserRepository(root)
        branches = {
            each.branch: tip for each in deliveries if each.branch and (tip := repository.branch_tip(each.branch))
        }
        for branch, tip in branches.items():
            if obstacle := _why_branch_cannot_be_deleted(repository, branch, tip, deliveries):
                return UndoResult("conflict", f"Nothing was undone: {obstacle}", run.id, conflicts=(branch,))
        written = [each for each in deliveries if not each.branch]
        found = _snapshot_before_run(root, store, run, written)
        try:
            changed = _restore(found, written)
        except ConcurrentEditError as edited:
            message = (
                f"Nothing was undone: {edited} changed after run {run.id}. "
                "Undo later runs first, or set your edits aside."
            )
            return UndoResult("conflict", message, run.id, conflicts=tuple(edited.paths))
        for branch, tip in branches.items():
            repository.update_branch(branch, tip, None)
        for part in series:
            store.mark_undone(part.id, {path for tree in found.own_writes for path in tree if path not in found.tree})
    restored = tuple(path for path in changed if path in found.tree)
    removed = tuple(path for path in changed if path not in found.tree)
    deeds = [
        *([f"{plural(len(restored), 'file')} restored"] if restored else []),
        *([f"{plural(len(removed), 'file')} removed"] if removed else []),
        *(f"the branch {branch} deleted (it was at {tip[:12]})" for branch, tip in branches.items()),
    ]
    others = f", with the {plural(len(series) - 1, 'other goal')} of its `operate`" if len(series) > 1 else ""
    message = f"Run {run.id} is undone{others}: {', '.join(deeds) or 'nothing of it was left'}."
    return UndoResult("done", message, run.id, restored, removed, tuple(branches))


def _why_branch_cannot_be_deleted(
    repository: UserRepository, branch: str, tip: str, deliveries: Sequence[Delivery]
) -> str | None:
    if not any((each.branch, each.tip) == (branch, tip) for each in deliveries):
        return f"the branch {branch} has moved since the run. Delete it with git if you mean to."
    if repository.is_checked_out(branch):
        return f"the branch {branch} is checked out. Switch to another first."
    own = {each.branch for each in deliveries}
    if others := [other for other in repository.list_branches(f"--contains={tip}") if other not in own]:
        return f"the commits of {branch} are on {others[0]} too. Take them back with `git revert`."
    return None


def _snapshot_before_run(
    root: Path, store: RunStore, run: StoredRun, deliveries: Sequence[Delivery]
) -> ProjectSnapshot:
    base = store.snapshots.read(run.base)
    return ProjectSnapshot(
        root, base, own_writes=tuple(each.apply_to(base, store.snapshots.read(each.tree)) for each in deliveries)
    )


def _restore(found: ProjectSnapshot, deliveries: Sequence[Delivery]) -> list[str]:
    """A file may be as the run found it or as any delivery has it: the run may have been killed at any point."""
    touched = sorted({path for tree in found.own_writes for path in tree.changes_from(found.tree)})
    changed = find_edited_paths(ProjectSnapshot(found.root, found.tree), touched)
    modes = {path: mode for each in reversed(deliveries) for path, mode in each.footprint.modes.items()}
    write_changes(found, found.tree, {path: modes[path] for path in modes if _lost_mode(path, found)})
    created = {folder for each in deliveries for folder in each.footprint.folders}
    for folder in sorted(created & Tree.from_paths(touched).folders, reverse=True):
        with suppress(OSError):  # it is not empty
            (found.root / folder).rmdir()
    return changed


def _lost_mode(path: str, found: ProjectSnapshot) -> bool:
    """Any other file kept its permissions through the run, so what it has now is the user's choice."""
    versions = [tree.get(path) for tree in (found.tree, *found.own_writes)]
    return len({file and (file.link, file.executable) for file in versions}) > 1
