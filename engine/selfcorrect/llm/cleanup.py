"""Lists downloaded models as cache entries that can be removed."""

from collections.abc import Iterator
from pathlib import Path

from selfcorrect.llm.embedded.cache import models_folder
from selfcorrect_sandboxes.cleanup import CacheEntry, list_subfolders, locked_folder_entry


def list_downloaded_models() -> Iterator[CacheEntry]:
    """Yield a cache entry for each downloaded model and each unfinished download.

    A folder without a download's lock file was put there by the user, and is skipped.
    """
    for folder in list_subfolders(models_folder()):
        lock = Path(str(folder).removesuffix(".partial") + ".lock")
        if lock.exists():
            yield locked_folder_entry("unfinished" if folder.name.endswith(".partial") else "models", folder, lock)
