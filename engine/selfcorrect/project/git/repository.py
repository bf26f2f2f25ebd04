"""The user's git repository: its files, refs and branches.

Its working tree, index and current branch are never changed. The helpers that the other git modules share are here too.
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

NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
"""Environment variables that make git ignore the user's and the system's configuration."""

# These options would warn about line endings, or leave files of our temporary index in the repository.
_DISABLED_OPTIONS = [
    f"{key}=false" for key in ("core.safecrlf", "core.splitIndex", "core.sparseCheckout", "index.sparse")
]


class GitFailed(EnvironmentFailure):
    """A git command failed in the user's repository, or git is not installed."""


class BranchRefused(UsageError):
    """A branch cannot be created or moved safely."""


@dataclass(frozen=True)
class UserRepository:
    """The git repository that contains the user's project."""

    root: Path
    """The project's folder, which may be a subfolder of the repository."""

    def git(self, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes:
        """Run git with the extra environment `variables`, and return its output without the final newline.

        Raises:
            GitFailed: The command failed.
        """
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
            reason = _trim_error(errors.strip().partition("\n")[0])
            raise GitFailed(f"`git {arguments[0]}` failed in {self.root}: {reason}. Fix that, and try again.")
        return bytes(output)

    def try_git(self, *arguments: str) -> str | None:
        """Run git and return its output as text, or None if the command fails."""
        try:
            return self.git(*arguments).decode(errors="surrogateescape")
        except GitFailed:
            return None

    @property
    def exists(self) -> bool:
        """Whether the project is inside a git repository."""
        return find_work_tree(self.root) is not None

    def resolve_commit(self, name: str) -> str | None:
        """Return the id of the commit that `name` refers to, or None if there is none."""
        if not (self.root.is_dir() and self.exists):
            return None
        return self.try_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    def branch_tip(self, branch: str) -> str | None:
        """Return the id of the branch's last commit, or None if there is no such branch."""
        return self.resolve_commit(f"refs/heads/{branch}")

    def holds(self, branch: str, commit: str) -> bool:
        """Return whether `branch` contains `commit`. If the branch is gone, as after a merge, HEAD is checked."""
        tip = self.branch_tip(branch) or self.resolve_commit("HEAD")
        if tip is None:
            return False
        return self.try_git("merge-base", "--is-ancestor", "--end-of-options", commit, tip) is not None

    def list_branches(self, *conditions: str) -> list[str]:
        """Return the local branches that meet `conditions`, which are options of `git for-each-ref`."""
        listing = self.git("for-each-ref", "--format=%(refname:lstrip=2)", *conditions, "refs/heads")
        return listing.decode(errors="surrogateescape").splitlines()

    def is_checked_out(self, branch: str) -> bool:
        """Return whether any work tree has `branch` checked out."""
        return f"branch refs/heads/{branch}" in (self.try_git("worktree", "list", "--porcelain") or "").splitlines()

    def check_branch_available(self, branch: str, own_tips: Collection[str]) -> str | None:
        """Check that a run may write to `branch`, and return its tip, or None if it is new.

        Args:
            branch: The name of the branch.
            own_tips: The commits at which this run has left the branch. An existing branch must be at one of them.

        Raises:
            BranchRefused: The name is invalid or taken, or the branch is checked out.
        """
        is_plain = branch.isprintable() and not branch.startswith(("-", "refs/")) and branch not in ("HEAD", "@")
        if not is_plain or self.try_git("check-ref-format", f"refs/heads/{branch}") is None:
            raise BranchRefused(f"{branch!r} cannot name a branch. Give --branch a name such as fix/totals.")
        tip = self.branch_tip(branch)
        if tip and tip in own_tips:
            if self.is_checked_out(branch):
                raise BranchRefused(f"The branch {branch} is checked out. Leave it, or give --branch another name.")
            return tip
        for other in self.list_branches():
            # Branches are stored as files, so `a` clashes with `a/b`, and on some file systems with `A`.
            shorter, longer = sorted((f"{other.lower()}/", f"{branch.lower()}/"), key=len)
            if longer.startswith(shorter):
                raise BranchRefused(f"The branch {other} exists already. Give --branch another name.")
        return None

    def update_branch(self, branch: str, old: str | None, new: str | None) -> None:
        """Move `branch` from the commit `old` to `new`, where None means that the branch does not exist.

        Raises:
            GitFailed: The branch is not at `old`, because someone else has created or moved it.
        """
        change = (f"refs/heads/{branch}", new) if new else ("-d", f"refs/heads/{branch}")
        self.git("update-ref", "--no-deref", "-m", "selfcorrect", *change, old or "")


def open_git(folder: Path) -> "Git":
    """Return a git command runner for `folder`, with hooks and the file system monitor switched off.

    Raises:
        GitFailed: git is not installed.
    """
    try:
        from git import Git
    except ImportError:  # GitPython runs git when it is imported
        raise GitFailed("This needs git, and none runs here. Install git.") from None

    git = Git(folder)
    git.set_persistent_git_options(c=["core.fsmonitor=false", f"core.hooksPath={os.devnull}"])
    return git


def find_work_tree(folder: Path) -> Path | None:
    """Return the nearest folder at or above `folder` that has a `.git`, if any."""
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def list_git_files(folder: Path) -> dict[str, bool] | None:
    """Map each path in `folder` that git does not ignore to whether it is tracked.

    Return None if there is no repository, git fails, or git lists nothing.
    """
    if find_work_tree(folder) is None:
        return None
    try:
        git = open_git(folder)
    except GitFailed:
        return None
    from git.exc import CommandError

    try:
        listing = git.ls_files("-z", "-t", "--cached", "--others", "--exclude-standard", stdout_as_string=False)
    except CommandError:
        return None
    # Each entry is a status letter, a space and the path. The status "?" means untracked.
    files = {os.fsdecode(entry[2:]).rstrip("/"): entry[:1] != b"?" for entry in listing.split(b"\0") if entry}
    return files or None


def describe_commit(folder: Path) -> str | None:
    """Return HEAD's nearest version tag in the form `v1.2-3-gabcdef0`, or None if there is no such tag."""
    if find_work_tree(folder) is None:
        return None
    try:
        git = open_git(folder)
    except GitFailed:
        return None
    from git.exc import CommandError

    try:
        return str(git.describe("--tags", "--long", "--match=*[0-9]*"))
    except CommandError:
        return None


def last_error_line(stderr: str) -> str:
    """Return the last line of git's error output, trimmed for use inside a sentence."""
    return _trim_error(stderr.strip().rpartition("\n")[2])


def _trim_error(line: str) -> str:
    return line.removeprefix("fatal: ").rstrip(".") or "it gave no reason"


def submodule_paths(tree: Tree) -> list[str]:
    """Return the folders that the tree's `.gitmodules` files name, whether or not they are checked out."""
    return [
        path.removesuffix(".gitmodules") + folder
        for path in tree
        if path.rpartition("/")[2] == ".gitmodules"
        for folder in re.findall(r'^\s*path\s*=\s*"?(.+?)/?"?\s*$', tree.text(path), re.M)
    ]


def isolated_git_env(git_dir: Path, work_tree: Path) -> dict[str, str]:
    """Return environment variables that confine git to one repository and hide the user's configuration."""
    return {
        "GIT_DIR": str(git_dir),
        "GIT_COMMON_DIR": str(git_dir),
        "GIT_OBJECT_DIRECTORY": str(git_dir / "objects"),
        "GIT_INDEX_FILE": str(git_dir / "index"),
        "GIT_WORK_TREE": str(work_tree),
        **NO_USER_CONFIG,
    }
