"""A project as a tree, read from git's objects under the rules for a folder on disk."""

import os
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, NamedTuple

from selfcorrect.core.errors import UsageError
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.project.credentials import is_private_file, register_tree_secrets
from selfcorrect.project.reader import IGNORED_NAMES, MAX_BYTES, MAX_FILES
from selfcorrect_sandboxes import File

if TYPE_CHECKING:
    from git import Git

_FOLDER, _EXECUTABLE, _LINK, _SUBMODULE = "040000", "100755", "120000", "160000"
# Folders and unread files count too: a few objects can spell out billions of paths.
_MAX_ENTRIES = 10 * MAX_FILES
_LFS_POINTER = re.compile(rb"version https://git-lfs\.github\.com/spec/v1\n(?:.*\n){0,9}oid sha256:")


@dataclass(frozen=True)
class CommitContents:
    tree: Tree
    secrets: tuple[str, ...]
    """Paths that were left out for holding credentials."""
    external: Mapping[str, str]
    """Submodules and LFS files, whose content is not in the repository, each with the id that stands for it."""
    secret_ids: Mapping[str, str]
    """Git's id for the content of each of the `secrets`, which tells whether it changed."""


class _Entry(NamedTuple):
    path: str
    mode: str
    id: str
    size: int


class GitObjectReader:
    """Trees from one reader share the bytes of the files that they have in common."""

    def __init__(self, git: "Git", folder: str) -> None:
        self._git = git
        self._folder = folder
        self._blobs: dict[str, bytes] = {}

    def read(self, revision: str, name: str) -> CommitContents:
        entries = _outside_environments(self._within_limits(revision, name))
        files = {
            entry.path: File(self._blob(entry.id), executable=entry.mode == _EXECUTABLE, link=entry.mode == _LINK)
            for entry in entries
            if entry.mode != _SUBMODULE
        }
        register_tree_secrets(files)
        secrets = tuple(path for path, file in files.items() if is_private_file(path, file.data, tracked=True))
        external = {
            entry.path: entry.id
            for entry in entries
            if entry.mode == _SUBMODULE or _LFS_POINTER.match(files[entry.path].data)
        }
        secret_ids = {entry.path: entry.id for entry in entries if entry.path in secrets}
        return CommitContents(Tree(files).without(secrets), secrets, external, secret_ids)

    def _blob(self, object_id: str) -> bytes:
        if object_id not in self._blobs:
            self._blobs[object_id] = self._git.get_object_data(object_id)[3]
        return self._blobs[object_id]

    def _within_limits(self, revision: str, name: str) -> list[_Entry]:
        """Counts before anything is read, so that a huge tree is refused quickly."""
        entries: list[_Entry] = []
        size = 0
        with closing(self._list(revision, name)) as listing:
            for seen, entry in enumerate(listing):
                parts = entry.path.split("/")
                if {"", ".", ".."}.intersection(parts):
                    raise UsageError(f"{name} holds the path {entry.path!r}, which git would not check out. Remove it.")
                if entry.mode != _FOLDER and not IGNORED_NAMES.intersection(parts):
                    entries.append(entry)
                    size += entry.size
                if len(entries) > MAX_FILES or size > MAX_BYTES or seen > _MAX_ENTRIES:
                    raise UsageError(
                        f"{name} holds more than {MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB. "
                        "Name the project's own folder, or take what its checks do not need out of git."
                    )
        return entries

    def _list(self, revision: str, name: str) -> Generator[_Entry, None, None]:
        from git.exc import CommandError

        incomplete = UsageError(f"{name} needs objects that this clone lacks. Clone it again without --filter.")
        only = [f":(literal){self._folder}"] if self._folder else []
        process = self._git.ls_tree("-r", "-t", "-l", "-z", "--full-tree", revision, "--", *only, as_process=True)
        try:
            for record in _records(process.stdout):
                about, _, path = os.fsdecode(record).partition("\t")
                mode, kind, object_id, size = about.split()
                if kind == "blob" and not size.isdigit():
                    raise incomplete
                if path.startswith(self._folder):
                    yield _Entry(path.removeprefix(self._folder), mode, object_id, int(size) if kind == "blob" else 0)
            process.wait()
        except CommandError:
            raise incomplete from None
        finally:
            process.proc.kill()


def _records(stream: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while chunk := stream.read(2**16):
        *whole, rest = (rest + chunk).split(b"\0")
        yield from whole


def _outside_environments(entries: list[_Entry]) -> list[_Entry]:
    marks = (re.match(r"(.+?)/(?:pyvenv\.cfg$|conda-meta/)", entry.path) for entry in entries)
    environments = {mark[1] for mark in marks if mark}
    return [entry for entry in entries if environments.isdisjoint(parent_folders(entry.path))]
