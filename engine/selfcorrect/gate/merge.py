"""Merges one commit into another as git would, without touching the user's checkout."""

from dataclasses import dataclass
from pathlib import Path

from selfcorrect.core.errors import UsageError
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural
from selfcorrect.project.git.objects import CommitContents
from selfcorrect.project.git.scratch import SourceRepository, scratch_repository


@dataclass(frozen=True)
class Merge:
    """A clean merge of the commit `head` into `base`, with the project's files before and after it.

    The gate judges only `before` and `after`. The ids may be empty for trees that are not commits.
    """

    base: str
    head: str
    tree_id: str
    """The id of the whole repository's merged tree. The real merge must produce the same tree."""
    before: CommitContents
    after: CommitContents


@dataclass(frozen=True, kw_only=True)
class GateOptions:
    """How strictly a merge is judged. The setting `allow_behavior_changes` applies too."""

    allow_test_changes: bool = False
    """Let the branch drop or weaken tests, and change the settings."""
    require_change: bool = False
    """Refuse a branch that changes nothing."""
    allow_leftovers: bool = False
    """Accept a change that adds only files such as logs and notes, which a working tree may well have."""
    require_tests: bool = False
    """Refuse new code that no test runs."""
    assess_tests: bool = True
    """Find out which new lines the tests run and whether they notice an undo, even if that takes runs of its own."""
    request: str = ""
    """What the branch's author was asked to do, if that is known. It may name new packages."""


@dataclass(frozen=True)
class MergeConflict:
    """A merge of the commit `head` into `base` that has conflicts."""

    base: str
    head: str
    paths: tuple[str, ...]
    """The conflicting files, relative to the repository's root."""

    @property
    def result(self) -> Result:
        """The result that reports this conflict."""
        where = f" in {plural(len(self.paths), 'file')}" if self.paths else ""
        message = f"The branch conflicts with its base{where}. Merge the base into it, and resolve that."
        return Result(status="conflict", message=message, base=self.base, head=self.head, conflicts=self.paths)


def merge_refs(root: Path, base_ref: str, head_ref: str) -> Merge | MergeConflict:
    """Merge `head_ref` into `base_ref` in a temporary repository.

    Args:
        root: The project: a repository, bare or not, or a folder in one.
        base_ref: The branch, tag or commit to merge into.
        head_ref: The branch, tag or commit to merge.

    Raises:
        UsageError: A ref is unknown, the refs share no history, or the files cannot be read.
    """
    source = SourceRepository.containing(root)
    base, head = source.resolve_commit(base_ref, "--base"), source.resolve_commit(head_ref, "--head")
    with scratch_repository(source) as scratch:
        if not scratch.has_merge_base(base, head):
            raise source.no_merge_base_error(base_ref, head_ref)
        before = scratch.read(base, f"The base {base_ref}")
        tree_id, conflicts = scratch.merge(base, head)
        if conflicts is not None:
            return MergeConflict(base, head, conflicts)
        after = scratch.read(tree_id, f"The merge of {head_ref}")
    if source.project_prefix and not before.tree and not after.tree:
        raise UsageError(f"Neither {base_ref} nor {head_ref} has files in {source.project_prefix}. Commit them first.")
    return Merge(base, head, tree_id, before, after)


def read_commit(root: Path, commit: str, label: str) -> CommitContents:
    """Read the files of the project at `root` from one commit, which error messages call `label`."""
    with scratch_repository(SourceRepository.containing(root)) as scratch:
        return scratch.read(commit, label)
