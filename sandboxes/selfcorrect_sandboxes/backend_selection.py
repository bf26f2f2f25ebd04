"""Which sandbox to use."""

from collections.abc import Callable
from typing import Literal

from .installation import InstallManager
from .local import LocalBackend
from .protocol import SandboxBackend, SandboxUnavailable
from .unconfined import UnconfinedBackend


def choose_backend(
    wanted: Literal["auto", "docker", "local", "unconfined"],
    *,
    build_network: str | None = None,
    offline: bool = False,
    look_only: bool = False,
    notify: Callable[[str], None],
) -> SandboxBackend:
    """A back end that works here, or `SandboxUnavailable`. `notify` gets the lines that the user should see."""
    installs = InstallManager(offline, notify, look_only)
    if wanted == "unconfined":
        backend = UnconfinedBackend(installs)
        notify("Warning: the unconfined sandbox lets generated code reach your files and your network.")
        return backend
    if wanted == "local":
        return LocalBackend.probe(installs)

    from .docker import (
        DockerBackend,
        DockerUnavailable,  # the docker library is slow to import
    )

    try:
        return DockerBackend.probe(build_network=build_network, offline=offline, notify=notify, look_only=look_only)
    except DockerUnavailable as absent:
        if wanted == "docker":
            raise
        try:
            local = LocalBackend.probe(installs)
        except SandboxUnavailable as refused:
            raise SandboxUnavailable(f"No sandbox works here: {absent.reason}. {refused}") from refused
        notify(f"Using the local sandbox (Linux namespaces): {absent.reason}. For a container, {absent.advice}.")
        return local
