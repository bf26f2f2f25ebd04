"""A throwaway repository that borrows the user's objects and nothing else: no settings, hooks or attributes."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.project.git.repository import isolated_git_env, open_git

if TYPE_CHECKING:
    from git import Git

_OLDEST_GIT = (2, 38)  # the first that merges without a work tree
_OBJECT_ID = re.compile(r"[0-9a-f]{40,64}")


@dataclass(frozen=True)
class SourceRepository:
    """The user's repository. It is only ever asked for names."""

    git: "Git"
    project_prefix: str
    """The project's place in it: empty, or a path that ends in a slash."""

    @classmethod
    def containing(cls, root: Path) -> "SourceRepository":
        top, git_dir = _locate(root)
        git = open_git(top)
        _require_recent(git)
        # Spelled out, because inside a hook the environment names the hook's own repository.
        git.update_environment(GIT_DIR=str(git_dir), GIT_NO_LAZY_FETCH="1", GIT_ALLOW_PROTOCOL="none")
        status, _, errors = git.rev_parse("--git-dir", with_extended_output=True, with_exceptions=False)
        if status:
            raise UsageError(
                f"Git cannot open the repository at {top}: {last_error_line(errors)}. Mend it, or clone anew."
            )
        return cls(git, "" if top in (root, git_dir) else f"{root.relative_to(top).as_posix()}/")

    def resolve_commit(self, ref: str, flag: str) -> str:
        if not ref.strip() or ref.startswith("-") or not ref.isprintable():
            raise UsageError(f"{ref!r} is not a ref. Give {flag} a branch, a tag or a commit.")
        _, found, errors = self.git.rev_parse(
            "--verify", f"{ref}^{{commit}}", with_extended_output=True, with_exceptions=False
        )
        if "is ambiguous" in errors:
            raise UsageError(f"`{ref}` names more than one thing. Give {flag} a full name, such as refs/heads/{ref}.")
        if not _OBJECT_ID.fullmatch(found):
            raise UsageError(f"This repository has no commit `{ref}` ({flag}). Check the name, or fetch it first.")
        return str(found)

    def git_path(self, name: str) -> Path:
        return Path(self.git.rev_parse("--path-format=absolute", "--git-path", name))


@contextmanager
def scratch_repository(source: SourceRepository) -> Iterator["Git"]:
    with tempfile.TemporaryDirectory(prefix="selfcorrect-merge-") as name:
        empty, git_dir = Path(name, "empty"), Path(name, "git")
        empty.mkdir()
        git = open_git(empty)
        git.update_environment(**_isolated_env(git_dir, empty))
        git.init("--template=", f"--object-format={source.git.rev_parse('--show-object-format')}")
        (git_dir / "objects/info/alternates").write_bytes(os.fsencode(source.git_path("objects")) + b"\n")
        if (shallow := source.git_path("shallow")).exists():
            shutil.copyfile(shallow, git_dir / "shallow")
        try:
            yield git
        finally:
            git.clear_cache()


def last_error_line(errors: str) -> str:
    return errors.strip().rpartition("\n")[2].removeprefix("fatal: ").rstrip(".") or "it gave no reason"


def _locate(root: Path) -> tuple[Path, Path]:
    for folder in (root, *root.parents):
        if (folder / ".git").exists():
            return folder, folder / ".git"
    if (root / "HEAD").is_file() and (root / "objects").is_dir():
        return root, root
    raise UsageError(f"{root} is not in a git repository. Name a folder in one, or leave out --base and --head.")


def _require_recent(git: "Git") -> None:
    from git.exc import CommandError

    wanted = ".".join(map(str, _OLDEST_GIT))
    try:
        version = git.version_info
    except CommandError:
        raise EnvironmentFailure(f"--base needs git, and none runs here. Install git {wanted} or later.") from None
    if version < _OLDEST_GIT:
        raise EnvironmentFailure(f"Git {'.'.join(map(str, version))} is too old for --base. Install {wanted} or later.")


def _isolated_env(git_dir: Path, work_tree: Path) -> dict[str, str]:
    """GitPython can set variables but not unset them, so each that could lead elsewhere gets a value."""
    return {
        **isolated_git_env(git_dir, work_tree),
        "GIT_CONFIG_COUNT": "0",
        "GIT_CONFIG_PARAMETERS": "",
        "GIT_ATTR_NOSYSTEM": "1",
        "XDG_CONFIG_HOME": str(work_tree),  # where the user's own attributes are looked for
    }
