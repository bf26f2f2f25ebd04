"""What goes into a sandbox, and what comes out.

What a sandbox holds besides a job's own files: a base, and what is installed on top of it.

A file, as jobs and environments carry it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from .runner.wire import Limit


@dataclass(frozen=True, slots=True)
class File:
    data: bytes
    """The content, or the target of a link."""
    executable: bool = False
    link: bool = False


GIB = 2**30

StringPairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class InstallStep:
    command: tuple[str, ...]
    """Runs in the folder that becomes the product. `PYTHON` is the only mark that it may use."""
    files: StringPairs = ()
    """Paths and texts, written to that folder first."""


@dataclass(frozen=True)
class IndexAccess:
    """How an install reaches its sources. It has no bearing on the product, so none on the cache key."""

    variables: StringPairs = field(default=(), repr=False)
    """A `*_proxy` address may hold a password. Steps get a relay's address in its place."""
    credentials: StringPairs = field(default=(), repr=False)
    """Address prefixes, each with its `Authorization` header. Steps reach these through a relay."""
    certificates: str = field(default="", repr=False)
    """The authorities to trust, as PEM. Empty for those of the sandbox."""


@dataclass(frozen=True)
class Install:
    """Runs once, with the network. Its product is cached, and jobs can only read it."""

    name: str
    """For messages: "Installing NAME"."""
    steps: tuple[InstallStep, ...]
    variables: StringPairs = ()

    # What jobs get, as paths in the product.
    path: tuple[str, ...] = ()
    """Folders that come first on PATH."""
    python: str | None = None
    """The interpreter that `python` means. Warm jobs fork from it, if it can carry the runner."""
    overlays: tuple[str, ...] = ()
    """Folders that also appear in WORK. Their entries are read-only, and a job may add others beside them."""

    access: IndexAccess = field(default=IndexAccess(), compare=False)
    timeout: float = field(default=1800.0, compare=False)
    memory: int = field(default=4 * GIB, compare=False)
    disk: int = field(default=16 * GIB, compare=False)


@dataclass(frozen=True)
class Environment:
    image: str | None = None
    """Any Linux image, with or without Python. None for the runner's own."""
    programs: tuple[str, ...] = ()
    """The host's programs that take the image's place where there are no images. Without any, it needs Docker."""
    install: Install | None = None
    site: tuple[tuple[str, File], ...] = ()
    """Files for a folder that is on every job's PYTHONPATH. Its `bin` is on PATH, after what is installed."""


KIB = 1024
MIB = 1024 * KIB

SandboxKind = Literal["docker", "local", "unconfined"]

# Real paths differ between sandboxes. The runner replaces these marks in a job's command and environment,
# and also sets the variables of the same names.
WORK = "${SANDBOX_WORK}"  # `Job.files`; writable; the working directory
TOOLS = "${SANDBOX_TOOLS}"  # `Job.tools`, out of the project's sight
OUT = "${SANDBOX_OUT}"  # empty at the start; comes back as `Execution.artifacts`, even if WORK is full
PYTHON = "${SANDBOX_PYTHON}"  # Python 3.11 or later, in any image; count only on its standard library

DEFAULT_ENVIRONMENT = Environment()


class SandboxError(Exception):
    """The sandbox failed. A failing command is a result, never this."""


class SandboxUnavailable(SandboxError):
    """It cannot be started here. The message is one line, and says what to do."""


class SandboxDied(SandboxError):
    """It stopped answering. A new one may work."""


class JobRefused(SandboxError):
    """The job's files cannot be laid out: a path leaves the workspace, or they do not fit. The sandbox lives on."""


class InstallFailed(SandboxError):
    """An environment's install step failed. The message is one line, and names the package where one is to blame."""

    def __init__(self, reason: str, output: str = "", package: str | None = None, unreachable: bool = False) -> None:
        super().__init__(reason)
        self.output = output
        """The end of what the installer printed."""
        self.package = package
        self.unreachable = unreachable
        """The index was out of reach or refused the user, so no change to a manifest would help."""


class NotPrepared(Exception):
    """Something would have to be downloaded or built, and the caller asked only to look. No failure."""

    def __init__(self, what: str, *, needs_network: bool = True) -> None:
        super().__init__(what)
        self.needs_network = needs_network


@dataclass(frozen=True)
class Limits:
    memory: int = 512 * MIB
    cpus: float = 2.0
    processes: int = 256
    disk: int = 512 * MIB
    output: int = 64 * KIB
    """Bytes kept of each stream: its start and its end, with the cut marked."""
    artifacts: int = 64 * MIB
    network: bool = False


@dataclass(frozen=True)
class Job:
    files: Mapping[str, File]
    command: tuple[str, ...]
    timeout: float = 60.0
    stdin: bytes = b""
    env: Mapping[str, str] = field(default_factory=dict)
    tools: Mapping[str, File] = field(default_factory=dict)
    warm: bool = False
    """Run `python SCRIPT ARG...` in a fork of the runner, which has pytest loaded, instead of a new process."""


@dataclass(frozen=True)
class Execution:
    exit_code: int
    """Negative for a signal."""
    stdout: str
    stderr: str
    """At the deadline, Python processes add the stack that they hang in."""
    seconds: float
    workdir: str
    """What WORK stood for, to make sense of paths in the output."""
    exceeded: Limit | None = None
    artifacts: Mapping[str, bytes] = field(default_factory=dict)


class Sandbox(Protocol):
    """Runs one job at a time. A job sees nothing of those before it."""

    @property
    def kind(self) -> SandboxKind: ...

    @property
    def unenforced(self) -> tuple[str, ...]:
        """A phrase for each protection that this sandbox cannot give on this machine."""

    def run(self, job: Job) -> Execution: ...

    def close(self) -> None: ...


class SandboxBackend(Protocol):
    """A kind of sandbox that is known to work here."""

    @property
    def kind(self) -> SandboxKind: ...

    def start(self, limits: Limits, environment: Environment = DEFAULT_ENVIRONMENT) -> Sandbox:
        """A fresh sandbox, which the caller closes. Safe to call from any thread.

        An environment's first use may pull, build and install, and may raise `InstallFailed`.
        """
