"""The models that were downloaded, as things that can be removed."""

from collections.abc import Iterator
from pathlib import Path

from selfcorrect.llm.embedded.store import models_folder
from selfcorrect_sandboxes.belongings import Belonging, locked_folder, subfolders


def downloaded_models() -> Iterator[Belonging]:
    """A download leaves its lock file, which tells its folder from one that the user put here."""
    for folder in subfolders(models_folder()):
        whole = str(folder).removesuffix(".partial")
        if (lock := Path(f"{whole}.lock")).exists():
            yield locked_folder("models" if whole == str(folder) else "unfinished", folder, lock)
