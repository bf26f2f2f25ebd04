"""Which folder is the project."""

import os
import tempfile
from pathlib import Path

import platformdirs

from selfcorrect.core.errors import UsageError

Location = str | os.PathLike[str]


def project_folder(folder: Path, *, may_create: bool = False) -> Path:
    folder = folder.expanduser().resolve()
    if not folder.is_dir() and (folder.exists() or not may_create):
        problem = "is a file, not a folder" if folder.exists() else "does not exist"
        raise UsageError(f"{folder} {problem}. Name the project's folder.")
    if folder in _general_folders():
        raise UsageError(f"{folder} is not a project. Give the project a folder of its own, and name that (--dir DIR).")
    return folder


def _general_folders() -> set[Path]:
    home = Path.home()
    folders = {
        home,
        *home.parents,
        *(home / name for name in ("Downloads", "Desktop", "Documents")),
        platformdirs.user_downloads_path(),
        platformdirs.user_desktop_path(),
        platformdirs.user_documents_path(),
        Path(tempfile.gettempdir()),
    }
    return {folder.resolve() for folder in folders}
