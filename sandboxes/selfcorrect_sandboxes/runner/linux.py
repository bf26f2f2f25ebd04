"""Linux calls that Python does not wrap. On other systems they do nothing."""

import ctypes
import os
import sys
from contextlib import suppress

from .deletion import empty_folder

SET_PDEATHSIG, SET_DUMPABLE, SET_CHILD_SUBREAPER = 1, 4, 36
IPC_RMID = 0

_libc = ctypes.CDLL(None)


def prctl(option: int, value: int) -> None:
    """Call prctl(2) with one argument, and ignore its result."""
    if sys.platform == "linux":
        _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def read_proc_file(path: str) -> str:
    """Return the text of a file in /proc or /sys, or "" if it cannot be read."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def read_proc_field(path: str, name: str) -> int | None:
    """Return the number on the line that starts with the word `name`, or None."""
    for words in map(str.split, read_proc_file(path).splitlines()):
        if words[:1] == [name]:
            return int(words[1])
    return None


def has_user_attributes(path: str) -> bool:
    """Return whether the file has extended attributes other than those of a security module."""
    with suppress(OSError):
        return sys.platform == "linux" and any(not name.startswith("security.") for name in os.listxattr(path))
    return False


def remove_ipc_objects() -> None:
    """Remove all System V IPC objects and message queues. Call it only in a private IPC namespace."""
    for kind, arguments in {"shm": (IPC_RMID, None), "msg": (IPC_RMID, None), "sem": (0, IPC_RMID)}.items():
        for line in read_proc_file(f"/proc/sysvipc/{kind}").splitlines()[1:]:
            getattr(_libc, f"{kind}ctl")(int(line.split()[1]), *arguments)
    if os.path.ismount("/dev/mqueue"):
        empty_folder("/dev/mqueue")
