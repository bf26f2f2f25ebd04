"""Writing a result into the user's folder: all of it or none, and never over their edits.

What writing a result does to a folder, beyond what trees can tell.
"""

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
from selfcorrect.project.reader import STATE_FOLDER, ProjectSnapshot, read_file
from selfcorrect_sandboxes import File


@dataclass(frozen=True)
class WriteFootprint:
    paths: tuple[str, ...] = ()
    """Created, changed or deleted. A file that was only withheld from the run is not among them."""
    folders: tuple[str, ...] = ()
    """Created."""
    modes: Mapping[str, int] = field(default_factory=dict)
    """The permissions that files had. A tree knows only whether they are executable."""

    @classmethod
    def measure(cls, snapshot: ProjectSnapshot, result: Tree) -> "WriteFootprint":
        """To be taken before `result` is written."""
        paths, modes = result.changes_from(snapshot.tree), {}
        for path in paths:
            with suppress(OSError):
                if stat.S_ISREG(mode := (snapshot.root / path).lstat().st_mode):
                    modes[path] = stat.S_IMODE(mode)
        needed = {folder for path in paths if path in result for folder in parent_folders(path)}
        return cls(tuple(paths), tuple(sorted(name for name in needed if not (snapshot.root / name).exists())), modes)


class ConcurrentEditError(Exception):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(", ".join(paths))
        self.paths = paths


def find_edited_paths(snapshot: ProjectSnapshot, paths: Iterable[str]) -> list[str]:
    """Those of `paths` that are no longer on disk as they were read."""

    def is_edited(path: str) -> bool:
        try:
            if any((snapshot.root / folder).is_symlink() for folder in parent_folders(path)):
                return True
            return _on_disk(snapshot.root / path) not in [
                tree.get(path) for tree in (snapshot.tree, *snapshot.own_writes)
            ]
        except OSError:
            return True

    return [path for path in paths if is_edited(path)]


def check_unedited(snapshot: ProjectSnapshot, result: Tree) -> set[str]:
    """The paths that writing `result` touches, unless the user has edited one."""
    touched = {path for tree in (result, *snapshot.own_writes) for path in tree.changes_from(snapshot.tree)}
    if edited := find_edited_paths(snapshot, sorted(touched)):
        raise ConcurrentEditError(edited)
    return touched


def write_changes(snapshot: ProjectSnapshot, result: Tree, modes: Mapping[str, int] | None = None) -> list[str]:
    """Everything that can fail for want of space happens before the first file is replaced."""
    touched = check_unedited(snapshot, result)
    try:
        due = [path for path in sorted(touched) if _on_disk(snapshot.root / path) != result.get(path)]
        with ExitStack() as leftovers, ExitStack() as undo:
            staged = {}
            for path in due:
                if path in result:
                    _make_folders(snapshot.root, path, undo)
                    staged[path] = _stage(
                        snapshot.root / path, result[path], _temporary_path(snapshot.root, path), undo
                    )
                    if modes and path in modes and not result[path].link:
                        staged[path].chmod(modes[path] & 0o777)
            for path in due:
                _swap(snapshot.root / path, staged.get(path), _temporary_path(snapshot.root, path), undo, leftovers)
            undo.pop_all()
    except OSError as error:
        raise EnvironmentFailure(
            f"Cannot write the result into {snapshot.root}: {error.strerror}. Nothing was changed; mend that and retry."
        ) from None
    return result.changes_from(snapshot.tree)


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
    """A free name on the target's file system: in the state folder if possible, where a kill leaves no litter."""
    folder, state = (root / path).parent, root / STATE_FOLDER
    if state.is_dir() and state.stat().st_dev == folder.stat().st_dev:
        folder = state
    return folder / f".selfcorrect-{secrets.token_hex(6)}.tmp"


def _stage(target: Path, file: File, staged: Path, undo: ExitStack) -> Path:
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


def _swap(target: Path, staged: Path | None, backup: Path, undo: ExitStack, leftovers: ExitStack) -> None:
    if os.path.lexists(target):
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
