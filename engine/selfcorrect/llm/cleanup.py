"""The models that were downloaded, as things that can be removed."""

from collections.abc import Iterator
from pathlib import Path

from selfcorrect.llm.embedded.cache import models_folder
from selfcorrect_sandboxes.cleanup import CacheEntry, list_subfolders, locked_folder_entry


def list_downloaded_models() -> Iterator[CacheEntry]:
    """A download leaves its lock file, which tells its folder from one that the user put here."""
    for folder in list_subfolders(models_folder()):
        whole = str(folder).removesuffix(".partial")
        if (lock := Path(f"{whole}.lock")).exists():
            yield locked_folder_entry("models" if whole == str(folder) else "unfinished", folder, lock)
