"""The sandbox for Linux machines without Docker: namespaces around a fresh, read-only root.

`mounts` plans what the sandbox may see of the host, and `jail` carries out that plan inside the new namespaces.
"""

import json
import math
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import bootstrap, host_backend
from ..connection import SandboxConnection
from ..host_backend import ProcessTransport
from ..installation import InstallManager
from ..protocol import DEFAULT_ENVIRONMENT, Environment, Limits, Sandbox, SandboxDied, SandboxKind, SandboxUnavailable
from ..runner.wire import RunnerSetup
from .mounts import build_jail_plan

NAMESPACES = ("--user", "--map-root-user", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child")
JAIL_SCRIPT = Path(__file__).with_name("jail.py")


class LocalBackend:
    """A `SandboxBackend` that isolates the runner with `unshare`."""

    kind: SandboxKind = "local"

    def __init__(self, unshare: str, installs: InstallManager) -> None:
        self._unshare = unshare
        self._installs = installs

    @classmethod
    def probe(cls, installs: InstallManager) -> "LocalBackend":
        """Return the backend if it works here, or raise `SandboxUnavailable`.

        It starts a real sandbox to find out, because kernels and security modules refuse at many different steps.
        """
        if sys.platform != "linux":
            raise _unavailable("it needs Linux")
        unshare = shutil.which("unshare")
        if not unshare:
            raise _unavailable("it needs `unshare` from util-linux")
        backend = cls(unshare, installs)
        backend.start(Limits()).close()
        return backend

    def start(self, limits: Limits, environment: Environment = DEFAULT_ENVIRONMENT) -> Sandbox:
        try:
            return host_backend.start_host_sandbox(self, self._installs, limits, environment)
        except (SandboxDied, OSError) as error:
            reason = str(error).removeprefix("The local sandbox stopped: ")
            if "not permitted" in reason or "denied" in reason:
                reason += "; Ubuntu 24.04 and most containers forbid user namespaces"
            raise _unavailable(reason) from error

    def mount_path(self, install_dir: Path) -> str:
        return bootstrap.INSTALL_DIR

    def open(
        self, limits: Limits, python: Sequence[str], setup: RunnerSetup, contents: host_backend.HostSandboxContents
    ) -> Sandbox:
        plan = build_jail_plan(limits, setup["programs"].values(), contents.install_dir, installing=contents.installing)
        unshare = [self._unshare, *NAMESPACES, *([] if limits.network else ["--net"])]
        jail = [sys.executable, "-I", "-S", str(JAIL_SCRIPT), json.dumps(plan)]
        command = [*unshare, *jail, *python, *bootstrap.RUNNER_ARGUMENTS]
        settings = bootstrap.build_runner_settings(limits, setup)
        return SandboxConnection(self.kind, ProcessTransport(command), settings, _unenforced(limits), contents.site)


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
