"""Run untrusted programs under resource limits.

`choose_backend` returns a `SandboxBackend`, which starts a `Sandbox`, which runs `Job`s. `protocol` defines these
types. The backends are `docker`, `local` (Linux namespaces) and `unconfined`. `runner` and `installer` hold the
programs that run inside a sandbox.
"""

from .backend_selection import choose_backend
from .cache import environments_folder
from .host_programs import find_program
from .protocol import (
    KIB,
    MIB,
    OUT,
    PYTHON,
    TOOLS,
    WORK,
    Environment,
    Execution,
    File,
    IndexAccess,
    Install,
    InstallFailed,
    InstallStep,
    Job,
    JobRefused,
    Limits,
    NotPrepared,
    Sandbox,
    SandboxBackend,
    SandboxDied,
    SandboxError,
    SandboxKind,
    SandboxUnavailable,
)
from .runner.wire import Limit

__all__ = [
    "KIB",
    "MIB",
    "OUT",
    "PYTHON",
    "TOOLS",
    "WORK",
    "Environment",
    "Execution",
    "File",
    "IndexAccess",
    "Install",
    "InstallFailed",
    "InstallStep",
    "Job",
    "JobRefused",
    "Limit",
    "Limits",
    "NotPrepared",
    "Sandbox",
    "SandboxBackend",
    "SandboxDied",
    "SandboxError",
    "SandboxKind",
    "SandboxUnavailable",
    "choose_backend",
    "environments_folder",
    "find_program",
]
