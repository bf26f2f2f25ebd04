"""Where the products of installs are kept, and under what names."""

import hashlib
import json
from contextlib import AbstractContextManager
from pathlib import Path

from .protocol import Install

CACHE_FORMAT = 1


def environments_folder() -> Path:
    """A folder for each product of `local` and `unconfined`. Docker's are images labelled `selfcorrect`."""
    from platformdirs import user_cache_path  # a sandbox with nothing to install needs only the standard library

    return (user_cache_path("selfcorrect", appauthor=False) / "environments").resolve()


def cache_key(install: Install, *base: str) -> str:
    """`base` names all that the install runs on."""
    steps = [(step.command, step.files) for step in install.steps]
    return hashlib.sha256(json.dumps([CACHE_FORMAT, base, steps, install.variables]).encode()).hexdigest()[:24]


def cache_lock(name: str) -> AbstractContextManager[object]:
    """Holds off other threads and other processes alike, and ends with its holder."""
    from filelock import FileLock

    folder = environments_folder() / ".locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / name)
