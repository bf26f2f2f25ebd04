"""The script that `unshare` runs as `jail.py PLAN COMMAND...` to build the sandbox's root and drop privileges."""

import ctypes
import fcntl
import json
import os
import re
import resource
import socket
import struct
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .mounts import JailPlan

RDONLY, NOSUID, NODEV, NOEXEC, REMOUNT, BIND, RECURSIVE = 1, 2, 4, 8, 32, 4096, 16384
MNT_DETACH = 2
CLONE_NEWUSER = 0x10000000
PR_SET_NO_NEW_PRIVS = 38
SIOCSIFFLAGS, IFF_UP = 0x8914, 1
KEYCTL, JOIN_SESSION_KEYRING = {"x86_64": 250, "aarch64": 219, "riscv64": 219}, 1

NEW_ROOT = "/tmp"  # any folder will do: the mount over it is private

libc = ctypes.CDLL(None, use_errno=True)


def main(plan: "JailPlan", command: list[str]) -> None:
    """Set up the sandbox as `plan` says, and replace this process with `command`."""
    proc = os.open("/proc", os.O_PATH)  # stays writable; exec closes it
    os.umask(0o022)
    build_root(plan)
    enter_root({*plan["tmpfs"], *plan["writable"], "/dev/pts", "/dev/mqueue"})
    socket.sethostname("sandbox")
    if not plan["network"]:
        start_loopback(proc)
    write_proc_file(proc, "self/oom_score_adj", "1000")  # make the OOM killer choose the sandbox first
    drop_privileges(proc, plan["user"])
    apply_limits(plan)
    os.execv(command[0], command)


def call_libc(function: str, *arguments: str | int | None) -> None:
    """Call a function of the C library, and raise `OSError` if it fails."""
    raw = [os.fsencode(value) if isinstance(value, str) else ctypes.c_ulong(value or 0) for value in arguments]
    if getattr(libc, function)(*raw) < 0:
        raise OSError(f"{function}{arguments[:2]}: {os.strerror(ctypes.get_errno())}")


def mount(kind: str, path: str, flags: int = NOSUID | NODEV, options: str | None = None) -> None:
    """Mount a new file system of this kind at `path` in the new root."""
    os.makedirs(NEW_ROOT + path, exist_ok=True)
    call_libc("mount", kind, NEW_ROOT + path, kind, flags, options)


def prepare_path(path: str) -> str:
    """Create the parent folders of `path` in the new root, and return its location there."""
    os.makedirs(os.path.dirname(NEW_ROOT + path), exist_ok=True)
    return NEW_ROOT + path


def build_root(plan: "JailPlan") -> None:
    """Create the plan's mounts, links and files under `NEW_ROOT`."""
    sources = {path: os.open(real, os.O_PATH) for path, real in plan["binds"].items()}  # before NEW_ROOT hides some
    mount("tmpfs", "", options="mode=755")
    for path, options in plan["tmpfs"].items():
        mount("tmpfs", path, options=options)
        # An interpreter under /tmp gets its own mount, which jobs cannot change and the clean-up between jobs skips.
        inside = (name for name in (*sources, *plan["links"]) if name.startswith(f"{path}/"))
        for top in {name[len(path) :].split("/")[1] for name in inside}:
            mount("tmpfs", f"{path}/{top}", options="mode=755")
    for path, fd in sources.items():
        source = f"/proc/self/fd/{fd}"
        if os.path.isdir(source):
            os.makedirs(NEW_ROOT + path, exist_ok=True)
        else:
            os.close(os.open(prepare_path(path), os.O_CREAT))
        call_libc("mount", source, NEW_ROOT + path, None, BIND | RECURSIVE, None)
    for path, target in plan["links"].items():
        os.symlink(target, prepare_path(path))
    for path, text in plan["files"].items():
        with open(prepare_path(path), "w", encoding="utf-8") as file:
            file.write(text)
    mount("proc", "/proc", NOSUID | NODEV | NOEXEC)
    with suppress(OSError):  # few programs need terminals
        mount("devpts", "/dev/pts", NOSUID | NOEXEC, "newinstance,ptmxmode=666")
    with suppress(OSError):  # a kernel may have no message queues
        mount("mqueue", "/dev/mqueue")


def enter_root(writable: set[str]) -> None:
    """Make `NEW_ROOT` the root, detach the old one, and remount everything but `writable` read-only."""
    os.chdir(NEW_ROOT)
    call_libc("pivot_root", ".", ".")
    call_libc("umount2", ".", MNT_DETACH)
    os.chdir("/")
    with open("/proc/self/mounts", "rb") as mounts:
        escaped = [line.split()[1] for line in mounts]
    # /proc and the devices too: when the user is root, file permissions do not protect them.
    for name in escaped:
        path = os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), name))
        if path not in writable:
            locked = os.statvfs(path).f_flag & (NOSUID | NODEV | NOEXEC)  # the kernel refuses to clear these
            call_libc("mount", None, path, None, REMOUNT | BIND | RDONLY | locked, None)


def write_proc_file(proc: int, name: str, value: str) -> None:
    """Write `value` to the file `name` under the open /proc folder `proc`."""
    fd = os.open(name, os.O_WRONLY, dir_fd=proc)
    os.write(fd, value.encode())
    os.close(fd)


def start_loopback(proc: int) -> None:
    """Bring up the loopback interface of the new network namespace."""
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    with suppress(OSError):
        write_proc_file(proc, "sys/net/ipv4/tcp_max_tw_buckets", "0")  # so that the next job can bind the same port


def apply_limits(plan: "JailPlan") -> None:
    """Restrict the CPUs and the number of processes."""
    cpus = sorted(os.sched_getaffinity(0))
    first = int.from_bytes(os.urandom(2)) % len(cpus)  # sandboxes side by side should not all take CPU 0
    os.sched_setaffinity(0, (cpus[first:] + cpus[:first])[: plan["cpus"]])
    # A backstop behind the runner's polling. Older kernels would count the user's processes outside, too.
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 14):
        with suppress(ValueError):  # the user's own limit is lower
            resource.setrlimit(resource.RLIMIT_NPROC, (plan["processes"] + 16,) * 2)


def drop_privileges(proc: int, user: int) -> None:
    """Become `user` in a second user namespace, which locks the mounts and makes exec clear every capability."""
    call_libc("unshare", CLONE_NEWUSER)
    write_proc_file(proc, "self/uid_map", f"{user} 0 1")
    write_proc_file(proc, "self/gid_map", f"{user} 0 1")
    with suppress(OSError):
        write_proc_file(proc, "sys/user/max_user_namespaces", "0")  # of this namespace: jobs get no third one
    if number := KEYCTL.get(os.uname().machine):
        with suppress(OSError):
            call_libc("syscall", number, JOIN_SESSION_KEYRING, None)  # leave the user's kernel keys behind
    call_libc("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]), sys.argv[2:])
    except OSError as error:
        sys.exit(str(error))
