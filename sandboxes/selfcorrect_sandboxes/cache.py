"""The cache of installed environments: its folder, keys and locks."""

import hashlib
import json
from contextlib import AbstractContextManager
from pathlib import Path

from .cancellation import holding
from .protocol import Install

CACHE_FORMAT = 1


def environments_folder() -> Path:
    """Return the folder that holds the environments of the local and unconfined sandboxes.

    Docker keeps its environments as images with the label `selfcorrect`.
    """
    from platformdirs import user_cache_path  # a sandbox with nothing to install needs only the standard library

    return (user_cache_path("selfcorrect", appauthor=False) / "environments").resolve()


def cache_key(install: Install, *base: str) -> str:
    """Return a hash of the install's steps, variables and inputs, and of `base`: the image or Python it runs on."""
    steps = [(step.command, step.files, step.folder) for step in install.steps]
    inputs = [(path, hashlib.sha256(file.data).hexdigest(), file.executable) for path, file in install.inputs]
    return hashlib.sha256(json.dumps([CACHE_FORMAT, base, steps, install.variables, inputs]).encode()).hexdigest()[:24]


def cache_lock(name: str) -> AbstractContextManager[object]:
    """Return a lock that excludes other threads and processes, and is released if its holder dies.

    The wait for it can be cancelled.
    """
    from filelock import FileLock

    folder = environments_folder() / ".locks"
    folder.mkdir(parents=True, exist_ok=True)
    return holding(FileLock(folder / name))
