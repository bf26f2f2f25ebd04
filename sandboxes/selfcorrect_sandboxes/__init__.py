"""Runs untrusted programs under limits. `choose` gives a `Backend`, which starts a `Sandbox`, which runs `Job`s."""

from .cache import environments_folder
from .choice import choose
from .environment import Access, Environment, Install, Step
from .files import File
from .programs import find_program
from .protocol import (
    KIB,
    MIB,
    OUT,
    PYTHON,
    TOOLS,
    WORK,
    Backend,
    Execution,
    InstallFailed,
    Job,
    JobRefused,
    Kind,
    Limit,
    Limits,
    NotPrepared,
    Sandbox,
    SandboxDied,
    SandboxError,
    SandboxUnavailable,
)

__all__ = [
    "KIB",
    "MIB",
    "OUT",
    "PYTHON",
    "TOOLS",
    "WORK",
    "Access",
    "Backend",
    "Environment",
    "Execution",
    "File",
    "Install",
    "InstallFailed",
    "Job",
    "JobRefused",
    "Kind",
    "Limit",
    "Limits",
    "NotPrepared",
    "Sandbox",
    "SandboxDied",
    "SandboxError",
    "SandboxUnavailable",
    "Step",
    "choose",
    "environments_folder",
    "find_program",
]
