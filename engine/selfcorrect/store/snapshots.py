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
_LINK = re.compile(rb"^(tree|parent) (\w{40})$", re.M)
_ENTRY = re.compile(rb"(\d+) ([^\0/]+)\0(.{20})", re.S)


class SnapshotRepository:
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
        reference = self._folder / "refs/heads" / branch
        parent = f"parent {reference.read_text().strip()}\n" if reference.exists() else ""
        who = f"selfcorrect <> {int(time.time())} +0000"
        body = f"tree {self._tree(tree).hex()}\n{parent}author {who}\ncommitter {who}\n\n{message}\n"
        commit = self._store(b"commit", body.encode()).hex()
        staged = reference.with_suffix(".lock")
        staged.write_bytes(f"{commit}\n".encode())
        staged.replace(reference)
        return commit

    def read(self, commit: str) -> Tree:
        try:
            root = self._load(bytes.fromhex(commit)).partition(b"\n")[0].removeprefix(b"tree ")
            return Tree(dict(self._files(bytes.fromhex(root.decode()), "")))
        except (ODBError, OSError, ValueError, zlib.error) as error:
            raise store_error(self._folder, error) from None

    def history(self, branch: str) -> Iterator[str]:
        """Yield the commits of a branch, the latest first."""
        try:
            commit: str | None = (self._folder / "refs/heads" / branch).read_text().strip()
            while commit:
                yield commit
                links = dict(_LINK.findall(self._load(bytes.fromhex(commit)).partition(b"\n\n")[0]))
                commit = links.get(b"parent", b"").decode()
        except (ODBError, OSError, ValueError, zlib.error) as error:
            raise store_error(self._folder, error) from None

    def file_contents(self, branch: str) -> Iterator[str]:
        """The content of every file that a run's commits hold, each version once."""
        tip = (self._folder / "refs/heads" / branch).read_text().strip()
        for name in self.reachable([tip]):
            stream = self._objects.stream(bytes.fromhex(name))
            if stream.type == b"blob" and not source.is_binary(data := bytes(stream.read())):
                yield source.decode(data)

    def reachable(self, commits: Iterable[str]) -> set[str]:
        """Every object that these commits and their ancestors need."""
        found, pending = set[str](), [(commit, True) for commit in commits]
        try:
            while pending:
                name, is_commit = pending.pop()
                if name in found:
                    continue
                found.add(name)
                data = self._load(bytes.fromhex(name))
                if is_commit:
                    links = _LINK.findall(data.partition(b"\n\n")[0])
                    pending += [(sha.decode(), kind == b"parent") for kind, sha in links]
                else:
                    entries = _ENTRY.findall(data)
                    found.update(sha.hex() for mode, _, sha in entries if mode != _FOLDER_MODE)
                    pending += [(sha.hex(), False) for mode, _, sha in entries if mode == _FOLDER_MODE]
        except (ODBError, OSError, ValueError, zlib.error) as error:
            raise store_error(self._folder, error) from None
        return found

    def _files(self, tree: bytes, prefix: str) -> Iterator[tuple[str, File]]:
        for mode, name, sha in _ENTRY.findall(self._load(tree)):
            if name.lower() in (b".", b"..", b".git") or (os.sep != "/" and os.sep.encode() in name):
                raise ValueError(f"it holds a file named {name!r}")
            path = prefix + os.fsdecode(name)
            if mode == _FOLDER_MODE:
                yield from self._files(sha, f"{path}/")
            else:
                yield path, File(self._load(sha), executable=mode == b"100755", link=mode == b"120000")

    def _load(self, sha: bytes) -> bytes:
        return bytes(self._objects.stream(sha).read())

    def _tree(self, files: Mapping[str, File]) -> bytes:
        folders: defaultdict[str, dict[str, File]] = defaultdict(dict)
        entries = []
        for path, file in files.items():
            name, _, rest = path.partition("/")
            if rest:
                folders[name][rest] = file
            else:
                mode = b"120000" if file.link else b"100755" if file.executable else b"100644"
                entries.append((os.fsencode(name), mode, self._blob(file.data)))
        entries += [(os.fsencode(name), _FOLDER_MODE, self._tree(inner)) for name, inner in folders.items()]
        entries.sort(key=lambda entry: entry[0] + b"/" * (entry[1] == _FOLDER_MODE))
        return self._store(b"tree", b"".join(b"%s %s\0%s" % (mode, name, sha) for name, mode, sha in entries))

    def _blob(self, data: bytes) -> bytes:
        if data not in self._blobs:
            self._blobs[data] = self._store(b"blob", data)
        return self._blobs[data]

    def _store(self, kind: bytes, data: bytes) -> bytes:
        return bytes(self._objects.store(IStream(kind, len(data), BytesIO(data))).binsha)
