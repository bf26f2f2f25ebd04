"""What a sandbox holds besides a job's own files: a base, and what is installed on top of it."""

from dataclasses import dataclass, field

from .files import File

GIB = 2**30

Pairs = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Step:
    command: tuple[str, ...]
    """Runs in the folder that becomes the product. `PYTHON` is the only mark that it may use."""
    files: Pairs = ()
    """Paths and texts, written to that folder first."""


@dataclass(frozen=True)
class Access:
    """How an install reaches its sources. It has no bearing on the product, so none on the cache key."""

    variables: Pairs = field(default=(), repr=False)
    """A `*_proxy` address may hold a password. Steps get a relay's address in its place."""
    credentials: Pairs = field(default=(), repr=False)
    """Address prefixes, each with its `Authorization` header. Steps reach these through a relay."""
    certificates: str = field(default="", repr=False)
    """The authorities to trust, as PEM. Empty for those of the sandbox."""


@dataclass(frozen=True)
class Install:
    """Runs once, with the network. Its product is cached, and jobs can only read it."""

    name: str
    """For messages: "Installing NAME"."""
    steps: tuple[Step, ...]
    variables: Pairs = ()

    # What jobs get, as paths in the product.
    path: tuple[str, ...] = ()
    """Folders that come first on PATH."""
    python: str | None = None
    """The interpreter that `python` means. Warm jobs fork from it, if it can carry the runner."""
    overlays: tuple[str, ...] = ()
    """Folders that also appear in WORK. Their entries are read-only, and a job may add others beside them."""

    access: Access = field(default=Access(), compare=False)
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
