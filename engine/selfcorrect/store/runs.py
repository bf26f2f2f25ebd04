"""A project's runs, and what later runs must know of them."""

import json
import re
import secrets
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from selfcorrect.config.load import user_redactor
from selfcorrect.core.errors import UsageError
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence
from selfcorrect.project.git.repository import UserRepository
from selfcorrect.store.database import connect_database, get_state_folder, store_error
from selfcorrect.store.recorder import RunRecorder, file_digest
from selfcorrect.store.records import current_process_id, read_deliveries
from selfcorrect.store.request import RunRequest, dump_signed_request, load_signed_request
from selfcorrect.store.snapshots import SnapshotRepository

RUN_ID_PATTERN = re.compile(r"\d{8}-\d{6}-[0-9a-f]+")
"""Files are named after it, and a project may arrive with a store of somebody's making."""


@dataclass(frozen=True)
class EarlierRun:
    goal: str
    fail_to_pass: Mapping[str, Evidence]
    """The checks that failed before its work, and so show that work done."""


@dataclass(frozen=True)
class StoredRun:
    id: str
    request: RunRequest
    started: float
    finished: float | None
    result: Mapping[str, Any] | None
    """As `--json` printed it. None if the run is at work, or was killed."""
    base: str
    deliveries: tuple[str, ...]
    """The commits of what it wrote or set out to write, the latest last. A resumed run may write again."""
    branch_tips: tuple[str, ...]
    """The same for --branch, as commits of the user's repository."""
    process: str
    undone: bool

    @property
    def has_passed(self) -> bool:
        """Somebody else's store is not taken at its word."""
        return self.request.is_own and self.result is not None and self.result["status"] == "passed"


