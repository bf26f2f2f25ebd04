"""What git knows of the user's folder."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from selfcorrect.core.tree import Tree

if TYPE_CHECKING:
    from git import Git


def git_in(folder: Path) -> "Git":
    """Git with nothing switched on that would run a repository's own programs."""
    os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")  # else the import fails on a machine without git
    from git import Git

    git = Git(folder)
    git.set_persistent_git_options(c=["core.fsmonitor=false", f"core.hooksPath={os.devnull}"])
    return git


def listed_files(folder: Path) -> dict[str, bool] | None:
    """Paths that are not ignored, and whether each is tracked. None where git has nothing to say."""
    if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
        return None
    git = git_in(folder)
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


def pinned_to(git_dir: Path, work_tree: Path) -> dict[str, str]:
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
