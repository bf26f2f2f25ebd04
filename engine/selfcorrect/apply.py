"""The `apply` command: write a run's saved patch into the project, in a way that `undo` can take back."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import plural
from selfcorrect.core.tree import Tree
from selfcorrect.project.footprint import Footprint
from selfcorrect.project.locate import project_folder
from selfcorrect.project.reader import Snapshot
from selfcorrect.project.writer import edited_since, write_changes
from selfcorrect.store.records import deliveries_of
from selfcorrect.store.runs import Store, StoredRun, open_store


@dataclass(frozen=True)
class Applied:
    status: Literal["done", "conflict"]
    message: str
    run: str
    changed: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()


def apply(name: str | None, folder: Path) -> Applied:
    """Write the patch of the run `name`, by default the latest. Either every file is written or none is."""
    root = project_folder(folder)
    with open_store(root, create=False) as store:
        run = store.find(name)
        path = store.folder / f"{run.id}.patch"
        if not (run.result and run.result.get("patch") and path.is_file()):
            raise UsageError(f"Run {run.id} saved no patch. `selfcorrect runs` lists the runs; name another.")
        if not run.orders.is_own:
            raise UsageError(f"Run {run.id} was not started by you here. Read {path}, and use `git apply` on it.")
        patch = path.read_bytes().decode(errors="surrogateescape")
        before, after = next(_trees_of_patch(patch, store, run), (None, None))
        if before is None or after is None:
            message = f"Nothing was written: {path} or its files changed after the run began. Try `git apply` on it."
            return Applied("conflict", message, run.id)
        changed = tuple(after.changes_from(before))
        snapshot = Snapshot(root, before, written=(after,))
        if edited := tuple(edited_since(snapshot, changed)):
            message = f"Nothing was written: {', '.join(edited)} changed after run {run.id}. Try `git apply {path}`."
            return Applied("conflict", message, run.id, conflicts=edited)
        if not edited_since(Snapshot(root, after), changed):
            return Applied("done", f"The patch of run {run.id} is applied already.", run.id)
        store.open_run(run).will_write(after, Footprint.of(snapshot, after), (), witnesses=None)
        write_changes(snapshot, after)
    message = f"Applied the patch of run {run.id} to {plural(len(changed), 'file')}. `selfcorrect undo` takes it back."
    return Applied("done", message, run.id, changed)


def _trees_of_patch(patch: str, store: Store, run: StoredRun) -> Iterator[tuple[Tree, Tree]]:
    """Yield the stored trees whose difference is `patch`. Unlike its text, they have modes, empty and binary files."""
    base, read = store.snapshots.read(run.base), store.snapshots.read
    starts = [base, *(each.over(base, read(each.tree)) for each in deliveries_of(store.database, run.id))]
    for attempt in map(read, store.snapshots.history(run.id)):
        for start in starts:
            paths = [path for path in attempt.changes_from(start) if _is_in_patch(path, start, attempt, patch)]
            result = start.without(paths).with_files({path: attempt[path] for path in paths if path in attempt})
            if result.diff_from(start) == patch:
                yield start, result


def _is_in_patch(path: str, start: Tree, attempt: Tree, patch: str) -> bool:
    """An attempt also lacks the holdout tests, which is no deletion."""
    old, new = (Tree({path: tree[path]} if path in tree else {}) for tree in (start, attempt))
    diff = new.diff_from(old)
    return diff in patch and (bool(diff) or path in attempt)
