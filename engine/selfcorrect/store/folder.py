"""Where a project's store is."""

import os
from pathlib import Path

from selfcorrect.core.errors import UsageError
from selfcorrect.project.reader import STATE_FOLDER


def state_folder(root: Path) -> Path:
    """A link in a store that came with the project would have us write to any file of the user's."""
    folder = root / STATE_FOLDER
    if link := _link_in(folder):
        raise UsageError(f"{link} is a link. Remove it: {STATE_FOLDER} holds only the history of runs.")
    return folder


def _link_in(folder: Path) -> Path | None:
    if folder.is_symlink():
        return folder
    for top, folders, names in os.walk(folder):
        paths = (Path(top, name) for name in (*folders, *names) if not name.endswith(".tmp"))  # those are staged
        if link := next(filter(Path.is_symlink, paths), None):
            return link
        if Path(top).name == "objects":
            folders.clear()  # there are many, and each is put in place by renaming
    return None
