"""Takes the network away from the rest of an install, with a seccomp filter. That needs no privilege."""

import ctypes
import errno
import os
import struct
import sys

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
LOAD, JUMP_IF_EQUAL, JUMP_IF_AT_LEAST, RETURN = 0x20, 0x15, 0x35, 0x06
NUMBER_OFFSET, ARCHITECTURE_OFFSET = 0, 4
ALLOW, DENY = 0x7FFF0000, 0x00050000 | errno.EACCES
IO_URING_SETUP = 425  # a ring can open sockets too
FIRST_X32_CALL = 0x40000000
# The AUDIT_ARCH value of each processor, and its number for socket(2).
ARCHITECTURES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}


def disable_network() -> None:
    """Keep this thread, and the processes that it starts, from opening a socket. It cannot be undone.

    Exits if that is not possible. Outside Linux it does nothing: only `unconfined` runs there, whose jobs have the
    network too.
    """
    if sys.platform == "linux" and not _install_filter():
        sys.exit("ERROR: this system cannot turn the network off for a change's own code: use a native Linux sandbox")


def _install_filter() -> bool:
    if os.uname().machine not in ARCHITECTURES:
        return False
    architecture, socket = ARCHITECTURES[os.uname().machine]
    # Each is an operation, the instructions to skip if its test holds and if it does not, and an operand.
    instructions = [
        (LOAD, 0, 0, ARCHITECTURE_OFFSET),
        (JUMP_IF_EQUAL, 0, 5, architecture),
        (LOAD, 0, 0, NUMBER_OFFSET),
        (JUMP_IF_AT_LEAST, 3, 0, FIRST_X32_CALL),
        (JUMP_IF_EQUAL, 2, 0, socket),
        (JUMP_IF_EQUAL, 1, 0, IO_URING_SETUP),
        (RETURN, 0, 0, ALLOW),
        (RETURN, 0, 0, DENY),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
    program = ctypes.create_string_buffer(struct.pack("HP", len(instructions), ctypes.addressof(code)))
    calls = ((PR_SET_NO_NEW_PRIVS, 1, 0), (PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program)))
    prctl = ctypes.CDLL(None).prctl
    return all(prctl(option, *map(ctypes.c_ulong, (*values, 0, 0))) == 0 for option, *values in calls)
