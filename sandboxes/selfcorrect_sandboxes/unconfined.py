"""The backend without isolation."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import bootstrap, host_backend
from .connection import SandboxConnection
from .host_backend import ProcessTransport
from .installation import InstallManager
from .protocol import DEFAULT_ENVIRONMENT, Environment, Limits, Sandbox, SandboxKind, SandboxUnavailable
from .runner.wire import RunnerSetup


class UnconfinedBackend:
    """A `SandboxBackend` that gives jobs only a temporary folder, resource limits and none of the user's variables."""

    kind: SandboxKind = "unconfined"

    def __init__(self, installs: InstallManager) -> None:
        if not hasattr(os, "fork"):
            raise SandboxUnavailable("The unconfined sandbox needs Linux or macOS: use Docker Desktop or WSL.")
        self._installs = installs

    def start(self, limits: Limits, environment: Environment = DEFAULT_ENVIRONMENT) -> Sandbox:
        return host_backend.start_host_sandbox(self, self._installs, limits, environment)

    def mount_path(self, install_dir: Path) -> str:
        return str(install_dir)

    def open(
        self, limits: Limits, python: Sequence[str], setup: RunnerSetup, contents: host_backend.HostSandboxContents
    ) -> Sandbox:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="selfcorrect-"))
        settings = bootstrap.build_runner_settings(limits, setup, root=folder, out=f"{folder}/out", confined=False)
        unenforced = ("isolation from your files, processes and network", "the CPU limit", "the total disk limit")
        can_poll = sys.platform == "linux"  # the runner reads /proc
        caps = "a hard cap on memory and processes" if can_poll else "the limits on memory and processes"
        transport = ProcessTransport([*python, *bootstrap.RUNNER_ARGUMENTS], folder)
        return SandboxConnection(self.kind, transport, settings, (*unenforced, caps), contents.site)
