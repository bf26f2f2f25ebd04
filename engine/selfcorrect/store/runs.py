"""Runs, their events, and what later runs must know of them."""

import hashlib
import json
import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import filelock

from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError
from selfcorrect.core.events import Event, Progress, Step, Streamed
from selfcorrect.core.result import Result, Status
from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence
from selfcorrect.project.reader import STATE_FOLDER
from selfcorrect.store.database import connect
from selfcorrect.store.snapshots import Snapshots


@dataclass(frozen=True)
class EarlierRun:
    goal: str
    witnesses: Mapping[str, Evidence]
    """The checks that failed before its work, and so show that work done."""


@dataclass(frozen=True)
class Run:
    id: str
    _folder: Path
    _database: sqlite3.Connection
    _snapshots: Snapshots

    def record(self, event: Event) -> None:
        if not isinstance(event, Step | Progress | Streamed):
            self._database.execute(
                "INSERT INTO events (run, time, type, data) VALUES (?, ?, ?, ?)",
                (self.id, time.time(), type(event).__name__.lower(), json.dumps(asdict(event))),
            )

    def commit(self, tree: Tree, message: str) -> str:
        try:
            return self._snapshots.commit(self.id, tree, message)
        except OSError as error:
            raise _unusable(self._folder, error) from None

    def will_write(self, tree: Tree, model_tests: Iterable[str], witnesses: Mapping[str, Evidence]) -> None:
        """Called before the user's folder changes, so that a crash cannot leave a model's test unmarked."""
        rows = [(path, _digest(tree, path)) for path in model_tests if path in tree]
        self._database.executemany("INSERT OR REPLACE INTO model_tests VALUES (?, ?)", rows)
        self._database.execute(
            "UPDATE runs SET written_commit = ?, witnesses = ? WHERE id = ?",
            (self.commit(tree, "What was written"), json.dumps(witnesses), self.id),
        )

    def save_patch(self, diff: str) -> Path:
        path = self._folder / f"{self.id}.patch"
        try:
            path.write_bytes(diff.encode(errors="surrogateescape"))
        except OSError as error:
            raise _unusable(self._folder, error) from None
        return path

    def finish(self, result: Result) -> Result:
        self._database.execute(
            "UPDATE runs SET finished = ?, status = ?, result = ? WHERE id = ?",
            (time.time(), result.status, json.dumps(result.to_dict()), self.id),
        )
        return result


class Store:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self._folder = folder
        self._database = database
        self._snapshots = Snapshots(folder / "attempts.git")

    @contextmanager
    def begin(self, command: str, goal: str, prompt_file: str | None, settings: Settings, base: Tree) -> Iterator[Run]:
        run = Run(
            f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}", self._folder, self._database, self._snapshots
        )
        stored = settings.model_dump_json(exclude={"api_key", "api_base"})  # a URL may hold a password
        self._database.execute(
            "INSERT INTO runs (id, command, prompt_file, goal, settings, started, base_commit) VALUES (?,?,?,?,?,?,?)",
            (run.id, command, prompt_file, goal, stored, time.time(), run.commit(base, "The project as found")),
        )
        try:
            yield run
        except (SelfcorrectError, KeyboardInterrupt) as error:
            status: Status = "error" if isinstance(error, SelfcorrectError) else "interrupted"
            run.finish(Result(status=status, message=str(error), run=run.id))
            raise

    def earlier_run(self, goal: str, prompt_file: str | None) -> EarlierRun | None:
        """The last run that wrote something for these words, or for an older text of this prompt file."""
        row = self._database.execute(
            "SELECT goal, witnesses FROM runs WHERE witnesses IS NOT NULL AND (goal = ? OR prompt_file = ?) "
            "ORDER BY started DESC",
            (goal, prompt_file),
        ).fetchone()
        return EarlierRun(row[0], json.loads(row[1])) if row else None


@contextmanager
def open_store(root: Path) -> Iterator[Store]:
    """Holds the project's lock: two runs that both write to a folder would judge stale trees."""
    folder = root / STATE_FOLDER
    with ExitStack() as stack:
        try:
            if folder.is_symlink():
                raise UsageError(f"{folder} is a link. Remove it: the folder holds only the history of runs.")
            folder.mkdir(parents=True, exist_ok=True)
            if not (folder / ".gitignore").exists():
                (folder / ".gitignore").write_bytes(b"*\n")
            stack.enter_context(filelock.FileLock(folder / "lock", timeout=0))
            store = Store(folder, stack.enter_context(closing(connect(folder / "runs.db"))))
        except filelock.Timeout:
            raise UsageError(f"Another run is at work in {root}. Wait for it to end, or stop it.") from None
        except (OSError, sqlite3.Error) as error:
            raise _unusable(folder, error) from None
        try:
            yield store
        except sqlite3.Error as error:
            raise _unusable(folder, error) from None


def model_tests_in(root: Path, tree: Tree) -> dict[str, bool]:
    """Test files that a model wrote in earlier runs, and whether each is still as it was written."""
    path = root / STATE_FOLDER / "runs.db"
    if not path.exists():
        return {}
    try:
        with closing(connect(path)) as database:
            rows = dict(database.execute("SELECT path, sha256 FROM model_tests").fetchall())
    except sqlite3.Error as error:
        raise _unusable(path.parent, error) from None
    return {name: _digest(tree, name) == digest for name, digest in rows.items() if name in tree}


def _digest(tree: Tree, path: str) -> str:
    return hashlib.sha256(tree[path].data).hexdigest()


def _unusable(folder: Path, error: Exception) -> EnvironmentFailure:
    return EnvironmentFailure(
        f"Cannot use {folder}: {error}. Check the disk and the permissions, or move that folder away to start afresh."
    )
