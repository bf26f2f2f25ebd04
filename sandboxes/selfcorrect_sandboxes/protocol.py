"""The types of the sandbox API: jobs, environments, limits, results and errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from .runner.wire import Limit

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

SandboxKind = Literal["docker", "local", "unconfined"]
StringPairs = tuple[tuple[str, str], ...]

# Real paths differ between sandboxes. The runner replaces these placeholders in a job's command and environment,
# and also sets the variables of the same names.
PROJECT = "${SANDBOX_PROJECT}"  # `Job.files`; writable
WORK = "${SANDBOX_WORK}"  # the working directory: `Job.folder` in PROJECT
DEPS = "${SANDBOX_DEPS}"  # the install folder, if the environment has one; read-only for jobs
CACHE = "${SANDBOX_CACHE}"  # writable; empty at the start, unless `Environment.keeps_cache`
TOOLS = "${SANDBOX_TOOLS}"  # `Job.tools`, out of the project's sight
OUT = "${SANDBOX_OUT}"  # empty at the start; comes back as `Execution.artifacts`, even if WORK is full
PYTHON = "${SANDBOX_PYTHON}"  # Python 3.11 or later, in any image; count only on its standard library


@dataclass(frozen=True, slots=True)
class File:
    """A regular file or a symbolic link."""

    data: bytes
    """The content, or the target of a link."""
    executable: bool = False
    link: bool = False


@dataclass(frozen=True)
class Service:
    """A server, such as a database, that runs in a container of its own on the sandbox's loopback interface."""

    name: str
    image: str
    env: StringPairs = field(default=(), repr=False)
    command: tuple[str, ...] = ()
    """Arguments for the image's entry point. If empty, the image's own are used."""
    health: tuple[str, ...] = ()
    """A command that succeeds in the container once the service is ready. If empty, the image's own is used."""
    port: int | None = None
    """The TCP port that must be open before the service counts as ready. None for any that the image exposes."""
    forwards: tuple[tuple[int, int], ...] = ()
    """Further ports, each with the port of the service that it leads to."""
    timeout: float = 90.0
    """The seconds in which it must become ready."""


class SetupCommand(NamedTuple):
    """A shell command that prepares a job, such as a database migration."""

    command: str
    folder: str = ""
    """The working directory, relative to the top of the job's files."""


@dataclass(frozen=True)
class Job:
    """A command to run in a sandbox, with the files of its working directory."""

    files: Mapping[str, File]
    command: tuple[str, ...]
    timeout: float = 60.0
    stdin: bytes = b""
    env: Mapping[str, str] = field(default_factory=dict)
    tools: Mapping[str, File] = field(default_factory=dict)
    warm: bool = False
    """Run `python SCRIPT ARG...` in a fork of the runner, which has pytest loaded, instead of a new process."""
    folder: str = ""
    """The working directory, relative to the top of `files`."""
    max_time: float | None = None
    """If set, `timeout` counts from the job's last output or write to `OUT`, and this limits its whole time."""
    runs_code: bool = True
    """False for a job that only reads the project, such as a compiler or a linter. It needs no services or setup."""
    services: tuple[Service, ...] = ()
    """They are healthy when the job starts, and hold nothing from an earlier job."""
    watched_ports: tuple[int, ...] = ()
    """Loopback ports of services that are not running. The job is ended as soon as it connects to one."""
    setup: tuple[SetupCommand, ...] = ()
    """They run first, within the job's limits. The command gets the files and processes that they leave."""


@dataclass(frozen=True)
class Execution:
    """The result of running a job."""

    exit_code: int
    """The negated signal number if a signal ended the command."""
    stdout: str
    stderr: str
    """After a timeout, it ends with the stacks of the Python processes that were still running."""
    seconds: float
    workdir: str
    """The real path of `WORK`, as it appears in the output."""
    exceeded: Limit | None = None
    artifacts: Mapping[str, bytes] = field(default_factory=dict)
    connected_port: int | None = None
    """The one of `Job.watched_ports` that the job connected to."""
    failed_setup: int | None = None
    """The index of the setup command that failed or ran into a limit. The exit code and `stdout` are then its own."""


@dataclass(frozen=True)
class Limits:
    """The resources that a job may use. Sizes are in bytes."""

    memory: int = 512 * MIB
    cpus: float = 2.0
    processes: int = 256
    disk: int = 512 * MIB
    output: int = 64 * KIB
    """Bytes kept of each stream: its start and its end, with the cut marked."""
    artifacts: int = 64 * MIB
    network: bool = False


@dataclass(frozen=True)
class InstallStep:
    """One command of an install."""

    command: tuple[str, ...]
    """`PYTHON` and `DEPS` are the only placeholders that it, and the install's variables, may use."""
    files: StringPairs = ()
    """Paths and texts to write to the install folder first. Addresses of indexes in them are sent through the relay."""
    folder: str = ""
    """The working directory, relative to the install folder."""
    optional: bool = False
    """Whether the install goes on if the command fails, as for a step that only fills a cache."""
    offline: bool = False
    """Whether this step and all that follow lose the network, because they may run a candidate's code."""


class FailureCause(NamedTuple):
    """Why an install failed."""

    reason: str
    """A phrase that follows "The packages could not be installed: "."""
    package: str | None = None
    unreachable: bool = False
    """The index was out of reach or refused the user, so no change to a manifest would help."""

    @classmethod
    def from_network_error(cls, error: str, package: str | None = None) -> "FailureCause":
        """Return the cause for an index that could not be used, where `error` is the tool's own words for why."""
        subject = f" for {package}" if package else ""
        reason = f"the index could not be used{subject} ({error}): check the network, proxy and index settings"
        return cls(reason, package, unreachable=True)