class RunStore:
    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder = folder
        self.database = database
        self.snapshots = SnapshotRepository(folder / "attempts.git")

    def start_run(self, orders: RunRequest, base: Tree, head: str | None = None) -> RunRecorder:
        """`head` is the commit that its branch would start from: by default, the one that is checked out."""
        run = self._run(f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}", orders)
        self.database.execute(
            "INSERT INTO runs (id, goal, prompt_file, orders, signature, started, base, head, process) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                run.id,
                orders.goal,
                orders.prompt_file,
                *dump_signed_request(orders),
                time.time(),
                run.save_tree(base, "The project as found"),
                head or UserRepository(self.folder.parent).resolve_commit("HEAD"),
                current_process_id(),
            ),
        )
        return run

    def resume_run(self, stored: StoredRun, orders: RunRequest) -> RunRecorder:
        """The run starts over from its journal, and so tells its story again."""
        self.database.execute(
            "UPDATE runs SET orders = ?, signature = ?, process = ?, finished = NULL, status = NULL, result = NULL "
            "WHERE id = ?",
            (*dump_signed_request(orders), current_process_id(), stored.id),
        )
        self.database.execute("DELETE FROM events WHERE run = ?", (stored.id,))
        return self._run(stored.id, orders)

    def open_run(self, stored: StoredRun) -> RunRecorder:
        """Open a finished run, to record a further write."""
        return self._run(stored.id, stored.request)

    def mark_undone(self, run: str, removed: Iterable[str]) -> None:
        """Its checks no longer stand for any work, and a file that takes a removed one's name is the user's."""
        with self.database:
            self.database.execute("BEGIN")
            self.database.execute("UPDATE runs SET undone = ?, witnesses = NULL WHERE id = ?", (time.time(), run))
            self.database.execute("DELETE FROM model_tests WHERE run = ?", (run,))
            self.database.executemany("DELETE FROM model_tests WHERE path = ?", ((path,) for path in removed))

    def list_ids(self) -> list[str]:
        """The latest first."""
        rows = self.database.execute("SELECT id FROM runs ORDER BY rowid DESC")
        return [row[0] for row in rows if RUN_ID_PATTERN.fullmatch(row[0])]

    def find(self, name: str | None) -> StoredRun:
        """By its id, or by a part that only one id has. None is the latest."""
        ids = self.list_ids()
        matches = ids[:1] if name is None else [name] if name in ids else [each for each in ids if name in each]
        if len(matches) != 1:
            problem = f"{len(matches) or 'No'} runs match `{name}`" if ids else "There is no run yet"
            raise UsageError(f"{problem} in {self.folder.parent}. `selfcorrect runs` lists them.")
        orders, signature, started, finished, result, base, process, undone = self.database.execute(
            "SELECT orders, signature, started, finished, result, base, process, undone FROM runs WHERE id = ?", matches
        ).fetchone()
        deliveries = read_deliveries(self.database, matches[0])
        return StoredRun(
            matches[0],
            load_signed_request(orders, signature),
            started,
            finished,
            json.loads(result or "null"),
            base,
            tuple(each.tree for each in deliveries if not each.branch),
            tuple(each.tip for each in deliveries if each.tip),
            process,
            undone is not None,
        )

    def has_lost_branch(self, run: StoredRun) -> bool:
        """Whether the run committed its result to a branch that has since been deleted, or reset to other commits."""
        branch = run.result and run.result["branch"]
        return bool(
            branch and not (run.branch_tips and UserRepository(self.folder.parent).holds(branch, run.branch_tips[-1]))
        )

    def list_series(self, run: StoredRun) -> list[StoredRun]:
        """The runs that one command made, in order: one for each goal of an `operate`, and else only `run`."""
        if not run.request.series:
            return [run]
        rows = self.database.execute(
            "SELECT id FROM runs WHERE json_extract(orders, '$.series.id') = ? ORDER BY rowid", (run.request.series.id,)
        )
        return [self.find(row[0]) for row in rows.fetchall()]

    def find_earlier_run(self, run: RunRecorder, orders: RunRequest) -> EarlierRun | None:
        """The last run before `run` that wrote something for these words, or for an older text of this prompt file."""
        row = self.database.execute(
            "SELECT goal, witnesses FROM runs WHERE witnesses IS NOT NULL AND (goal = ? OR prompt_file = ?) "
            "AND rowid < (SELECT rowid FROM runs WHERE id = ?) ORDER BY rowid DESC",
            (orders.goal, orders.prompt_file, run.id),
        ).fetchone()
        return EarlierRun(row[0], json.loads(row[1])) if row else None

    def _run(self, id: str, orders: RunRequest) -> RunRecorder:
        return RunRecorder(id, self.folder, self.database, self.snapshots, user_redactor(orders.flags.get("api_key")))


@contextmanager
def open_store(root: Path, *, create: bool = True, lock: bool = True) -> Iterator[RunStore]:
    """Whoever writes holds the lock: two runs that both write to a folder would judge stale trees."""
    folder = get_state_folder(root)
    if not create and not (folder / "runs.db").exists():
        raise UsageError(
            f"There is no run yet in {root}. Start one with `develop` or `fix`, or name its project with --dir."
        )
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not (ignore := folder / ".gitignore").exists() or not ignore.stat().st_size:
                ignore.write_bytes(b"*\n")
            if lock:
                stack.enter_context(filelock.FileLock(folder / "lock", timeout=0))
            store = RunStore(folder, stack.enter_context(closing(connect_database(folder / "runs.db"))))
        except filelock.Timeout:
            raise UsageError(f"Another run is at work in {root}. Wait for it to end, or stop it.") from None
        except (OSError, sqlite3.Error) as error:
            raise store_error(folder, error) from None
        try:
            yield store
        except sqlite3.Error as error:
            raise store_error(folder, error) from None


def find_model_tests(root: Path, tree: Tree) -> dict[str, bool]:
    """Test files that a model wrote in earlier runs, and whether each is still as it was written."""
    path = get_state_folder(root) / "runs.db"
    if not path.exists():
        return {}
    try:
        with closing(connect_database(path)) as database:
            rows = dict(database.execute("SELECT path, sha256 FROM model_tests ORDER BY rowid").fetchall())
    except sqlite3.Error as error:
        raise store_error(path.parent, error) from None
    return {name: file_digest(tree, name) == digest for name, digest in rows.items() if name in tree}
