"""Confining the paths that a client gives to the folder that the server was started for."""

import os
from dataclasses import dataclass
from pathlib import Path

from selfcorrect.config.documents import MAX_DOCUMENT_BYTES
from selfcorrect.config.load import PROJECT_FILE
from selfcorrect.core.errors import UsageError
from selfcorrect.project.credentials import is_credential_file, is_hidden_from_models
from selfcorrect.project.git.repository import find_work_tree
from selfcorrect.project.limits import STATE_FOLDER

_RESERVED_NAMES = frozenset({".git", STATE_FOLDER})


@dataclass(frozen=True)
class ServedFolder:
    """The folder that the server may use. Each method returns a real path inside it, or raises `UsageError`."""

    root: Path
    """A real path."""

    def resolve(self, name: str) -> Path:
        """Return the path that `name` leads to from the root, with all links followed. It need not exist."""
        try:
            path = Path(os.path.realpath(self.root / name))
        except (OSError, ValueError):
            raise UsageError(f"{name!r} is not a path. Give one from the top of {self.root}.") from None
        # A link that is left is part of a loop, after which `realpath` follows no others.
        if not path.is_relative_to(self.root) or any(map(os.path.islink, (path, *path.parents))):
            raise UsageError(f"{name} does not lead to a place inside {self.root}, which is all that this server uses.")
        if reserved := _RESERVED_NAMES.intersection(part.lower() for part in path.relative_to(self.root).parts):
            raise UsageError(f"{name} is in {min(reserved)}, which is not part of the project. Name another path.")
        return path

    def project(self, name: str) -> Path:
        """Return a project's folder. Neither its settings files nor a `.git` below the root may lead outside."""
        path = self.resolve(name)
        relative = path.relative_to(self.root)
        for file in (PROJECT_FILE, "pyproject.toml"):
            self.resolve(str(relative / file))
        # As the top of a project, such a folder would lose the name by which its files are withheld.
        if is_credential_file(f"{relative.as_posix()}/file", b""):
            raise UsageError(f"{name} holds credentials, so it cannot be a project. Name another folder.")
        if (top := find_work_tree(path)) and top != self.root and top.is_relative_to(self.root):
            self._check_repository(top)
        return path

    def document(self, name: str) -> Path:
        """Return a file whose text may be sent to a model."""
        path = self.resolve(name)
        if not os.path.isfile(path):
            raise UsageError(f"{name} is not a file. Write it first, and give its path from the top of {self.root}.")
        try:
            with path.open("rb") as stream:
                data = stream.read(MAX_DOCUMENT_BYTES)
        except OSError as error:
            raise UsageError(f"Cannot read {name}: {error.strerror}. Name a readable text file.") from None
        if is_hidden_from_models(path.relative_to(self.root).as_posix(), data):
            raise UsageError(f"{name} holds credentials, so no model may see it. Name another file.")
        return path

    def _check_repository(self, top: Path) -> None:
        """Refuse a checkout whose commits are outside. A submodule or worktree of the root's repository is fine."""
        own_top = find_work_tree(self.root)
        allowed = (self.root, _find_commits(own_top)) if own_top else (self.root,)
        if not any(map(_find_commits(top).is_relative_to, allowed)):
            raise UsageError(f"{top / '.git'} does not lead to a repository inside {self.root}. Name another folder.")


def _find_commits(top: Path) -> Path:
    """Return the real git directory of the checkout `top`. A submodule and a worktree name theirs in a file."""
    git_dir = top / ".git"
    git_dir = top / _read_path(git_dir).removeprefix("gitdir: ") if os.path.isfile(git_dir) else git_dir
    return Path(os.path.realpath(git_dir / _read_path(git_dir / "commondir")))


def _read_path(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes()).partition("\0")[0].strip() if file.is_file() else ""
    except OSError:
        return ""
