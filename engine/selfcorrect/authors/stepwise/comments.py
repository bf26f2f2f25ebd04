"""Restores the user's comments that a small model leaves out when it rewrites a function."""

from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

from selfcorrect.authors.base import Task
from selfcorrect.authors.stepwise.line_editor import COMMENT, get_indentation
from selfcorrect.core.outline import Outline
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding


def restore_comments(task: Task, before: Tree, after: Tree, findings: Sequence[Finding]) -> Tree:
    """Return `after` with the comment lines of `before` whose code is still there, unless a finding is about them."""
    for path in after.changes_from(before):
        if path in task.contract.base and path in after and task.language.is_source(path):
            old, new = (task.language.outline_file(tree, path) for tree in (before, after))
            blamed_rows = {finding.line - 1 for finding in findings if finding.file == path and finding.line}
            marker = task.language.for_path(path).comment_prefix
            if (lines := _with_comments_of(old, new.lines, marker, blamed_rows)) != list(new.lines):
                after = after.with_text(path, "".join(lines))
    return after


def _with_comments_of(old: Outline, new_lines: Sequence[str], marker: str, blamed_rows: Collection[int]) -> list[str]:
    def is_comment(row: int) -> bool:
        return old.lines[row].lstrip().startswith(marker) and row not in old.string_lines and row not in blamed_rows

    lines: list[str] = []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old.lines, new_lines, False).get_opcodes():
        written = new_lines[new_start:new_end]
        comments = [old.lines[row] for row in takewhile(is_comment, range(start, end))]
        is_line_for_line = tag != "equal" and len(comments) + len(written) == end - start
        if comments and is_line_for_line and (not written or _still_applies(comments, written)):
            lines += comments
        lines += written
    return lines


def _still_applies(comments: Sequence[str], written: Sequence[str]) -> bool:
    """Return whether the changed lines stand where the comments did, and neither reword nor uncomment them."""
    code = {line.strip() for line in written}
    is_uncommented = any(comment.strip().lstrip("#/ ") in code - {""} for comment in comments)
    is_in_place = get_indentation(written[0]) == get_indentation(comments[0]) and bool(written[0].strip())
    return is_in_place and not is_uncommented and not any(map(COMMENT.search, written))
