"""Deleting folders of any depth and with any permissions, without following links."""

import os
from collections.abc import Container
from contextlib import suppress


def empty_folder(folder: str, keep: Container[str] = ()) -> None:
    """Delete everything in `folder` except mount points and the names in `keep`.

    Subfolders are moved up to the top instead of being entered, so neither paths nor the stack grow.
    """
    with suppress(PermissionError):  # a mount point that is not ours, which a job could not change either
        os.chmod(folder, 0o1777 if os.path.ismount(folder) else 0o700)
    paths = (f"{folder}/{name}" for name in os.listdir(folder) if name not in keep)
    pending = [path for path in paths if not os.path.ismount(path)]
    while pending:
        path = pending.pop()
        if not _is_folder(path):
            os.unlink(path)
            continue
        os.chmod(path, 0o700)
        for name in os.listdir(path):
            inner = f"{path}/{name}"
            if _is_folder(inner):
                os.chmod(inner, 0o700)
                pending.append(f"{folder}/{os.urandom(8).hex()}")
                os.rename(inner, pending[-1])
            else:
                os.unlink(inner)
        os.rmdir(path)


def remove_tree(folder: str) -> None:
    """Delete `folder` and its contents, as far as possible, and ignore errors."""
    with suppress(OSError):
        if _is_folder(folder):
            empty_folder(folder)
            os.rmdir(folder)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
