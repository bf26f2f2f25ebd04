"""What sandboxes leave on the machine, and how to be rid of each thing."""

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
    root = cache.environments_folder()
    folders = [path for path in list_subfolders(root) if re.fullmatch(r"[0-9a-f]{24}", path.name)]
    commands = _command_lines() if folders else ""
    for folder in folders:
        sort: CacheKind = "environments" if (folder / "ready").exists() else "unfinished"
        # A sandbox names its environment in its command line, and an install holds the lock.
        yield locked_folder_entry(sort, folder, root / ".locks" / folder.name, in_use=str(folder) in commands)


def list_docker_entries() -> list[CacheEntry]:
    """Raises `SandboxUnavailable` if no daemon answers."""
    from .docker.cleanup import list_containers_and_images  # the docker library is slow to import

    return list_containers_and_images()


def list_subfolders(folder: Path) -> list[Path]:
    """A link leads to something that the user put there."""
    return sorted(path for path in folder.glob("*") if path.is_dir() and not path.is_symlink())


def locked_folder_entry(sort: CacheKind, folder: Path, lock: Path, *, in_use: bool = False) -> CacheEntry:
    """A folder that is written only under `lock`."""
    try:
        with _holding(lock):
            pass
    except (RemovalFailed, OSError):
        in_use = True
    return CacheEntry(sort, str(folder), _size(folder), partial(_remove, folder, lock), in_use)


@contextmanager
def _holding(lock: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        with FileLock(lock, timeout=0):
            yield
    except Timeout:
        raise RemovalFailed("a run is using it") from None


def _remove(folder: Path, lock: Path) -> None:
    with _holding(lock):
        (folder / "ready").unlink(missing_ok=True)  # first, so that half an environment never counts as one
        remove_tree(str(folder))
    if folder.exists():
        raise RemovalFailed("some of its files cannot be deleted; check their owner")


def _size(folder: Path) -> int:
    """A file with a second name, such as one in the user's Hugging Face cache, frees nothing."""
    total = 0
    for parent, _, names in os.walk(folder):
        try:
            total += sum(each.st_size for name in names if (each := Path(parent, name).lstat()).st_nlink == 1)
        except OSError:  # an install is at work in it
            continue
    return total


def _command_lines() -> str:
    import psutil

    return "\n".join(" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
