"""The sandbox for Linux machines without Docker: namespaces around a fresh, read-only root."""

import json
import math
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import hosted, launch
from ..environment import Environment
from ..installs import Installs
from ..process import ProcessTransport
from ..protocol import BARE, Kind, Limits, Sandbox, SandboxDied, SandboxUnavailable
from ..runner.wire import Setup
from ..session import Session
from .layout import plan

NAMESPACES = ("--user", "--map-root-user", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child")
JAIL = Path(__file__).with_name("jail.py")


class LocalBackend:
    kind: Kind = "local"

    def __init__(self, unshare: str, installs: Installs) -> None:
        self._unshare = unshare
        self._installs = installs

    @classmethod
    def probe(cls, installs: Installs) -> "LocalBackend":
        """Starts one for real, because kernels and security modules refuse at many different steps."""
        if sys.platform != "linux":
            raise _unavailable("it needs Linux")
        unshare = shutil.which("unshare")
        if not unshare:
            raise _unavailable("it needs `unshare` from util-linux")
        backend = cls(unshare, installs)
        backend.start(Limits()).close()
        return backend

    def start(self, limits: Limits, environment: Environment = BARE) -> Sandbox:
        try:
            return hosted.start(self, self._installs, limits, environment)
        except (SandboxDied, OSError) as error:
            reason = str(error).removeprefix("The local sandbox stopped: ")
            if "not permitted" in reason or "denied" in reason:
                reason += "; Ubuntu 24.04 and most containers forbid user namespaces"
            raise _unavailable(reason) from error

    def place_of(self, product: Path) -> str:
        return launch.PRODUCT

    def open(self, limits: Limits, python: Sequence[str], setup: Setup, contents: hosted.Contents) -> Sandbox:
        layout = plan(limits, setup["programs"].values(), contents.product, installing=contents.installing)
        command = [self._unshare, *NAMESPACES, *([] if limits.network else ["--net"])]
        command += [sys.executable, "-I", "-S", str(JAIL), json.dumps(layout), *python, *launch.ARGUMENTS]
        settings = launch.settings(limits, setup)
        return Session(self.kind, ProcessTransport(command), settings, _unenforced(limits), contents.site)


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
