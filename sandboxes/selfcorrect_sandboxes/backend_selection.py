"""The choice of a sandbox backend that works on this machine."""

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
    """Return the backend that was asked for. "auto" tries Docker, and then the local sandbox.

    Args:
        build_network: The Docker network for image builds and installs.
        offline: Use only the images and packages that are cached.
        look_only: Raise `NotPrepared` instead of pulling, building or installing anything.
        notify: Receives the lines that the user should see.

    Raises:
        SandboxUnavailable: No suitable backend works here.
    """
    installs = InstallManager(offline, notify, look_only)
    if wanted == "unconfined":
        backend = UnconfinedBackend(installs)
        notify("Warning: the unconfined sandbox lets generated code reach your files and your network.")
        return backend
    if wanted == "local":
        return LocalBackend.probe(installs)

    from .docker import DockerBackend, DockerUnavailable  # the docker library is slow to import

    try:
        return DockerBackend.probe(build_network=build_network, offline=offline, notify=notify, look_only=look_only)
    except DockerUnavailable as error:
        if wanted == "docker":
            raise
        try:
            local = LocalBackend.probe(installs)
        except SandboxUnavailable as local_error:
            raise SandboxUnavailable(f"No sandbox works here: {error.reason}. {local_error}") from local_error
        notify(f"Using the local sandbox (Linux namespaces): {error.reason}. For a container, {error.advice}.")
        return local
