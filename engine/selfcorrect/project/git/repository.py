"""The branches of the user's repository. Its working tree, index and current branch are never touched.

What git knows of the user's folder.
"""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.tree import Tree

if TYPE_CHECKING:
    from git import Git


def open_git(folder: Path) -> "Git":
    """Git with nothing switched on that would run a repository's own programs."""
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # else the import fails on a machine without git
    from git import Git

    git = Git(folder)
    git.set_persistent_git_options(c=["core.fsmonitor=false", f"core.hooksPath={os.devnull}"])
    return git


def list_git_files(folder: Path) -> dict[str, bool] | None:
    """Paths that are not ignored, and whether each is tracked. None where git has nothing to say."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    git = open_git(folder)
    from git.exc import CommandError

    try:
        listing = git.ls_files("-z", "-t", "--cached", "--others", "--exclude-standard", stdout_as_string=False)
    except CommandError:
        return None
    return {os.fsdecode(entry[2:]).rstrip("/"): entry[:1] != b"?" for entry in listing.split(b"\0") if entry} or None


def submodule_paths(tree: Tree) -> list[str]:
    """The folders that the tree's `.gitmodules` files name, whether or not they are checked out."""
    return [
        path.removesuffix(".gitmodules") + folder
        for path in tree
        if path.rpartition("/")[2] == ".gitmodules"
        for folder in re.findall(r'^\s*path\s*=\s*"?(.+?)/?"?\s*$', tree.text(path), re.M)
    ]


def isolated_git_env(git_dir: Path, work_tree: Path) -> dict[str, str]:
    """Variables that hold git to one repository, away from the user's configuration."""
    return {
        "GIT_DIR": str(git_dir),
        "GIT_COMMON_DIR": str(git_dir),
        "GIT_OBJECT_DIRECTORY": str(git_dir / "objects"),
        "GIT_INDEX_FILE": str(git_dir / "index"),
        "GIT_WORK_TREE": str(work_tree),
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }


# These would warn of line ends, or leave files of our own index in the repository.
_DISABLED_OPTIONS = [
    f"{key}=false" for key in ("core.safecrlf", "core.splitIndex", "core.sparseCheckout", "index.sparse")
]


class GitFailed(EnvironmentFailure):
    pass


class BranchRefused(UsageError):
    """The branch cannot be made or moved without harm."""


@dataclass(frozen=True)
class UserRepository:
    root: Path
    """The project, which may be a folder within the repository."""

    def git(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        """Run git, and return its output without the final newline."""
        return self._output(*arguments, stdin=stdin, **variables).removesuffix(b"\n")

    def blob(self, name: str) -> bytes:
        """Return the exact content of a stored file."""
        return self._output("cat-file", "blob", name, stdin=b"")

    def _output(self, *arguments: str, stdin: bytes, **variables: str) -> bytes:
        git = open_git(self.root)(c=[*_DISABLED_OPTIONS, "user.useConfigOnly=true"])
        from git.exc import CommandError

        with TemporaryFile() as stream:
            stream.write(stdin)
            stream.seek(0)
            try:
                status, output, errors = getattr(git, arguments[0])(
                    *arguments[1:],
                    istream=stream,
                    env={"GIT_NO_LAZY_FETCH": "1", **variables},
                    stdout_as_string=False,
                    strip_newline_in_stdout=False,
                    with_extended_output=True,
                    with_exceptions=False,
                )
            except CommandError:
                raise GitFailed("--branch needs git, and none runs here. Install git.") from None
        if status:
            reason = errors.strip().partition("\n")[0].removeprefix("fatal: ").rstrip(".") or "it gave no reason"
            raise GitFailed(f"`git {arguments[0]}` failed in {self.root}: {reason}. Mend that, and try again.")
        return bytes(output)

    def try_git(self, *arguments: str) -> str | None:
        """None is git's no."""
        try:
            return self.git(*arguments).decode(errors="surrogateescape")
        except GitFailed:
            return None

    @property
    def exists(self) -> bool:
        return any((folder / ".git").exists() for folder in (self.root, *self.root.parents))

    def resolve_commit(self, name: str) -> str | None:
        if not (self.root.is_dir() and self.exists):
            return None
        return self.try_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def branch_tip(self, branch: str) -> str | None:
        return self.resolve_commit(f"refs/heads/{branch}")

    def holds(self, branch: str, commit: str) -> bool:
        """Whether `commit` is on the branch or, if that was merged and deleted, on the one that is checked out."""
        tip = self.branch_tip(branch) or self.resolve_commit("HEAD")
        return (
            tip is not None and self.try_git("merge-base", "--is-ancestor", "--end-of-options", commit, tip) is not None
        )

    def list_branches(self, *conditions: str) -> list[str]:
        listing = self.git("for-each-ref", "--format=%(refname:lstrip=2)", *conditions, "refs/heads")
        return listing.decode(errors="surrogateescape").splitlines()

    def is_checked_out(self, branch: str) -> bool:
        return f"branch refs/heads/{branch}" in (self.try_git("worktree", "list", "--porcelain") or "").splitlines()

    def check_branch_available(self, branch: str, own_tips: Collection[str]) -> str | None:
        """Refuses unless `branch` is free, or is as the run itself left it. Then that is its tip."""
        is_plain = branch.isprintable() and not branch.startswith(("-", "refs/")) and branch not in ("HEAD", "@")
        if not is_plain or self.try_git("check-ref-format", f"refs/heads/{branch}") is None:
            raise BranchRefused(f"{branch!r} cannot name a branch. Give --branch a name such as fix/totals.")
        if (tip := self.branch_tip(branch)) and tip in own_tips:
            if self.is_checked_out(branch):
                raise BranchRefused(f"The branch {branch} is checked out. Leave it, or give --branch another name.")
            return tip
        for other in self.list_branches():
            # Branches are files: one cannot be another's folder, and letter case may not tell them apart.
            shorter, longer = sorted((f"{other.lower()}/", f"{branch.lower()}/"), key=len)
            if longer.startswith(shorter):
                raise BranchRefused(f"The branch {other} exists already. Give --branch another name.")
        return None

    def update_branch(self, branch: str, old: str | None, new: str | None) -> None:
        """Fails if somebody else has made or moved the branch meanwhile."""
        change = (f"refs/heads/{branch}", new) if new else ("-d", f"refs/heads/{branch}")
        self.git("update-ref", "--no-deref", "-m", "selfcorrect", *change, old or "")
