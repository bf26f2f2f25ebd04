"""The merge of one exact commit onto another, as git itself would make it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from selfcorrect.core.errors import UsageError
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural
from selfcorrect.project.git.objects import CommitContents, GitObjectReader
from selfcorrect.project.git.scratch import SourceRepository, last_error_line, scratch_repository

if TYPE_CHECKING:
    from git import Git

_MERGE_SECONDS = None if os.name == "nt" else 120  # GitPython has no deadline on Windows


@dataclass(frozen=True)
class Merge:
    base: str
    head: str
    tree_id: str
    """Of the whole repository: whoever makes this merge for real must arrive at the same."""
    before: CommitContents
    after: CommitContents


@dataclass(frozen=True)
class MergeConflict:
    base: str
    head: str
    paths: tuple[str, ...]
    """From the repository's root."""

    @property
    def result(self) -> Result:
        where = f" in {plural(len(self.paths), 'file')}" if self.paths else ""
        message = f"The branch conflicts with its base{where}. Merge the base into it, and resolve that."
        return Result(status="conflict", message=message, base=self.base, head=self.head, conflicts=self.paths)


def merge_refs(root: Path, base_ref: str, head_ref: str) -> Merge | MergeConflict:
    """`root` is the project: a repository, bare or not, or a folder in one."""
    source = SourceRepository.containing(root)
    base, head = source.resolve_commit(base_ref, "--base"), source.resolve_commit(head_ref, "--head")
    with scratch_repository(source) as git:
        if not git.merge_base(base, head, with_exceptions=False):
            raise _unrelated(source, base_ref, head_ref)
        reader = GitObjectReader(git, source.project_prefix)
        before = reader.read(base, f"The base {base_ref}")
        tree_id, conflicts = _merge_trees(git, base, head)
        if conflicts is not None:
            return MergeConflict(base, head, conflicts)
        after = reader.read(tree_id, f"The merge of {head_ref}")
    if source.project_prefix and not before.tree and not after.tree:
        raise UsageError(f"Neither {base_ref} nor {head_ref} has files in {source.project_prefix}. Commit them first.")
    return Merge(base, head, tree_id, before, after)


def read_commit(root: Path, commit: str, name: str) -> CommitContents:
    """One commit's files, read as those of a merge are."""
    source = SourceRepository.containing(root)
    with scratch_repository(source) as git:
        return GitObjectReader(git, source.project_prefix).read(commit, name)


def _merge_trees(git: "Git", base: str, head: str) -> tuple[str, tuple[str, ...] | None]:
    """Some conflicts, such as those over a renamed folder, name no file."""
    status, output, errors = git.merge_tree(
        *("--write-tree", "--name-only", "--no-messages", "-z", base, head),
        with_extended_output=True,
        with_exceptions=False,
        stdout_as_string=False,
        kill_after_timeout=_MERGE_SECONDS,
    )
    tree_id, *paths = os.fsdecode(output).rstrip("\0").split("\0")
    if status not in (0, 1) or not tree_id:
        raise UsageError(
            f"Git cannot make the merge: {last_error_line(errors)}. Use a whole clone, made without --filter."
        )
    return tree_id, tuple(paths) if status else None


def _unrelated(source: SourceRepository, base_ref: str, head_ref: str) -> UsageError:
    if source.git_path("shallow").exists():
        return UsageError(
            f"This clone is too shallow to show where {head_ref} left {base_ref}. "
            "Run `git fetch --unshallow`, or check out with `fetch-depth: 0`."
        )
    return UsageError(f"{base_ref} and {head_ref} have no history in common. Name the branch that it was cut from.")
