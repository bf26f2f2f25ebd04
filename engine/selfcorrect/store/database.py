"""The store's folder, and its SQLite database with a versioned schema."""

import os
import sqlite3
from pathlib import Path

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.project.limits import STATE_FOLDER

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


def get_state_folder(root: Path) -> Path:
    """Return the path of a project's `.selfcorrect` folder.

    Raises:
        UsageError: The folder is or contains a symlink. One that came with the project could redirect a write to any of
            the user's files.
    """
    folder = root / STATE_FOLDER
    if link := _find_symlink(folder):
        raise UsageError(f"{link} is a link. Remove it: {STATE_FOLDER} holds only the history of runs.")
    return folder


def connect_database(path: Path) -> sqlite3.Connection:
    """Open or create the database, and migrate it to the current format.

    Raises:
        UsageError: A newer version of selfcorrect wrote it.
    """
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
    """Build the error to raise when the store cannot be read or written."""
    return EnvironmentFailure(
        f"Cannot use {folder}: {error}. Check the disk and the permissions, or move that folder away to start over."
    )


def _find_symlink(folder: Path) -> Path | None:
    if folder.is_symlink():
        return folder
    for top, folders, names in os.walk(folder):
        for name in (*folders, *names):
            path = Path(top, name)
            if not name.endswith(".tmp") and path.is_symlink():  # a staged write may itself be a link
                return path
        if Path(top).name == "objects":
            folders.clear()  # git objects are many, and are written by renaming, which follows no link
    return None
