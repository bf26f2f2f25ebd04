"""Preparing a user's Linux image for the runner, by adding a self-contained Python to it."""

import hashlib
import json
from importlib.resources import files

from docker import APIClient
from docker.errors import APIError

from .. import bootstrap, cache
from ..installation import InstallManager
from ..protocol import NotPrepared, SandboxUnavailable
from . import image
from .credentials import find_credentials
from .daemon import describe_error
from .labels import ROLE_LABEL
from .long_requests import run_long_request

PYTHON_HOME = "/.selfcorrect"
PYTHON_BIN = f"{PYTHON_HOME}/bin"
# This Python has its own loader and C library, so musl or an old glibc does not matter. -E ignores PYTHONHOME and
# PYTHONPATH, which are meant for the image's Python.
LOADER = [f"{PYTHON_HOME}/lib/ld.so", "--library-path", f"{PYTHON_HOME}/lib", "--argv0"]
PYTHON_COMMAND = [*LOADER, f"{PYTHON_BIN}/python", f"{PYTHON_HOME}/libexec/python", "-EBsu", "-Xutf8", "-Xfaulthandler"]


def prepare_custom_image(api: APIClient, name: str, runner: str, installs: InstallManager) -> str:
    """Return the tag of the image `name` with Python added, building it on first use.

    The Python is copied from the image `runner`. The tag changes when `name` comes to refer to another image.
    """
    pack_source = files(__package__).joinpath("pack.py").read_text(encoding="utf-8")
    pack_command = ["python", "-c", pack_source, PYTHON_HOME, *LOADER]
    # A tmpfs takes the mode of the folder that it covers, and the image may have one of its own there.
    mount_points = " ".join(f"/mounts{path}" for path in (bootstrap.ROOT_DIR, bootstrap.OUT_DIR, bootstrap.TMP_DIR))
    recipe = (
        f"FROM {runner} AS packed\nLABEL {ROLE_LABEL}=base\nUSER 0\nRUN {json.dumps(pack_command)}\n"
        f"RUN mkdir -p -m 1777 {mount_points}\n"
        f"FROM {resolve_image_id(api, name, installs)}\n"
        f"COPY --from=packed {PYTHON_HOME} {PYTHON_HOME}\nCOPY --from=packed /mounts /\n"
    ).encode()
    key = hashlib.sha256(recipe).hexdigest()[:24]
    tag = f"selfcorrect-base:{key}"
    if not image.image_exists(api, tag):
        if installs.look_only:
            raise NotPrepared(f"The image {name} is not prepared", needs_network=False)
        with cache.cache_lock(key):
            if not image.image_exists(api, tag):
                installs.notify(f"Preparing the image {name} (first use only).")
                if reason := image.build_image(api, recipe, tag, "base", "none"):
                    raise SandboxUnavailable(f"The image {name} cannot be prepared ({reason}): use another.")
    return tag


def resolve_image_id(api: APIClient, name: str, installs: InstallManager) -> str:
    """Return the id of the image `name`, pulling the image if it is missing."""
    try:
        if not image.image_exists(api, name):
            _pull(api, name, installs)
    except APIError as error:
        raise _pull_error(name, describe_error(error)) from error
    return str(api.inspect_image(name)["Id"])  # type: ignore[no-untyped-call]


def _pull(api: APIClient, name: str, installs: InstallManager) -> None:
    if installs.offline:
        raise SandboxUnavailable(f"The image {name} is not here: run `docker pull {name}`, or drop --offline.")
    if installs.look_only:
        raise NotPrepared(f"The image {name} is not pulled")
    installs.notify(f"Pulling the image {name}.")
    credentials, helper_error = find_credentials(name)

    def pull(client: APIClient) -> str | None:
        events = client.pull(name, stream=True, decode=True, auth_config=credentials)
        return next((" ".join(event["error"].split())[:300] for event in events if "error" in event), None)

    try:
        reason = run_long_request(api, pull)
    except APIError as error:
        reason = describe_error(error)
    if reason:
        raise _pull_error(name, f"{reason}; the credential helper failed: {helper_error}" if helper_error else reason)


def _pull_error(name: str, reason: str) -> SandboxUnavailable:
    return SandboxUnavailable(f"The image {name} cannot be pulled ({reason}): check its name, and `docker login`.")
