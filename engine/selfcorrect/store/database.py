"""The SQLite file and its versioned schema.

Where a project's store is.
"""

import os
import sqlite3
from pathlib import Path

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.project.reader import STATE_FOLDER


def get_state_folder(root: Path) -> Path:
    """A link in a store that came with the project would have us write to any file of the user's."""
    folder = root / STATE_FOLDER
    if link := _find_symlink(folder):
        raise UsageError(f"{link} is a link. Remove it: {STATE_FOLDER} holds only the history of runs.")
    return folder


def _find_symlink(folder: Path) -> Path | None:
    if folder.is_symlink():
        return folder
    for top, folders, names in os.walk(folder):
        paths = (Path(top, name) for name in (*folders, *names) if not name.endswith(".tmp"))  # those are staged
        if link := next(filter(Path.is_symlink, paths), None):
            return link
        if Path(top).name == "objects":
            folders.clear()  # there are many, and each is put in place by renaming
    return None


# Entry N takes a file from format N to N + 1. Released entries never change.
_MIGRATIONS = (
    """
    CREATE TABLE runs (
        id TEXT NOT NULL UNIQUE,
        goal TEXT NOT NULL,
        prompt_file TEXT,
        orders TEXT NOT NULL,
        signature TEXT NOT NULL,
        started REAL NOT NULL,
        finished REAL,
        status TEXT,
        result TEXT,
        base TEXT NOT NULL,
        witnesses TEXT,
        head TEXT,
        process TEXT NOT NULL DEFAULT '',
        undone REAL
    );
    CREATE TABLE journal (
        id INTEGER PRIMARY KEY,
        run TEXT NOT NULL REFERENCES runs (id),
        question TEXT NOT NULL,
        answer TEXT NOT NULL
    );
    CREATE INDEX journal_by_run ON journal (run, id);
    CREATE TABLE deliveries (
        id INTEGER PRIMARY KEY,
        run TEXT NOT NULL REFERENCES runs (id),
        tree TEXT NOT NULL,
        footprint TEXT NOT NULL DEFAULT '{}',
        branch TEXT,
        tip TEXT
    );
    CREATE TABLE events (
        id INTEGER PRIMARY KEY,
        run TEXT NOT NULL REFERENCES runs (id),
        time REAL NOT NULL,
        type TEXT NOT NULL,
        data TEXT NOT NULL
    );
    CREATE INDEX events_by_run ON events (run, id);
    CREATE TABLE model_tests (path TEXT NOT NULL, sha256 TEXT NOT NULL, run TEXT NOT NULL);
    """,
    # Format 1 keyed a model's reply by "KIND: TEXT ON SCREEN". Its inputs were not stored, so the kind alone remains.
    """
    UPDATE journal SET question = substr(question, 1, instr(question, ': ') - 1)
    WHERE substr(question, 1, instr(question, ': ') - 1)
        IN ('plan', 'tests', 'draft', 'redraft', 'analyze', 'repair', 'referee', 'choose')
    """,
)


def connect_database(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=30)
    try:
        version = database.execute("PRAGMA user_version").fetchone()[0]
        if version > len(_MIGRATIONS):
            raise UsageError(f"{path} was written by a newer selfcorrect. Upgrade, or move {path.parent} away.")
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = NORMAL")
        for number, script in enumerate(_MIGRATIONS[version:], start=version + 1):
            database.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT;")
    except BaseException:
        database.close()
        raise
    return database


def store_error(folder: Path, error: Exception) -> EnvironmentFailure:
    return EnvironmentFailure(
        f"Cannot use {folder}: {error}. Check the disk and the permissions, or move that folder away to start afresh."
    )
