"""Finding the daemon that the `docker` command would use."""

import os
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from docker import APIClient
from docker.context import ContextAPI
from docker.context.config import get_current_context_name
from docker.credentials.errors import StoreError
from docker.errors import DockerException
from docker.utils import kwargs_from_env
from urllib3.exceptions import HTTPError

from ..protocol import SandboxUnavailable

PROBE_TIMEOUT, TIMEOUT = 15, 60

# Those of `requests` are OSErrors. A build or a pull is read from urllib3 itself, and asks the credential helpers.
DAEMON_ERRORS = (DockerException, OSError, HTTPError, StoreError)


class DockerUnavailable(SandboxUnavailable):
    """Docker cannot be used, but not because a daemon that the user chose is down. `auto` may go on."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(f"The docker sandbox cannot start ({reason}): {advice}, or pass --sandbox local.")
        self.reason, self.advice = reason, advice


@dataclass(frozen=True)
class DockerDaemon:
    api: APIClient
    endpoint: str
    info: dict[str, Any]

    @property
    def is_podman(self) -> bool:
        return "BuildahVersion" in self.info


def connect() -> DockerDaemon:
    if configured := _configured():
        origin, options = configured
        if options["base_url"].startswith("ssh://") and not find_spec("paramiko"):
            raise SandboxUnavailable(f"Docker at {options['base_url']} needs SSH support: pip install 'docker[ssh]'.")
        try:
            return _open(options)
        except Exception as error:  # SSH and named pipes raise their own
            raise SandboxUnavailable(
                f"Docker does not answer at {options['base_url']}, set by {origin} ({describe_error(error)}): "
                "start it, change that setting, or pass --sandbox local."
            ) from error
    endpoints = default_endpoints()
    failures = []
    for endpoint in endpoints:
        if endpoint.startswith("unix://") and not os.path.exists(endpoint.removeprefix("unix://")):
            continue
        try:
            return _open({"base_url": endpoint})
        except Exception as error:
            failures.append(f"{endpoint}: {describe_error(error)}")
    reason = f"Docker does not answer at {'; '.join(failures) or endpoints[0]}"
    raise DockerUnavailable(reason, "start Docker or Podman's socket")


def default_endpoints() -> list[str]:
    if sys.platform == "win32":
        return ["npipe:////./pipe/docker_engine", "npipe:////./pipe/podman-machine-default"]
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    rootless = [f"{runtime}/docker.sock", f"{runtime}/podman/podman.sock"] if runtime else []
    return [f"unix://{path}" for path in ("/var/run/docker.sock", *rootless, "/run/podman/podman.sock")]


def describe_error(error: BaseException) -> str:
    """The root cause in one line. The library wraps it in three layers of reprs."""
    while not getattr(error, "explanation", None) and (cause := error.__cause__ or error.__context__):
        error = cause
    text = getattr(error, "explanation", None) or getattr(error, "strerror", None) or error
    return " ".join(str(text).split())[:300] or type(error).__name__


def _configured() -> tuple[str, dict[str, Any]] | None:
    """Where the user's choice comes from, and the client's options for it."""
    name = os.environ.get("DOCKER_CONTEXT") or get_current_context_name() or "default"
    try:
        if os.environ.get("DOCKER_HOST"):
            return "DOCKER_HOST", dict(kwargs_from_env())
        if name == "default":
            return None
        options = ContextAPI.kwargs_from_context(name)
    except Exception as error:  # a bare Exception for a damaged context
        raise SandboxUnavailable(
            f"Docker's settings cannot be used ({describe_error(error)}): correct them."
        ) from error
    if not options:  # the library would go on to the default socket
        raise SandboxUnavailable(f"The Docker context {name!r} does not exist: pick one from `docker context ls`.")
    return f"the context {name!r}", dict(options)


def _open(options: dict[str, Any]) -> DockerDaemon:
    endpoint = options["base_url"]
    # The ssh command knows the user's keys, agents and jump hosts.
    api = APIClient(**options, version="auto", timeout=PROBE_TIMEOUT, use_ssh_client=endpoint.startswith("ssh://"))
    if endpoint.startswith("unix://"):
        api.headers["Connection"] = "close"  # or the library keeps a socket open for each of its last 25 addresses
    info = api.info()
    api.timeout = TIMEOUT
    return DockerDaemon(api, endpoint, info)
