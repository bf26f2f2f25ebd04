"""What a path from a model means in the project, if it means anything."""

import re
from collections.abc import Collection

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.refusal import Refusal
from selfcorrect.core.tree import Tree, parents

_PLACEHOLDER = re.compile(r"(?:^|/)(?:path/to|your[_-]?(?:project|package|module)\w*)/")
_SEGMENT = re.compile(r"[\w@+.\[\]()][\w@+.\[\]()-]{0,99}(?<!\.)")
_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\..*)?", re.I)


def resolve_path(written: str, task: Task, tree: Tree, planned: Collection[str] = ()) -> str:
    path = re.sub(r"^(?:\./)+", "", written.replace("\\", "/"))
    known = [*planned, *(name for name in tree if name not in planned)]
    if path not in known:
        is_placeholder = _PLACEHOLDER.search(path)
        if not is_placeholder and not all(
            _SEGMENT.fullmatch(part) and not _DEVICE.fullmatch(part) for part in path.split("/")
        ):
            raise Refusal("outside", path=written)
        if (match := _known_as(path, known, tree)) is None and is_placeholder:
            raise Refusal("placeholder", path=written)
        path = match or path
    blocked = path in tree.folders or any(folder in tree for folder in parents(path))
    if blocked or task.reserved(path) or (path in tree and not tree.is_text(path)):
        raise Refusal("reserved", path=path)
    return path


def _known_as(path: str, known: list[str], tree: Tree) -> str | None:
    """The one known file that is meant when the folders are left out or made up, or the letter case is off."""
    if same := [name for name in known if name.lower() == path.lower()]:
        return same[0]
    folder, _, name = path.rpartition("/")
    if folder in tree.folders or name.startswith(("__", "index.")):
        return None
    namesakes = [other for other in known if other.rpartition("/")[2] == name]
    return namesakes[0] if len(namesakes) == 1 else None
