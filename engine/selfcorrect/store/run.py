"""One run, as it is being recorded."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Event, Progress, Step, Streamed, name_of
from selfcorrect.core.result import Result, Status
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence
from selfcorrect.store.database import unusable
from selfcorrect.store.journal import StoredJournal
from selfcorrect.store.snapshots import Snapshots


class Run:
    def __init__(self, id: str, folder: Path, database: sqlite3.Connection, snapshots: Snapshots) -> None:
        self.id = id
        self.journal = StoredJournal(database, id)
        self._folder, self._database, self._snapshots = folder, database, snapshots

    @contextmanager
    def underway(self) -> Iterator[None]:
        """An error or an interrupt is put on record on its way out."""
        try:
            yield
        except (SelfcorrectError, KeyboardInterrupt) as error:
            status: Status = "error" if isinstance(error, SelfcorrectError) else "interrupted"
            with suppress(sqlite3.Error):  # the error may be that the disk is full
                self.finish(Result(status=status, message=str(error) or "Interrupted.", run=self.id))
            raise

    def record(self, event: Event) -> None:
        if not isinstance(event, Step | Progress | Streamed):
            self._database.execute(
                "INSERT INTO events (run, time, type, data) VALUES (?, ?, ?, ?)",
                (self.id, time.time(), name_of(event), json.dumps(asdict(event))),
            )

    def commit(self, tree: Tree, message: str) -> str:
        try:
            return self._snapshots.commit(self.id, tree, message)
        except OSError as error:
            raise unusable(self._folder, error) from None

    def will_write(self, tree: Tree, model_tests: Iterable[str], witnesses: Mapping[str, Evidence]) -> None:
        """Called before the user's folder changes, so that a crash cannot leave anything there unaccounted for."""
        rows = [(path, digest_of(tree, path)) for path in model_tests if path in tree]
        commit = self.commit(tree, "What was written")
        self._database.executemany("INSERT OR REPLACE INTO model_tests VALUES (?, ?)", rows)
        self._database.execute("UPDATE runs SET witnesses = ? WHERE id = ?", (json.dumps(witnesses), self.id))
        self._database.execute("INSERT INTO deliveries (run, tree) VALUES (?, ?)", (self.id, commit))

    def save_patch(self, diff: str) -> Path:
        path = self._folder / f"{self.id}.patch"
        try:
            path.write_bytes(diff.encode(errors="surrogateescape"))
        except OSError as error:
            raise unusable(self._folder, error) from None
        return path

    def finish(self, result: Result) -> Result:
        self._database.execute(
            "UPDATE runs SET finished = ?, status = ?, result = ? WHERE id = ?",
            (time.time(), result.status, json.dumps(result.to_dict()), self.id),
        )
        return result


def digest_of(tree: Tree, path: str) -> str:
    return hashlib.sha256(tree[path].data).hexdigest()
