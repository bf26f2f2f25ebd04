"""No isolation: a temporary folder, resource limits and an empty environment."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from . import hosted, launch
from .environment import Environment
from .installs import Installs
from .process import ProcessTransport
from .protocol import BARE, Kind, Limits, Sandbox, SandboxUnavailable
from .runner.wire import Setup
from .session import Session


class UnconfinedBackend:
    kind: Kind = "unconfined"

    def __init__(self, installs: Installs) -> None:
        if not hasattr(os, "fork"):
            raise SandboxUnavailable("The unconfined sandbox needs Linux or macOS: use Docker Desktop or WSL.")
        self._installs = installs

    def start(self, limits: Limits, environment: Environment = BARE) -> Sandbox:
        return hosted.start(self, self._installs, limits, environment)

    def place_of(self, product: Path) -> str:
        return str(product)

    def open(self, limits: Limits, python: Sequence[str], setup: Setup, contents: hosted.Contents) -> Sandbox:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="selfcorrect-"))
        settings = launch.settings(limits, setup, root=folder, out=f"{folder}/out", confined=False)
        unenforced = ("isolation from your files, processes and network", "the CPU limit", "the total disk limit")
        watched = sys.platform == "linux"  # the runner reads /proc
        caps = "a hard cap on memory and processes" if watched else "the limits on memory and processes"
        transport = ProcessTransport([*python, *launch.ARGUMENTS], folder)
        return Session(self.kind, transport, settings, (*unenforced, caps), contents.site)
