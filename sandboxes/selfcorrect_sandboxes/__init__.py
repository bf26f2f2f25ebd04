"""Runs untrusted programs under limits. `choose` gives a `Backend`, which starts a `Sandbox`, which runs `Job`s."""

from .choice import choose
from .protocol import (
    KIB,
    MIB,
    OUT,
    TOOLS,
    WORK,
    Backend,
    Execution,
    File,
    Job,
    JobRefused,
    Kind,
    Limit,
    Limits,
    Sandbox,
    SandboxDied,
    SandboxError,
    SandboxUnavailable,
)

__all__ = [
    "KIB",
    "MIB",
    "OUT",
    "TOOLS",
    "WORK",
    "Backend",
    "Execution",
    "File",
    "Job",
    "JobRefused",
    "Kind",
    "Limit",
    "Limits",
    "Sandbox",
    "SandboxDied",
    "SandboxError",
    "SandboxUnavailable",
    "choose",
]
