"""A private git repository with a commit for each attempt.

Objects are written directly, so it needs no git program, and no hook or filter can alter a byte.
"""

import os
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from io import BytesIO
from pathlib import Path

from gitdb import IStream, LooseObjectDB
from gitdb.exc import ODBError

from selfcorrect.core import source
from selfcorrect.core.tree import Tree
from selfcorrect.store.database import store_error
from selfcorrect_sandboxes import File

_FOLDER_MODE = b"40000"
_FILE_MODE = b"100644"
_EXECUTABLE_MODE = b"100755"
_LINK_MODE = b"120000"
_COMMIT_HEADER = re.compile(rb"^(tree|parent) (\w{40})$", re.M)
_TREE_ENTRY = re.compile(rb"(\d+) ([^\0/]+)\0(.{20})", re.S)


class SnapshotRepository:
    """A bare git repository with a branch for each run. It is created if it does not exist."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for name in ("objects", "refs/heads"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        if not (folder / "HEAD").exists():
            (folder / "config").write_bytes(b"[core]\n\trepositoryformatversion = 0\n\tbare = true\n")
            (folder / "HEAD").write_bytes(b"ref: refs/heads/main\n")
        self._objects = LooseObjectDB(str(folder / "objects"))
        self._blobs: dict[bytes, bytes] = {}

    def commit(self, branch: str, tree: Tree, message: str) -> str:
        """Add a commit of `tree` to a branch, and return the commit's id."""
        reference = self._folder / "refs/heads" / branch
        parent = f"parent {reference.read_text().strip()}\n" if reference.exists() else ""
        identity = f"selfcorrect <> {int(time.time())} +0000"
        body = f"tree {self._store_tree(tree).hex()}\n{parent}author {identity}\ncommitter {identity}\n\n{message}\n"
        commit = self._store(b"commit", body.encode()).hex()
        staged = reference.with_suffix(".lock")
        staged.write_bytes(f"{commit}\n".encode())
        staged.replace(reference)
        return commit

    def read(self, commit: str) -> Tree:
        """Return the files of a commit."""
        try:
            root = self._load(bytes.fromhex(commit)).partition(b"\n")[0].removeprefix(b"tree ")
            return Tree(dict(self._read_files(bytes.fromhex(root.decode()), "")))
        except (ODBError, OSError, ValueError, zlib.error) as error:
            raise store_error(self._folder, error) from None

    def history(self, branch: str) -> Iterator[str]:
        """Yield the commits of a branch, the latest first."""
        try:
            commit: str | None = (self._folder / "refs/heads" / branch).read_text().strip()
            while commit:
                yield commit
                headers = dict(_COMMIT_HEADER.findall(self._load(bytes.fromhex(commit)).partition(b"\n\n")[0]))
                commit = headers.get(b"parent", b"").decode()
        except (ODBError, OSError, ValueError, zlib.error) as error:
            raise store_error(self._folder, error) from None

    def file_contents(self, branch: str) -> Iterator[str]:
        """Yield the content of every text file in a branch's commits, each version once."""
        tip = (self._folder / "refs/heads" / branch).read_text().strip()
        for name in self.reachable([tip]):
            stream = self._objects.stream(bytes.fromhex(name))
            if stream.type == b"blob" and not source.is_binary(data := bytes(stream.read())):
                yield source.decode(data)

    def reachable(self, commits: Iterable[str]) -> set[str]:
        """Return the ids of all objects that these commits and their ancestors need."""
        visited, pending = set[str](), [(commit, True) for commit in commits]
        try:
            while pending:
                name, is_commit = pending.pop()
                if name in visited:
                    continue
                visited.add(name)
                data = self._load(bytes.fromhex(name))
                if is_commit:
                    headers = _COMMIT_HEADER.findall(data.partition(b"\n\n")[0])
                    pending += [(sha.decode(), kind == b"parent") for kind, sha in headers]
                else:
                    entries = _TREE_ENTRY.findall(data)
                    visited.update(sha.hex() for mode, _, sha in entries if mode != _FOLDER_MODE)
                    pending += [(sha.hex(), False) for mode, _, sha in entries if mode == _FOLDER_MODE]
        except (ODBError, OSError, ValueError, zlib.error) as error:
            raise store_error(self._folder, error) from None
        return visited

    def _read_files(self, tree: bytes, prefix: str) -> Iterator[tuple[str, File]]:
        for mode, name, sha in _TREE_ENTRY.findall(self._load(tree)):
            if name.lower() in (b".", b"..", b".git") or (os.sep != "/" and os.sep.encode() in name):
                raise ValueError(f"it holds a file named {name!r}")
            path = prefix + os.fsdecode(name)
            if mode == _FOLDER_MODE:
                yield from self._read_files(sha, f"{path}/")
            else:
                yield path, File(self._load(sha), executable=mode == _EXECUTABLE_MODE, link=mode == _LINK_MODE)

    def _load(self, sha: bytes) -> bytes:
        return bytes(self._objects.stream(sha).read())

    def _store_tree(self, files: Mapping[str, File]) -> bytes:
        folders: defaultdict[str, dict[str, File]] = defaultdict(dict)
        entries = []
        for path, file in files.items():
            name, _, rest = path.partition("/")
            if rest:
                folders[name][rest] = file
            else:
                entries.append((os.fsencode(name), _git_mode(file), self._store_blob(file.data)))
        entries += [(os.fsencode(name), _FOLDER_MODE, self._store_tree(inner)) for name, inner in folders.items()]
        # Git sorts a folder as if its name ended in a slash.
        entries.sort(key=lambda entry: entry[0] + b"/" if entry[1] == _FOLDER_MODE else entry[0])
        return self._store(b"tree", b"".join(b"%s %s\0%s" % (mode, name, sha) for name, mode, sha in entries))

    def _store_blob(self, data: bytes) -> bytes:
        if data not in self._blobs:
            self._blobs[data] = self._store(b"blob", data)
        return self._blobs[data]

    def _store(self, kind: bytes, data: bytes) -> bytes:
        return bytes(self._objects.store(IStream(kind, len(data), BytesIO(data))).binsha)


def _git_mode(file: File) -> bytes:
    if file.link:
        return _LINK_MODE
    return _EXECUTABLE_MODE if file.executable else _FILE_MODE