@dataclass(frozen=True)
class IndexAccess:
    """The settings with which an install reaches package indexes. They are not part of the cache key."""

    variables: StringPairs = field(default=(), repr=False)
    """A `*_proxy` address may hold a password. Steps get a relay's address in its place."""
    credentials: StringPairs = field(default=(), repr=False)
    """Address prefixes, each with its `Authorization` header. Steps reach these through a relay."""
    certificates: str = field(default="", repr=False)
    """The certificate authorities to trust, as PEM. If empty, the sandbox's own are used."""


@dataclass(frozen=True)
class Install:
    """The steps that install a project's packages into a folder.

    They run once, with the network. The folder is cached, and jobs can only read it.
    """

    name: str
    """For messages: "Installing NAME"."""
    steps: tuple[InstallStep, ...]
    variables: StringPairs = ()
    inputs: tuple[tuple[str, File], ...] = field(default=(), repr=False)
    """Files to copy to the install folder, byte for byte, before the first step."""
    unkeyed_inputs: tuple[tuple[str, File], ...] = field(default=(), repr=False, compare=False)
    """Like `inputs`, but a change to them does not make the install run again. Take them from the user's own tree."""

    # The next three are paths relative to the install folder.
    path: tuple[str, ...] = ()
    """Folders that come first on PATH. One may start with `WORK` instead."""
    python: str | None = None
    """The interpreter that `python` means in a job. Warm jobs fork from it, if it can run the runner."""
    overlays: tuple[str, ...] = ()
    """Folders and files that also appear in PROJECT. A folder's entries are read-only; a job may add others."""

    access: IndexAccess = field(default=IndexAccess(), compare=False)
    explain: Callable[[str], FailureCause | None] | None = field(default=None, repr=False, compare=False)
    """Finds the cause of a failure in the steps' output. Without one, the last line is given."""
    timeout: float = field(default=1800.0, compare=False)
    memory: int = field(default=4 * GIB, compare=False)
    disk: int = field(default=16 * GIB, compare=False)


@dataclass(frozen=True)
class SystemPackages:
    """Debian packages to add to an image."""

    names: tuple[str, ...]
    access: IndexAccess = field(default=IndexAccess(), compare=False)


@dataclass(frozen=True)
class Environment:
    """What a sandbox holds besides a job's own files: a base image, and the packages installed on it."""

    image: str | None = None
    """Any Linux image, with or without Python. None for the runner's own."""
    programs: tuple[str, ...] = ()
    """The host's programs that replace `image` in a sandbox without images. With none, `image` needs Docker."""
    install: Install | None = None
    site: tuple[tuple[str, File], ...] = ()
    """Files for a folder that is on every job's PYTHONPATH. Its `bin` is on PATH, after what is installed."""
    keeps_cache: bool = False
    """Whether `CACHE` lasts from job to job, for a compiler's cache. A new sandbox starts with an empty one."""
    system_packages: SystemPackages | None = None
    """They are added before `install` runs. A sandbox without images requires that the host has them."""
    service_names: tuple[str, ...] = ()
    """The names of the services that jobs may ask for. Each is a host name for the loopback address."""


DEFAULT_ENVIRONMENT = Environment()


class Sandbox(Protocol):
    """An isolated place that runs one job at a time. A job sees nothing of the jobs before it, but `CACHE`."""

    @property
    def kind(self) -> SandboxKind: ...

    @property
    def unenforced(self) -> tuple[str, ...]:
        """A phrase for each protection that this sandbox cannot give on this machine."""

    def run(self, job: Job) -> Execution:
        """Run the job and wait for its result.

        Raises:
            JobRefused: The job's files cannot be placed.
            SandboxDied: The sandbox stopped answering, and is now closed.
            ServiceFailed: One of the job's services cannot be provided.
        """

    def close(self) -> None:
        """End the sandbox and everything that runs in it."""


class SandboxBackend(Protocol):
    """A factory for one kind of sandbox that is known to work on this machine."""

    @property
    def kind(self) -> SandboxKind: ...

    def start(self, limits: Limits, environment: Environment = DEFAULT_ENVIRONMENT) -> Sandbox:
        """Start a new sandbox, which the caller must close. Safe to call from any thread.

        An environment's first use may pull, build and install, and may raise `InstallFailed`.
        """


class SandboxError(Exception):
    """The sandbox itself failed. A command that fails is reported in its `Execution` instead."""


class SandboxUnavailable(SandboxError):
    """The sandbox cannot be started here. The message is one line, and says what to do."""


class SandboxDied(SandboxError):
    """The sandbox stopped answering. A new one may work."""


class JobRefused(SandboxError):
    """The job's files do not fit, or a path leaves the workspace. The sandbox can still run other jobs."""


class ServiceFailed(SandboxError):
    """A service cannot run here, or did not become healthy. The message is one line. The sandbox still works."""

    def __init__(self, service: Service, reason: str, log: str = "", *, needs_docker: bool = False) -> None:
        super().__init__(f"the service {service.name} ({service.image}) {reason}")
        self.service = service
        self.needs_docker = needs_docker
        self.log = log
        """The end of what the service printed."""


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
    """Something would have to be downloaded or built, but the caller passed `look_only`."""

    def __init__(self, what: str, *, needs_network: bool = True) -> None:
        super().__init__(what)
        self.needs_network = needs_network
