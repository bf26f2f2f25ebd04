"""Listing the environments, images and containers that sandboxes leave behind, each with a way to remove it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from . import cache
from .cache_entry import CacheEntry, CacheKind, RemovalFailed
from .runner.deletion import remove_tree

__all__ = [
    "CacheEntry",
    "CacheKind",
    "RemovalFailed",
    "list_docker_entries",
    "list_host_environments",
    "list_subfolders",
    "locked_folder_entry",
]


def list_host_environments() -> Iterator[CacheEntry]:
    """Yield the cached environments of the local and unconfined sandboxes, finished or not."""
    root = cache.environments_folder()
    folders = [path for path in list_subfolders(root) if re.fullmatch(r"[0-9a-f]{24}", path.name)]
    commands = _command_lines() if folders else ""
    for folder in folders:
        kind: CacheKind = "environments" if (folder / "ready").exists() else "unfinished"
        # A sandbox names its environment in its command line, and an install holds the lock.
        yield locked_folder_entry(kind, folder, root / ".locks" / folder.name, in_use=str(folder) in commands)


def list_docker_entries() -> list[CacheEntry]:
    """Return selfcorrect's orphaned containers and its images.

    Raises:
        SandboxUnavailable: No daemon answers.
    """
    from .docker.cleanup import list_containers_and_images  # the docker library is slow to import

    return list_containers_and_images()


def list_subfolders(folder: Path) -> list[Path]:
    """Return the folders in `folder`, without links, whose targets are the user's and not ours to remove."""
    return sorted(path for path in folder.glob("*") if path.is_dir() and not path.is_symlink())


def locked_folder_entry(kind: CacheKind, folder: Path, lock: Path, *, in_use: bool = False) -> CacheEntry:
    """Return the entry for a folder that is written only under `lock`. It is in use while the lock is held."""
    try:
        with _hold_lock(lock):
            pass
    except (RemovalFailed, OSError):
        in_use = True
    return CacheEntry(kind, str(folder), _freeable_size(folder), partial(_remove_folder, folder, lock), in_use)


@contextmanager
def _hold_lock(lock: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        with FileLock(lock, timeout=0):
            yield
    except Timeout:
        raise RemovalFailed("a run is using it") from None


def _remove_folder(folder: Path, lock: Path) -> None:
    with _hold_lock(lock):
        (folder / "ready").unlink(missing_ok=True)  # first, so that half an environment never counts as one
        remove_tree(str(folder))
    if folder.exists():
        raise RemovalFailed("some of its files cannot be deleted; check their owner")


def _freeable_size(folder: Path) -> int:
    """Count only files with one hard link. Removing one that is also in the Hugging Face cache frees nothing."""
    total = 0
    for parent, _, names in os.walk(folder):
        try:
            statuses = [Path(parent, name).lstat() for name in names]
            total += sum(status.st_size for status in statuses if status.st_nlink == 1)
        except OSError:  # an install is changing the folder
            continue
    return total


def _command_lines() -> str:
    import psutil

    return "\n".join(" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
