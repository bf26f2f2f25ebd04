"""Writing a result into the user's folder: all of it or none, and never over their edits."""

import os
import secrets
import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.tree import Tree, parents
from selfcorrect.project.reader import Snapshot, read_file
from selfcorrect_sandboxes import File


class EditedMeanwhile(Exception):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(", ".join(paths))


def edited_since(snapshot: Snapshot, paths: Iterable[str]) -> list[str]:
    """Those of `paths` that are no longer on disk as they were read."""

    def is_edited(path: str) -> bool:
        if path not in snapshot.tree:
            return snapshot.reserves(path)
        try:
            moved = any((snapshot.root / folder).is_symlink() for folder in parents(path))
            return moved or read_file(snapshot.root / path) != snapshot.tree[path]
        except OSError:
            return True

    return [path for path in paths if is_edited(path)]


def write_changes(snapshot: Snapshot, result: Tree) -> list[str]:
    """Everything that can fail for want of space happens before the first file is replaced."""
    changes = result.changes_from(snapshot.tree)
    if edited := edited_since(snapshot, changes):
        raise EditedMeanwhile(edited)
    try:
        with ExitStack() as leftovers, ExitStack() as undo:
            staged = {}
            for path in changes:
                if path in result:
                    _make_folders(snapshot.root, path, undo)
                    staged[path] = _stage(snapshot.root / path, result[path], undo)
            for path in changes:
                _swap(snapshot.root / path, staged.get(path), undo, leftovers)
            undo.pop_all()
    except OSError as error:
        raise EnvironmentFailure(
            f"Cannot write the result into {snapshot.root}: {error.strerror}. Nothing was changed; mend that and retry."
        ) from None
    return changes


def _make_folders(root: Path, path: str, undo: ExitStack) -> None:
    for folder in (root / name for name in parents(path)):
        if not folder.exists():
            folder.mkdir()
            undo.callback(folder.rmdir)


def _beside(target: Path) -> Path:
    return target.with_name(f".selfcorrect-{secrets.token_hex(6)}.tmp")


def _stage(target: Path, file: File, undo: ExitStack) -> Path:
    staged = _beside(target)
    undo.callback(staged.unlink, missing_ok=True)
    if file.link:
        staged.symlink_to(os.fsdecode(file.data))
        return staged
    with staged.open("xb") as stream:
        stream.write(file.data)
        stream.flush()
        os.fsync(stream.fileno())
    if target.is_file():
        shutil.copymode(target, staged)
    mode = staged.stat().st_mode
    if file.executable != bool(mode & 0o100):
        staged.chmod(mode | (mode & 0o444) >> 2 if file.executable else mode & ~0o111)
    if hasattr(os, "chown"):
        # Under sudo, what is written must still belong to the project's owner.
        owner = (target if target.exists() else target.parent).stat()
        with suppress(PermissionError):
            os.chown(staged, owner.st_uid, owner.st_gid)
    return staged


def _swap(target: Path, staged: Path | None, undo: ExitStack, leftovers: ExitStack) -> None:
    if os.path.lexists(target):
        backup = _beside(target)
        leftovers.callback(backup.unlink, missing_ok=True)
        try:
            os.link(target, backup, follow_symlinks=False)
        except (OSError, NotImplementedError):  # a file system without hard links
            shutil.copy2(target, backup, follow_symlinks=False)
        undo.callback(os.replace, backup, target)
    else:
        undo.callback(target.unlink, missing_ok=True)
    if staged:
        os.replace(staged, target)
    else:
        target.unlink()
