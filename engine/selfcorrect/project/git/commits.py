"""New commits in the user's repository, made through an index of our own."""

import hashlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from selfcorrect.core.redaction import redact
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.project.credentials import is_private_file
from selfcorrect.project.git.repository import BranchRefused, UserRepository
from selfcorrect.project.reader import IGNORED_NAMES
from selfcorrect_sandboxes import File

_SUBMODULE = "160000"
_FALLBACK_IDENTITY = {"NAME": "selfcorrect", "EMAIL": "selfcorrect@invalid"}


class CommitBuilder:
    """A line of commits on `parent`, for a project that was `found` in its working tree."""

    def __init__(self, repository: UserRepository, parent: str, found: Tree, index: Path) -> None:
        self.tip = parent
        self._repository, self._found = repository, found
        self._prefix = os.fsdecode(repository.git("rev-parse", "--show-prefix"))
        self._variables = {"GIT_INDEX_FILE": str(index)}
        for role in ("AUTHOR", "COMMITTER"):
            if repository.try_git("var", f"GIT_{role}_IDENT") is None:
                self._variables |= {f"GIT_{role}_{key}": value for key, value in _FALLBACK_IDENTITY.items()}
        self._committed: dict[str, tuple[str, str]] = {}
        for entry in filter(None, self._git("ls-tree", "-r", "-z", parent).split("\0")):
            facts, _, path = entry.partition("\t")
            mode, _, blob = facts.split()
            self._committed[path] = mode, blob
        self._git("read-tree", parent)

    def check_committable(self, paths: Collection[str]) -> None:
        if nested := [path for path in paths if self._is_nested(path)]:
            raise BranchRefused(f"{nested[0]} belongs to another repository within this one.")
        # Without its filter a file might be committed unencrypted, and a repository's programs are never run.
        if filtered := self._filtered(paths):
            raise BranchRefused(f"{min(filtered)} needs a git filter, and selfcorrect runs none.")

    def uncommitted_paths(self) -> list[str]:
        """Where the project differs from the parent. `git status` would run filters, and tell only of now."""
        root = self._repository.root
        differing = [path for path in self._found if not self._is_committed(path) and not self._is_nested(path)]
        unknowable = self._filtered(differing) & self._committed.keys()
        gone = [path for path in self._committed if path not in self._found and not os.path.lexists(root / path)]
        return sorted({*differing, *gone} - unknowable)

    def committed_files(self, paths: Iterable[str]) -> dict[str, File]:
        """Read those of `paths` that the parent has, except for submodules and what is never read from a project."""
        files = {}
        for path in paths:
            mode, blob = self._committed.get(path, (_SUBMODULE, ""))
            if mode != _SUBMODULE and IGNORED_NAMES.isdisjoint(path.split("/")):
                data = self._repository.blob(blob)
                if not is_private_file(path, data, tracked=True):
                    files[path] = File(data, executable=mode == "100755", link=mode == "120000")
        return files

    def commit(self, tree: Tree, paths: Iterable[str], message: str) -> bool:
        """Commit `paths` as `tree` has them. False if they are so already."""
        entries = (f"{self._entry(path, tree.get(path))}\t{self._prefix}{path}\0" for path in paths)
        self._git("update-index", "-z", "--index-info", stdin=os.fsencode("".join(entries)))
        if (written := self._git("write-tree")) == self._git("rev-parse", f"{self.tip}^{{tree}}"):
            return False
        self.tip = self._git("commit-tree", "--no-gpg-sign", "-p", self.tip, written, stdin=redact(message).encode())
        return True

    def _entry(self, path: str, file: File | None) -> str:
        if file is None:
            return f"0 {'0' * len(self.tip)}"
        mode = "120000" if file.link else "100755" if file.executable else "100644"
        is_verbatim, found = file.link, self._found.get(path)
        if path in self._committed:
            committed_mode, blob = self._committed[path]
            if found and (found.link, found.executable) == (file.link, file.executable) and not file.link:
                mode = committed_mode if committed_mode != "120000" else mode  # some file systems invent modes
            # Like `git add`, leave the line ends alone in a file that was committed with CRLF.
            is_verbatim |= b"\0" not in file.data and "\r\n" in self._git("cat-file", "blob", blob)
        conversion = "--no-filters" if is_verbatim else f"--path={path}"
        return f"{mode} {self._git('hash-object', '-w', '--stdin', conversion, stdin=file.data)}"

    def _is_committed(self, path: str) -> bool:
        data, algorithm = self._found[path].data, "sha1" if len(self.tip) == 40 else "sha256"
        forms = (b"blob %d\0%s" % (len(form), form) for form in (data, data.replace(b"\r\n", b"\n")))
        blobs = (hashlib.new(algorithm, form, usedforsecurity=False).hexdigest() for form in forms)
        return path in self._committed and self._committed[path][1] in blobs

    def _is_nested(self, path: str) -> bool:
        return any(
            self._committed.get(folder, ("", ""))[0] == _SUBMODULE or (self._repository.root / folder / ".git").exists()
            for folder in parent_folders(path)
        )

    def _filtered(self, paths: Iterable[str]) -> set[str]:
        names = os.fsencode("".join(f"{path}\0" for path in paths))
        fields = self._git("check-attr", "-z", "--stdin", "filter", stdin=names).split("\0")
        values = zip(fields[::3], fields[2::3], strict=False)
        return {path for path, value in values if value not in ("unspecified", "unset")}

    def _git(self, *arguments: str, stdin: bytes = b"") -> str:
        output = self._repository.git(*arguments, stdin=stdin, **self._variables)
        return output.decode(errors="surrogateescape")
