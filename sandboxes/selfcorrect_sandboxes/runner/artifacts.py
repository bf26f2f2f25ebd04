"""Collecting the files that a job leaves in its OUT folder, and sending them to the host."""

import os
from collections import deque
from contextlib import suppress

from .wire import CHUNK_SIZE, MessageChannel

MAX_ARTIFACTS = 10_000
MAX_NAME_LENGTH = 1000


def find_artifacts(out: str, budget: int) -> tuple[dict[str, int], bool]:
    """Return the sizes, by name, of the regular files in `out` that fit in `budget` bytes, and whether all fit.

    Files nearer the top are taken first.
    """
    sizes: dict[str, int] = {}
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
                    if size <= budget and len(sizes) < MAX_ARTIFACTS:
                        sizes[name] = size
                        budget -= size
                    else:
                        all_fit = False
    return sizes, all_fit


def send_artifacts(out: str, sizes: dict[str, int], channel: MessageChannel) -> None:
    """Send the contents of the files to the host, in the order of `sizes`."""
    for name, size in sizes.items():
        with open(f"{out}/{name}", "rb") as file:
            for start in range(0, size, CHUNK_SIZE):
                channel.write(file.read(min(CHUNK_SIZE, size - start)))
