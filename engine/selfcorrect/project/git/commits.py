"""Builds commits in the user's repository through a temporary index, which leaves the user's index untouched."""

import hashlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from selfcorrect.core.redaction import redact
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.project.credentials import is_private_file
from selfcorrect.project.git.objects import EXECUTABLE_MODE, FILE_MODE, LINK_MODE, SUBMODULE_MODE
from selfcorrect.project.git.repository import BranchRefused, UserRepository
from selfcorrect.project.limits import IGNORED_NAMES
from selfcorrect_sandboxes import File

_FALLBACK_IDENTITY = {"NAME": "selfcorrect", "EMAIL": "selfcorrect@invalid"}


class CommitBuilder:
    """Builds a chain of commits.

    `tip` is the latest one. No branch is moved.

    Args:
        repository: The repository to write to.
        parent: The commit to start from.
        working_tree: The project's files as they were read from disk.
        index: A path for the temporary index.
    """

    def __init__(self, repository: UserRepository, parent: str, working_tree: Tree, index: Path) -> None:
        self.tip = parent
        self._repository, self._working_tree = repository, working_tree
        self._prefix = os.fsdecode(repository.git("rev-parse", "--show-prefix"))
        self._variables = {"GIT_INDEX_FILE": str(index)}
        for role in ("AUTHOR", "COMMITTER"):
            if repository.try_git("var", f"GIT_{role}_IDENT") is None:
                self._variables |= {f"GIT_{role}_{key}": value for key, value in _FALLBACK_IDENTITY.items()}
        self._committed: dict[str, tuple[str, str]] = {}
        for entry in filter(None, self._git("ls-tree", "-r", "-z", parent).split("\0")):
            metadata, _, path = entry.partition("\t")
            mode, _, blob = metadata.split()
            self._committed[path] = mode, blob
        self._git("read-tree", parent)

    def check_committable(self, paths: Collection[str]) -> None:
        """Raise `BranchRefused` if one of `paths` is in a nested repository or needs a git filter."""
        if nested := [path for path in paths if self._is_nested(path)]:
            raise BranchRefused(f"{nested[0]} belongs to another repository within this one.")
        # A repository's filters are never run, and without its filter a file might be committed unencrypted.
        if filtered := self._paths_with_filter(paths):
            raise BranchRefused(f"{min(filtered)} needs a git filter, and selfcorrect runs none.")

    def uncommitted_paths(self) -> list[str]:
        """Return the paths at which the working tree differs from the parent commit.

        `git status` is not used: it would run filters, and would describe the folder as it is now, not as it was read.
        """
        root = self._repository.root
        differing = [path for path in self._working_tree if not self._is_committed(path) and not self._is_nested(path)]
        filtered = self._paths_with_filter(differing) & self._committed.keys()
        deleted = [
            path for path in self._committed if path not in self._working_tree and not os.path.lexists(root / path)
        ]
        return sorted({*differing, *deleted} - filtered)

    def committed_files(self, paths: Iterable[str]) -> dict[str, File]:
        """Read `paths` from the parent commit, skipping missing, ignored and private files and submodules."""
        files = {}
        for path in paths:
            mode, blob = self._committed.get(path, (SUBMODULE_MODE, ""))
            if mode != SUBMODULE_MODE and IGNORED_NAMES.isdisjoint(path.split("/")):
                data = self._repository.blob(blob)
                if not is_private_file(path, data, tracked=True):
                    files[path] = File(data, executable=mode == EXECUTABLE_MODE, link=mode == LINK_MODE)
        return files

    def commit(self, tree: Tree, paths: Iterable[str], message: str) -> bool:
        """Commit `paths` as they are in `tree`. Return False, and make no commit, if nothing changed."""
        entries = (f"{self._index_entry(path, tree.get(path))}\t{self._prefix}{path}\0" for path in paths)
        self._git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(entries)))
        tree_id = self._git("write-tree")
        if tree_id == self._git("rev-parse", f"{self.tip}^{{tree}}"):
            return False
        self.tip = self._git("commit-tree", "--no-gpg-sign", "-p", self.tip, tree_id, stdin=redact(message).encode())
        return True

    def _index_entry(self, path: str, file: File | None) -> str:
        """Store `file`, and return its mode and id for `git update-index`. None removes the path."""
        if file is None:
            return f"0 {'0' * len(self.tip)}"
        is_verbatim = file.link
        if path in self._committed and not file.link and b"\0" not in file.data:
            # Like `git add`, leave the line endings alone in a file that was committed with CRLF.
            is_verbatim = "\r\n" in self._git("cat-file", "blob", self._committed[path][1])
        conversion = "--no-filters" if is_verbatim else f"--path={path}"
        blob = self._git("hash-object", "-w", "--stdin", conversion, stdin=file.data)
        return f"{self._mode(path, file)} {blob}"

    def _mode(self, path: str, file: File) -> str:
        if file.link:
            return LINK_MODE
        on_disk = self._working_tree.get(path)
        if path in self._committed and on_disk and not on_disk.link and on_disk.executable == file.executable:
            # Some file systems invent modes, so keep the committed one unless the run changed it.
            committed_mode = self._committed[path][0]
            if committed_mode != LINK_MODE:
                return committed_mode
        return EXECUTABLE_MODE if file.executable else FILE_MODE

    def _is_committed(self, path: str) -> bool:
        """Return whether the parent commit has the file as it is on disk, or the same with LF line endings."""
        if path not in self._committed:
            return False
        data = self._working_tree[path].data
        algorithm = "sha1" if len(self.tip) == 40 else "sha256"
        for content in (data, data.replace(b"\r\n", b"\n")):
            blob = hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content), usedforsecurity=False)
            if blob.hexdigest() == self._committed[path][1]:
                return True
        return False

    def _is_nested(self, path: str) -> bool:
        return any(
            self._committed.get(folder, ("", ""))[0] == SUBMODULE_MODE
            or (self._repository.root / folder / ".git").exists()
            for folder in parent_folders(path)
        )

    def _paths_with_filter(self, paths: Iterable[str]) -> set[str]:
        names = os.fsencode("".join(f"{path}\0" for path in paths))
        fields = self._git("check-attr", "-z", "--stdin", "filter", stdin=names).split("\0")
        values = zip(fields[::3], fields[2::3], strict=False)
        return {path for path, value in values if value not in ("unspecified", "unset")}

    def _git(self, *arguments: str, stdin: bytes = b"") -> str:
        output = self._repository.git(*arguments, stdin=stdin, **self._variables)
        return output.decode(errors="surrogateescape")
