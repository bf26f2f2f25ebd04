"""The sandbox for Linux machines without Docker: namespaces around a fresh, read-only root."""

import json
import math
import shutil
import sys
from pathlib import Path

from .. import launch
from ..process import RUNNER, ProcessTransport
from ..protocol import Kind, Limits, Sandbox, SandboxDied, SandboxUnavailable
from ..session import Session
from .layout import plan

NAMESPACES = ("--user", "--map-root-user", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child")
JAIL = Path(__file__).with_name("jail.py")


class LocalBackend:
    kind: Kind = "local"

    def __init__(self, unshare: str) -> None:
        self._unshare = unshare

    @classmethod
    def probe(cls) -> "LocalBackend":
        """Starts one for real, because kernels and security modules refuse at many different steps."""
        if sys.platform != "linux":
            raise _unavailable("it needs Linux")
        unshare = shutil.which("unshare")
        if not unshare:
            raise _unavailable("it needs `unshare` from util-linux")
        backend = cls(unshare)
        backend.start(Limits()).close()
        return backend

    def start(self, limits: Limits) -> Sandbox:
        command = [self._unshare, *NAMESPACES, *([] if limits.network else ["--net"])]
        command += [sys.executable, "-I", "-S", str(JAIL), json.dumps(plan(limits)), *RUNNER]
        try:
            return Session(self.kind, ProcessTransport(command), launch.settings(limits), _unenforced(limits))
        except (SandboxDied, OSError) as error:
            reason = str(error).removeprefix("The local sandbox stopped: ")
            if "not permitted" in reason or "denied" in reason:
                reason += "; Ubuntu 24.04 and most containers forbid user namespaces"
            raise _unavailable(reason) from error


def _unenforced(limits: Limits) -> tuple[str, ...]:
    gaps = ["a hard cap on memory and processes (they are polled, so a burst can overshoot)"]
    if limits.cpus != math.ceil(limits.cpus):
        gaps.append("a fraction of a CPU (it is rounded up)")
    if limits.network:
        gaps.append("isolation from services on this machine (its network is shared)")
    return tuple(gaps)


def _unavailable(reason: str) -> SandboxUnavailable:
    return SandboxUnavailable(
        f"The local sandbox cannot start ({reason}): "
        "use Docker or Podman, or pass --sandbox unconfined to run without isolation."
    )
