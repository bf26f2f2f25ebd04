"""Writes a result into the user's folder: completely or not at all, and never over the user's edits."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.project.limits import STATE_FOLDER
from selfcorrect.project.reader import ProjectSnapshot, read_file
from selfcorrect_sandboxes import File


@dataclass(frozen=True)
class WriteFootprint:
    """What writing a result changes in a folder, which is needed to undo it. It is stored by field name."""

    paths: tuple[str, ...] = ()
    """The files that are created, changed or deleted. Files that were only withheld from the run are not listed."""
    folders: tuple[str, ...] = ()
    """The folders that are created."""
    modes: Mapping[str, int] = field(default_factory=dict)
    """The permissions that the files had. A tree records only whether a file is executable."""

    @classmethod
    def measure(cls, snapshot: ProjectSnapshot, result: Tree) -> "WriteFootprint":
        """Work out the footprint of writing `result`. Call this before it is written."""
        paths = result.changes_from(snapshot.tree)
        modes = {}
        for path in paths:
            with suppress(OSError):
                mode = (snapshot.root / path).lstat().st_mode
                if stat.S_ISREG(mode):
                    modes[path] = stat.S_IMODE(mode)
        folders = {folder for path in paths if path in result for folder in parent_folders(path)}
        new_folders = sorted(folder for folder in folders if not (snapshot.root / folder).exists())
        return cls(paths=tuple(paths), folders=tuple(new_folders), modes=modes)


class ConcurrentEditError(Exception):
    """The user has edited `paths` since they were read, so the result cannot be written."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(", ".join(paths))
        self.paths = paths


def write_changes(snapshot: ProjectSnapshot, result: Tree, modes: Mapping[str, int] | None = None) -> list[str]:
    """Write `result` into the snapshot's folder, and return the paths that differ from the snapshot.

    All files are staged before the first is replaced, and a failure rolls everything back.

    Args:
        snapshot: The project as it was read.
        result: The tree to write.
        modes: Permissions to set, by path.

    Raises:
        ConcurrentEditError: The user has edited a file that would be written.
        EnvironmentFailure: Writing failed, and nothing was changed.
    """
    touched = check_unedited(snapshot, result)
    try:
        pending = [path for path in sorted(touched) if _on_disk(snapshot.root / path) != result.get(path)]
        with ExitStack() as backups, ExitStack() as undo:
            staged = {}
            for path in pending:
                if path in result:
                    _make_folders(snapshot.root, path, undo)
                    staged[path] = _stage(
                        snapshot.root / path, result[path], _temporary_path(snapshot.root, path), undo
                    )
                    if modes and path in modes and not result[path].link:
                        staged[path].chmod(modes[path] & 0o777)
            for path in pending:
                _replace_file(
                    snapshot.root / path, staged.get(path), _temporary_path(snapshot.root, path), undo, backups
                )
            undo.pop_all()
    except OSError as error:
        raise EnvironmentFailure(
            f"Cannot write the result into {snapshot.root}: {error.strerror}. Nothing was changed; fix that and retry."
        ) from None
    return result.changes_from(snapshot.tree)


def find_edited_paths(snapshot: ProjectSnapshot, paths: Iterable[str]) -> list[str]:
    """Return those of `paths` that have changed on disk since the snapshot, other than by this run."""

    def is_edited(path: str) -> bool:
        try:
            if any((snapshot.root / folder).is_symlink() for folder in parent_folders(path)):
                return True
            expected = [tree.get(path) for tree in (snapshot.tree, *snapshot.own_writes)]
            return _on_disk(snapshot.root / path) not in expected
        except OSError:
            return True

    return [path for path in paths if is_edited(path)]


def check_unedited(snapshot: ProjectSnapshot, result: Tree) -> set[str]:
    """Return the paths that writing `result` touches, or raise `ConcurrentEditError` if the user edited one."""
    touched = {path for tree in (result, *snapshot.own_writes) for path in tree.changes_from(snapshot.tree)}
    if edited := find_edited_paths(snapshot, sorted(touched)):
        raise ConcurrentEditError(edited)
    return touched


def _on_disk(path: Path) -> File | None:
    try:
        return read_file(path)
    except FileNotFoundError:
        return None


def _make_folders(root: Path, path: str, undo: ExitStack) -> None:
    for folder in (root / name for name in parent_folders(path)):
        if not folder.exists():
            folder.mkdir()
            undo.callback(folder.rmdir)


def _temporary_path(root: Path, path: str) -> Path:
    """Return an unused path on the target's file system.

    The state folder is preferred, so that a killed process leaves nothing among the user's files.
    """
    folder, state = (root / path).parent, root / STATE_FOLDER
    if state.is_dir() and state.stat().st_dev == folder.stat().st_dev:
        folder = state
    return folder / f".selfcorrect-{secrets.token_hex(6)}.tmp"


def _stage(target: Path, file: File, staged: Path, undo: ExitStack) -> Path:
    """Write `file` to `staged`, with the permissions and owner that `target` should have."""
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


def _replace_file(target: Path, staged: Path | None, backup: Path, undo: ExitStack, backups: ExitStack) -> None:
    """Move `staged` to `target`, or delete `target` if it is None, and register how to undo that."""
    if os.path.lexists(target):
        backups.callback(backup.unlink, missing_ok=True)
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
