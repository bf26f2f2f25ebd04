"""What writing a result does to a folder, beyond what trees can tell."""

import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from selfcorrect.core.tree import Tree, parents
from selfcorrect.project.reader import Snapshot


@dataclass(frozen=True)
class Footprint:
    paths: tuple[str, ...] = ()
    """Created, changed or deleted. A file that was only withheld from the run is not among them."""
    folders: tuple[str, ...] = ()
    """Created."""
    modes: Mapping[str, int] = field(default_factory=dict)
    """The permissions that files had. A tree knows only whether they are executable."""

    @classmethod
    def of(cls, snapshot: Snapshot, result: Tree) -> "Footprint":
        """To be taken before `result` is written."""
        paths, modes = result.changes_from(snapshot.tree), {}
        for path in paths:
            with suppress(OSError):
                if stat.S_ISREG(mode := (snapshot.root / path).lstat().st_mode):
                    modes[path] = stat.S_IMODE(mode)
        needed = {folder for path in paths if path in result for folder in parents(path)}
        return cls(tuple(paths), tuple(sorted(name for name in needed if not (snapshot.root / name).exists())), modes)
