"""Writing one run to the store while it is in progress."""

import hashlib
import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from selfcorrect.core.errors import SelfcorrectError
from selfcorrect.core.events import Event, Progress, Proposed, Step, Streamed, event_name
from selfcorrect.core.redaction import Redactor
from selfcorrect.core.result import Result, Status
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence
from selfcorrect.project.writer import WriteFootprint
from selfcorrect.store.database import store_error
from selfcorrect.store.journal import SqliteJournal
from selfcorrect.store.records import Delivery, read_deliveries, read_lineage
from selfcorrect.store.snapshots import SnapshotRepository


class RunRecorder:
    """Records one run's events, trees, writes and result. Get one from `RunStore`."""

    def __init__(
        self, id: str, folder: Path, database: sqlite3.Connection, snapshots: SnapshotRepository, redactor: Redactor
    ) -> None:
        self.id = id
        self.journal = SqliteJournal(database, id, redactor, self._secret_sources)
        self._folder, self._database, self._snapshots, self._redactor = folder, database, snapshots, redactor

    def _secret_sources(self) -> Iterator[str]:
        """Yield the texts in which a sealed secret may be found: the goal and the run's files."""
        yield self._database.execute("SELECT goal FROM runs WHERE id = ?", (self.id,)).fetchone()[0]
        with suppress(OSError):
            yield from self._snapshots.file_contents(self.id)

    @property
    def head(self) -> str | None:
        """The commit that the user had checked out when the run began."""
        head: str | None = self._database.execute("SELECT head FROM runs WHERE id = ?", (self.id,)).fetchone()[0]
        return head

    @property
    def branch_tips(self) -> list[str]:
        """The commits that the run has put, or was about to put, on a branch."""
        return [delivery.tip for delivery in read_deliveries(self._database, self.id) if delivery.tip]

    def read_lineage(self, attempt: int) -> list[Proposed]:
        """Return the proposals of `attempt` and of the attempts that it builds on, the earliest first."""
        return read_lineage(self._database, self.id, attempt)

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        """Store an error or an interrupt in the block as the run's result, and re-raise it."""
        try:
            yield
        except (SelfcorrectError, KeyboardInterrupt) as error:
            status: Status = "error" if isinstance(error, SelfcorrectError) else "interrupted"
            with suppress(sqlite3.Error):  # the error may be that the disk is full
                self.finish(Result(status=status, message=str(error) or "Interrupted.", run=self.id))
            raise

    def record_event(self, event: Event) -> None:
        """Store an event with its secrets masked. Events that only show progress are not stored."""
        if not isinstance(event, Step | Progress | Streamed):
            self._database.execute(
                "INSERT INTO events (run, time, type, data) VALUES (?, ?, ?, ?)",
                (self.id, time.time(), event_name(event), json.dumps(self._redactor.redact_data(asdict(event)))),
            )

    def save_tree(self, tree: Tree, message: str) -> str:
        """Commit a tree to the run's branch in the snapshot repository, and return the commit's id."""
        try:
            return self._snapshots.commit(self.id, tree, message)
        except OSError as error:
            raise store_error(self._folder, error) from None

    def record_write(
        self,
        tree: Tree,
        footprint: WriteFootprint,
        model_tests: Iterable[str],
        fail_to_pass: Mapping[str, Evidence] | None,
    ) -> None:
        """Record a write to the user's folder. Call it first, so that even a write that crashes can be undone.

        Args:
            tree: The project with the change.
            footprint: The files and folders that the write touches.
            model_tests: The paths of the test files that a model wrote.
            fail_to_pass: The fail-to-pass checks, for a later run with the same goal. None if there are none.
        """
        commit = self.save_tree(tree, "What was written")
        self._record_delivery(tree, model_tests, Delivery(commit, footprint, branch=None, tip=None))
        stored = None if fail_to_pass is None else json.dumps(fail_to_pass)
        self._database.execute("UPDATE runs SET witnesses = ?, undone = NULL WHERE id = ?", (stored, self.id))

    def replace_base(self, tree: Tree) -> None:
        """Record the project as a resumed run found it, so that edits made in between count as the user's."""
        commit = self.save_tree(tree, "The project as found on resuming")
        self._database.execute("UPDATE runs SET base = ? WHERE id = ?", (commit, self.id))

    def record_branch(self, tree: Tree, paths: Iterable[str], model_tests: Iterable[str], name: str, tip: str) -> None:
        """Record that the run commits `paths` to the user's branch `name`, as the commit `tip`.

        No fail-to-pass checks are stored: later runs start from the working tree, which lacks this work.
        """
        commit = self.save_tree(tree, "What was committed")
        self._record_delivery(tree, model_tests, Delivery(commit, WriteFootprint(tuple(paths)), name, tip))

    def _record_delivery(self, tree: Tree, model_tests: Iterable[str], delivery: Delivery) -> None:
        self._database.execute(
            "INSERT INTO deliveries (run, tree, footprint, branch, tip) VALUES (?, ?, ?, ?, ?)",
            (self.id, delivery.tree, json.dumps(asdict(delivery.footprint)), delivery.branch, delivery.tip),
        )
        rows = [(path, hash_file(tree, path), self.id) for path in model_tests if path in tree]
        self._database.executemany("INSERT INTO model_tests VALUES (?, ?, ?)", rows)

    def save_patch(self, diff: str) -> Path:
        """Write the run's patch file, and return its path."""
        path = self._folder / f"{self.id}.patch"
        try:
            path.write_bytes(diff.encode(errors="surrogateescape"))
        except OSError as error:
            raise store_error(self._folder, error) from None
        return path

    def finish(self, result: Result) -> Result:
        """Store the result, and return it as it was stored: with secrets masked."""
        result = self._redactor.redact_data(result)
        self._database.execute(
            "UPDATE runs SET finished = ?, status = ?, result = ? WHERE id = ?",
            (time.time(), result.status, json.dumps(result.to_dict()), self.id),
        )
        return result


def hash_file(tree: Tree, path: str) -> str:
    """Return the SHA-256 of one file in a tree."""
    return hashlib.sha256(tree[path].data).hexdigest()
