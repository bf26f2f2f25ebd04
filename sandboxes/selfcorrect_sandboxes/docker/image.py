"""The runner image, built on first use."""

import hashlib
import io
import threading
from collections.abc import Callable
from pathlib import Path

from docker import APIClient
from docker.errors import ImageNotFound

from ..cancellation import holding
from ..protocol import NotPrepared
from .credentials import use_hub_credentials
from .daemon import DockerUnavailable
from .labels import ROLE_LABEL
from .long_requests import run_long_request

BUILD_IDLE_TIMEOUT = 600
RUNNER_PYTHON = "/usr/local/bin/python"

_building = threading.Lock()


def dockerfile() -> bytes:
    """Return the runner's Dockerfile, from the installed package or from the checkout."""
    package = Path(__file__).parents[1]
    installed, checkout = package / "Dockerfile.runner", package.parents[1] / "Dockerfile.runner"
    return (installed if installed.is_file() else checkout).read_bytes().replace(b"\r\n", b"\n")


def ensure_runner_image(
    api: APIClient, *, network: str | None, offline: bool, notify: Callable[[str], None], look_only: bool = False
) -> str:
    """Build the runner image if it is missing, and return its tag, which changes with the Dockerfile."""
    recipe = dockerfile()
    tag = f"selfcorrect-runner:{hashlib.sha256(recipe).hexdigest()[:12]}"
    with holding(_building):
        if image_exists(api, tag):
            return tag
        if offline:
            raise DockerUnavailable(f"the image {tag} is not built yet", "run once without --offline")
        if look_only:
            raise NotPrepared(f"The image {tag} is not built")
        notify(f"Building the sandbox image {tag} (first use only).")
        if reason := build_image(api, recipe, tag, "runner", network):
            raise DockerUnavailable(
                f"the image could not be built: {reason}",
                "fix Docker's access to the network or name one that has it in SELFCORRECT_BUILD_NETWORK",
            )
    return tag


def image_exists(api: APIClient, tag: str) -> bool:
    """Return whether the daemon has the image, without pulling it."""
    try:
        api.inspect_image(tag)  # type: ignore[no-untyped-call]
    except ImageNotFound:
        return False
    return True


def build_image(api: APIClient, recipe: bytes, tag: str, role: str, network: str | None) -> str | None:
    """Build the Dockerfile `recipe` as `tag`. Return the reason if the build fails, and None otherwise."""
    return run_long_request(api, lambda client: _build(client, recipe, tag, role, network))


def _build(api: APIClient, recipe: bytes, tag: str, role: str, network: str | None) -> str | None:
    use_hub_credentials(api)
    last_error = ""
    for event in api.build(
        fileobj=io.BytesIO(recipe),
        tag=tag,
        labels={ROLE_LABEL: role},
        network_mode=network,
        rm=True,
        forcerm=True,
        decode=True,
        timeout=BUILD_IDLE_TIMEOUT,
    ):
        # Docker's own error only repeats the command that failed.
        line = event.get("stream", "")
        if "ERROR: " in line:
            last_error = line.rpartition("ERROR: ")[2].partition("\n")[0].partition("\x1b")[0]
        if "error" in event:
            return " ".join((last_error or event["error"]).split())[:300]
    return None
