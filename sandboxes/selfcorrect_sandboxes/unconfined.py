"""No isolation: a temporary folder, resource limits and an empty environment."""

import os
import sys
import tempfile

from . import launch
from .process import RUNNER, ProcessTransport
from .protocol import Kind, Limits, Sandbox, SandboxUnavailable
from .session import Session


class UnconfinedBackend:
    kind: Kind = "unconfined"

    def __init__(self) -> None:
        if not hasattr(os, "fork"):
            raise SandboxUnavailable("The unconfined sandbox needs Linux or macOS: use Docker Desktop or WSL.")

    def start(self, limits: Limits) -> Sandbox:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="selfcorrect-"))
        settings = launch.settings(limits, root=folder, out=f"{folder}/out", confined=False)
        unenforced = ("isolation from your files, processes and network", "the CPU limit", "the total disk limit")
        watched = sys.platform == "linux"  # the runner reads /proc
        caps = "a hard cap on memory and processes" if watched else "the limits on memory and processes"
        return Session(self.kind, ProcessTransport(RUNNER, folder), settings, (*unenforced, caps))
