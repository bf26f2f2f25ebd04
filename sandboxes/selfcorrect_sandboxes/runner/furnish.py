"""What a job finds besides its files: commands on PATH, and installed folders in the workspace."""

import os
import shlex
import sys

from .wipe import remove
from .wire import Setup


def commands(folder: str, setup: Setup) -> None:
    # Scripts, because a link to a venv's Python loses the venv.
    scripts = {"python": "", "python3": "", "pytest": "-P -m pytest "} if setup["native"] else {}
    for name, arguments in scripts.items():
        with open(f"{folder}/{name}", "w", encoding="utf-8") as file:
            file.write(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments}"$@"\n')
        os.chmod(file.name, 0o755)
    for name in setup["programs"].keys() - scripts.keys():
        os.symlink(setup["programs"][name], f"{folder}/{name}")


def overlays(work: str, setup: Setup) -> None:
    for name, source in setup["overlays"].items():
        parent = os.path.dirname(f"{work}/{name}")
        if os.path.isdir(source) and os.path.realpath(parent) == parent:  # never through a job's link
            _mirror(source, f"{work}/{name}")


def _mirror(source: str, target: str) -> None:
    """A real folder of links, so that tools can keep their caches in it. It replaces whatever the job put there."""
    remove(target)
    if os.path.lexists(target):
        os.unlink(target)
    os.makedirs(target)
    for entry in list(os.scandir(source)):
        if entry.is_symlink():  # one that leads to the project must lead to the job's copy of it
            os.symlink(os.readlink(entry), f"{target}/{entry.name}")
        elif entry.is_dir() and entry.name.startswith(("@", ".")):  # a scope or a cache, not yet a package
            _mirror(entry.path, f"{target}/{entry.name}")
        else:
            os.symlink(entry.path, f"{target}/{entry.name}")
