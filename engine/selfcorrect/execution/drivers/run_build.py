"""Runs the project's build, and packs the files that it added or changed: `python run_build.py COMMAND...`.

A file that it deleted is packed as a character device, which is how overlayfs marks one.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tarfile

_CACHE_FOLDERS = frozenset({"__pycache__", ".cache"})


def list_files(top: str) -> dict[str, tuple[int, int, int]]:
    """Map each file and link below `top` to values that change when it is written."""
    files = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in _CACHE_FOLDERS]
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        for path in (os.path.join(folder, name) for name in (*names, *links)):
            status = os.lstat(path)
            files[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
    return files


def main(command: list[str]) -> int:
    top = os.environ["SANDBOX_PROJECT"]
    before = list_files(top)
    try:
        code = subprocess.call(command)
    except FileNotFoundError:
        sys.stderr.write(f"{command[0]}: command not found\n")
        return 127
    if code:
        return code if code > 0 else 128 - code
    after = list_files(top)
    with tarfile.open(os.path.join(os.environ["SANDBOX_OUT"], "build.tar"), "w") as archive:
        for path in after:
            if before.get(path) != after[path]:
                archive.inodes.clear()  # type: ignore[attr-defined]  # so that a hard link is packed as a file
                archive.add(path, os.path.relpath(path, top), recursive=False)
        for path in before.keys() - after.keys():
            marker = tarfile.TarInfo(os.path.relpath(path, top))
            marker.type = tarfile.CHRTYPE
            archive.addfile(marker)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
