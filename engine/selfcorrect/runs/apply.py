"""The `apply` command: write a run's saved patch into the project, in a way that `undo` can take back."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.project.reader import ProjectSnapshot, resolve_project_root
from selfcorrect.project.writer import WriteFootprint, find_edited_paths, write_changes
from selfcorrect.store.records import read_deliveries
from selfcorrect.store.runs import RunStore, StoredRun, open_store


@dataclass(frozen=True)
class ApplyResult:
    """What `apply` wrote, or the files that kept it from writing."""

    status: Literal["done", "conflict"]
    message: str
    run: str
    changed: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()


def apply_run(name: str | None, folder: Path) -> ApplyResult:
    """Write the patch of the run `name`, by default the latest. Either every file is written or none is."""
    root = resolve_project_root(folder)
    with open_store(root, create=False) as store:
        run = store.find(name)
        path = store.folder / f"{run.id}.patch"
        if not (run.result and run.result.get("patch") and path.is_file()):
            raise UsageError(f"Run {run.id} saved no patch. `selfcorrect runs` lists the runs; name another.")
        if not run.request.is_own:
            raise UsageError(f"Run {run.id} was not started by you here. Read {path}, and use `git apply` on it.")
        patch = path.read_bytes().decode(errors="surrogateescape")
        before, after = next(_find_patch_trees(patch, store, run), (None, None))
        if before is None or after is None:
            message = f"Nothing was written: {path} or its files changed after the run began. Try `git apply` on it."
            return ApplyResult("conflict", message, run.id)
        changed = tuple(after.changes_from(before))
        snapshot = ProjectSnapshot(root, before, own_writes=(after,))
        edited = tuple(find_edited_paths(snapshot, changed))
        if edited:
            message = f"Nothing was written: {', '.join(edited)} changed after run {run.id}. Try `git apply {path}`."
            return ApplyResult("conflict", message, run.id, conflicts=edited)
        if not find_edited_paths(ProjectSnapshot(root, after), changed):
            return ApplyResult("done", f"The patch of run {run.id} is applied already.", run.id)
        store.open_run(run).record_write(after, WriteFootprint.measure(snapshot, after), (), fail_to_pass=None)
        write_changes(snapshot, after)
    message = f"Applied the patch of run {run.id} to {plural(len(changed), 'file')}. `selfcorrect undo` takes it back."
    return ApplyResult("done", message, run.id, changed)


def _find_patch_trees(patch: str, store: RunStore, run: StoredRun) -> Iterator[tuple[Tree, Tree]]:
    """Yield pairs of stored trees whose diff is `patch`. Unlike the patch, they hold modes, empty and binary files."""
    read = store.snapshots.read
    base = read(run.base)
    deliveries = read_deliveries(store.database, run.id)
    starts = [base, *(delivery.apply_to(base, read(delivery.tree)) for delivery in deliveries)]
    for attempt in map(read, store.snapshots.history(run.id)):
        for start in starts:
            paths = [path for path in attempt.changes_from(start) if _is_in_patch(path, start, attempt, patch)]
            result = start.with_paths_from(attempt, paths)
            if result.diff_from(start) == patch:
                yield start, result


def _is_in_patch(path: str, start: Tree, attempt: Tree, patch: str) -> bool:
    """Return whether `patch` holds the change to `path`. Holdout tests are absent from attempts, not deleted."""
    old, new = (Tree({path: tree[path]} if path in tree else {}) for tree in (start, attempt))
    diff = new.diff_from(old)
    return diff in patch and (bool(diff) or path in attempt)
