"""Reports the code that a build tag, a feature or another condition keeps out of every check.

A change to such code is a gap. Its tests are only named, since the project's own test command leaves them out too.
"""

from collections.abc import Iterator, Sequence

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import UnbuiltCode, format_paths
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.gaps.code_tokens import Token, read_tokens
from selfcorrect.validator.gaps.detection import filter_project_sources


def find_unbuilt_changes(
    before: Tree, after: Tree, policy: ValidationPolicy, old: Sequence[UnbuiltCode], new: Sequence[UnbuiltCode]
) -> Iterator[str]:
    """Yield a message if a change adds, edits or removes code that no check compiles.

    Args:
        old: The unbuilt code of `before`.
        new: The unbuilt code of `after`.
    """
    paths = set(filter_project_sources(after, policy, after.changes_from(before))) if old or new else set()
    written, removed = ([each for each in code if each.path in paths and not each.is_compiled] for code in (new, old))
    written = [each for each in written if _is_written(each, before, after)]
    removed = [each for each in removed if _is_removed(each, before, after)]
    changed = [*written, *(each for each in removed if all(each.path != other.path for other in written))]
    if changed:
        places = format_paths([f"{each.path}:{each.lines[0]}" if each.lines else each.path for each in changed])
        commands = list(dict.fromkeys(f"`{each.command}`" for each in changed if each.command))
        example = f", such as {' and '.join(commands[:3])}" if commands else ""
        yield (
            f"The build leaves out {places}, so the change there was not checked. "
            f"Add a `[[checks]]` command that builds it{example}, or list the path in `exclude`."
        )


def _is_written(code: UnbuiltCode, before: Tree, after: Tree) -> bool:
    old, new = (read_tokens(code.path, tree.text(code.path)) for tree in (before, after))
    return _is_more_frequent(code.lines, new, old) if code.lines else _join(new) != _join(old)


def _is_removed(code: UnbuiltCode, before: Tree, after: Tree) -> bool:
    """Return whether code is gone. If only its condition is, the code is now built."""
    if not code.lines:
        return code.path not in after
    old, new = (
        [token for token in read_tokens(code.path, tree.text(code.path)) if not token.is_condition]
        for tree in (before, after)
    )
    return _is_more_frequent(code.lines, old, new)


def _is_more_frequent(lines: tuple[int, int], tokens: Sequence[Token], other: Sequence[Token]) -> bool:
    """Return whether the code on some lines of `tokens` occurs more often there than in `other`."""
    source = _join([token for token in tokens if lines[0] <= token.line <= lines[1]]).removesuffix("\0,\0")
    return bool(source) and _join(tokens).count(source) > _join(other).count(source)


def _join(tokens: Sequence[Token]) -> str:
    return "".join(f"\0{token.text}\0" for token in tokens)
