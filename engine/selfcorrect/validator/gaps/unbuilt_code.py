"""Reports the code that a build tag, a feature or another condition keeps out of every check.

A change to such code is a gap. Its tests are only named, since the project's own test command leaves them out too.
"""

import re
from collections.abc import Iterator, Sequence

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import UnbuiltCode, format_paths
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.gaps.detection import filter_project_sources

_LEADING_ATTRIBUTES = re.compile(r"^(?:#!?\[.*?\])+")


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
    return not code.lines or _is_more_frequent(_source(code, after), code.path, after, before)


def _is_removed(code: UnbuiltCode, before: Tree, after: Tree) -> bool:
    """Return whether code is gone. If only its condition is, the code is now built."""
    if not code.lines:
        return code.path not in after
    return _is_more_frequent(_LEADING_ATTRIBUTES.sub("", _source(code, before)), code.path, before, after)


def _source(code: UnbuiltCode, tree: Tree) -> str:
    """Return the text of the code without white space, so that moving or indenting it is no change."""
    first, last = code.lines or (1, None)
    return "".join("".join(tree.text(code.path).split("\n")[first - 1 : last]).split())


def _is_more_frequent(source: str, path: str, tree: Tree, other: Tree) -> bool:
    here, there = ("".join(each.text(path).split()).count(source) for each in (tree, other))
    return bool(source) and here > there
