"""The files that a job leaves in OUT."""

import os
from collections import deque
from contextlib import suppress

from .wire import CHUNK_SIZE, MessageChannel

MAX_ARTIFACTS = 10_000
MAX_NAME_LENGTH = 1000


def find_artifacts(out: str, budget: int) -> tuple[dict[str, int], bool]:
    """Names and sizes of the regular files that fit the budget, those nearest the top first; and whether all do."""
    found: dict[str, int] = {}
    all_fit = True
    folders = deque([] if os.path.islink(out) else [""])
    while folders:
        folder = folders.popleft()
        with suppress(OSError), os.scandir(f"{out}/{folder}") as entries:
            for entry in sorted(entries, key=lambda entry: entry.name):
                name = folder + entry.name
                if len(os.fsencode(name)) > MAX_NAME_LENGTH:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{name}/")
                elif entry.is_file(follow_symlinks=False) and os.access(entry, os.R_OK):
                    size = entry.stat().st_size
                    if size <= budget and len(found) < MAX_ARTIFACTS:
                        found[name] = size
                        budget -= size
                    else:
                        all_fit = False
    return found, all_fit


def send_artifacts(out: str, sizes: dict[str, int], wire: MessageChannel) -> None:
    for name, size in sizes.items():
        with open(f"{out}/{name}", "rb") as file:
            for start in range(0, size, CHUNK_SIZE):
                wire.write(file.read(min(CHUNK_SIZE, size - start)))
