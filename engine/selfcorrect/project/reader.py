"""The user's folder as a tree.

Which folder is the project.
"""

import os
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from pathspec import GitIgnoreSpec

from selfcorrect.config.documents import MAX_DOCUMENT_BYTES
from selfcorrect.config.field_types import is_glob
from selfcorrect.core import source
from selfcorrect.core.errors import UsageError
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.project.credentials import is_private_file, register_tree_secrets
from selfcorrect.project.git.repository import list_git_files
from selfcorrect_sandboxes import File

StrPath = str | os.PathLike[str]


def resolve_project_root(folder: Path, *, may_create: bool = False) -> Path:
    folder = folder.expanduser().resolve()
    if not folder.is_dir() and (folder.exists() or not may_create):
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {problem}. Name the project's folder.")
    if folder in _non_project_folders():
        raise UsageError(f"{folder} is not a project. Give the project a folder of its own, and name that (--dir DIR).")
    return folder


def _non_project_folders() -> set[Path]:
    home = Path.home()
    folders = {
        home,
        *home.parents,
        *(home / name for name in ("Downloads", "Desktop", "Documents")),
        platformdirs.user_downloads_path(),
        platformdirs.user_desktop_path(),
        platformdirs.user_documents_path(),
        Path(tempfile.gettempdir()),
    }
    return {folder.resolve() for folder in folders}


MAX_FILES = 20_000
MAX_BYTES = 200 * 1024 * 1024
STATE_FOLDER = ".selfcorrect"

IGNORED_NAMES = frozenset({
    STATE_FOLDER, ".git", ".hg", ".svn", "__pycache__", "node_modules", ".venv", ".tox", ".nox",
    ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store",
})  # fmt: skip

_Rules = tuple[tuple[str, GitIgnoreSpec], ...]


@dataclass(frozen=True)
class ProjectSnapshot:
    root: Path
    tree: Tree
    private_files: tuple[str, ...] = ()
    """Paths that were left out for holding credentials."""
    own_writes: tuple[Tree, ...] = ()
    """What this run wrote before it was resumed. On disk, that counts as its own and not as the user's edits."""

    def is_reserved(self, path: str) -> bool:
        """Whether a path is closed to authors: it is tool state, or something that was not read stands there."""
        if {name.lower() for name in IGNORED_NAMES}.intersection(path.lower().split("/")):
            return True
        if any(path in tree for tree in (self.tree, *self.own_writes)):
            return False
        through = [self.root / folder for folder in parent_folders(path)]
        return os.path.lexists(self.root / path) or any(step.is_symlink() or step.is_file() for step in through)


def read_project(root: Path) -> ProjectSnapshot:
    if not root.exists():
        return ProjectSnapshot(root, Tree())
    try:
        listing = _list_within_limits(root)
        files = {path: read_file(root / path) for path in listing}
    except OSError as error:
        raise UsageError(
            f"Cannot read {error.filename}: {error.strerror}. Mend that, or list it in .gitignore."
        ) from None
    secrets = tuple(path for path, file in files.items() if is_private_file(path, file.data, tracked=listing[path]))
    register_tree_secrets(files)
    return ProjectSnapshot(root, Tree(files).without(secrets), secrets)


def read_file(path: Path) -> File:
    if path.is_symlink():
        return File(os.fsencode(os.readlink(path)), link=True)
    return File(path.read_bytes(), executable=bool(path.stat().st_mode & stat.S_IXUSR))


def _list_within_limits(root: Path) -> dict[str, bool]:
    """Counts before anything is read, so that a huge folder is refused quickly."""
    listing: dict[str, bool] = {}
    size = 0
    for path, tracked in _list(root):
        status = (root / path).lstat()
        if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            listing[path] = tracked
            size += status.st_size
        if len(listing) > MAX_FILES or size > MAX_BYTES:
            raise UsageError(
                f"{root} holds more than {MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB. "
                "Name the project's own folder, or list what its checks do not need in .gitignore."
            )
    return listing


def _list(root: Path) -> Iterator[tuple[str, bool]]:
    listed = list_git_files(root)
    if listed is None:
        yield from ((path, False) for path in _walk(root, "", ()))
        return
    folders = {folder for path in listed for folder in parent_folders(path)}
    closed = {folder for folder in folders if is_virtualenv(root / folder) or (root / folder).is_symlink()}
    for path, tracked in listed.items():
        full = root / path
        if (
            IGNORED_NAMES.intersection(path.split("/"))
            or closed.intersection(parent_folders(path))
            or not os.path.lexists(full)
        ):
            continue
        if full.is_symlink() or not full.is_dir():
            yield path, tracked
        elif (full / ".git").exists():  # a submodule, or a repository inside this one
            yield from ((f"{path}/{inner}", known) for inner, known in _list(full))


def _walk(folder: Path, prefix: str, rules: _Rules) -> Iterator[str]:
    if (ignore := folder / ".gitignore").is_file():
        if ignore.stat().st_size > MAX_DOCUMENT_BYTES:
            raise UsageError(f"{ignore} is larger than 1 MiB. Shorten it.")
        rules = (*rules, (prefix, _patterns(source.decode(ignore.read_bytes()))))
    with os.scandir(folder) as entries:
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            path = prefix + entry.name + ("/" if is_folder else "")
            if entry.name in IGNORED_NAMES or _is_ignored(path, rules):
                continue
            if not is_folder:
                yield path
            elif not is_virtualenv(Path(entry)):
                yield from _walk(Path(entry), path, rules)


def _patterns(text: str) -> GitIgnoreSpec:
    return GitIgnoreSpec.from_lines(filter(is_glob, text.splitlines()))  # git passes over the other lines too


def _is_ignored(path: str, rules: _Rules) -> bool:
    verdicts = (spec.check_file(path.removeprefix(prefix)).include for prefix, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def is_virtualenv(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
