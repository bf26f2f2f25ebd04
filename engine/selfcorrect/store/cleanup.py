"""Removing old runs from the store. The record of which tests a model wrote is always kept."""

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

from selfcorrect.core.text import plural
from selfcorrect.store.runs import RUN_ID_PATTERN, RunStore
from selfcorrect_sandboxes.cleanup import CacheEntry


def find_old_runs(store: RunStore, before: float) -> list[CacheEntry]:
    """Return the runs that ended by the timestamp `before`, and then the stored objects that only they need.

    The caller must remove the entries in that order, and hold the store's lock until it has done so.
    """
    ended = dict(store.database.execute("SELECT id, coalesce(finished, started) FROM runs ORDER BY rowid").fetchall())
    old = [run for run, time in ended.items() if time <= before and RUN_ID_PATTERN.fullmatch(run)]
    entries = [CacheEntry("runs", run, _run_size(store, run), partial(_delete_run, store, run)) for run in old]
    if unneeded := _unreferenced_files(store, ended.keys() - old):
        name = f"{plural(len(unneeded), 'stored object')} that no remaining run needs"
        size = sum(path.lstat().st_size for path in unneeded)
        entries.append(CacheEntry("runs", name, size, partial(_collect_garbage, store)))
    return entries


def _run_size(store: RunStore, run: str) -> int:
    rows = store.database.execute(
        "SELECT length(orders) + length(coalesce(result, '')) FROM runs WHERE id = :run "
        "UNION ALL SELECT length(data) FROM events WHERE run = :run "
        "UNION ALL SELECT length(answer) FROM journal WHERE run = :run",
        {"run": run},
    )
    patch = store.folder / f"{run}.patch"
    return int(sum(row[0] for row in rows)) + (patch.stat().st_size if patch.exists() else 0)


def _delete_run(store: RunStore, run: str) -> None:
    database = store.database
    dependants = database.execute(
        'SELECT owner.name, link."from" FROM sqlite_master AS owner, pragma_foreign_key_list(owner.name) AS link '
        "WHERE owner.type = 'table' AND link.\"table\" = 'runs'"
    ).fetchall()
    with database:
        database.execute("BEGIN")
        for table, column in (*dependants, ("runs", "id")):
            database.execute(f"DELETE FROM [{table}] WHERE [{column}] = ?", (run,))
    (store.folder / f"{run}.patch").unlink(missing_ok=True)


def _collect_garbage(store: RunStore) -> None:
    """Delete unreferenced files. They are listed again, because removing a run may have failed."""
    for path in _unreferenced_files(store, {row[0] for row in store.database.execute("SELECT id FROM runs")}):
        path.unlink()
    store.database.execute("VACUUM")


def _unreferenced_files(store: RunStore, kept: Collection[str]) -> list[Path]:
    """List the branches and objects that no run in `kept` needs.

    Branches come first, so that deleting in this order never leaves a branch that points at a missing object.
    """
    repository = store.folder / "attempts.git"
    branches = list(_files_inside_store(store, repository.glob("refs/heads/*")))
    dropped = [path for path in branches if RUN_ID_PATTERN.fullmatch(path.stem) and path.name not in kept]
    rows = store.database.execute("SELECT id, base FROM runs UNION SELECT run, tree FROM deliveries")
    tips = [commit for run, commit in rows if run in kept]
    tips += (path.read_text().strip() for path in branches if path not in dropped)
    needed = store.snapshots.reachable(tips)
    objects = _files_inside_store(store, repository.glob(f"objects/[0-9a-f][0-9a-f]/{'[0-9a-f]' * 38}"))
    return [*dropped, *(path for path in objects if path.parent.name + path.name not in needed)]


def _files_inside_store(store: RunStore, paths: Iterable[Path]) -> Iterator[Path]:
    return (path for path in paths if path.is_file() and path.resolve().is_relative_to(store.folder))
