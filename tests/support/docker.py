"""The Docker and local backends for tests that need them, or a skip where they do not work."""

import os
from functools import cache

from selfcorrect_sandboxes import SandboxUnavailable, choose_backend
from tests.support.needs import missing


def require_docker():
    """Return the Docker backend, with its image built."""
    return _require("docker")


def require_namespaces():
    """Return the local backend."""
    return _require("local")


def _require(kind):
    backend = _probe(kind)
    if isinstance(backend, SandboxUnavailable):
        missing(str(backend))
    return backend


@cache
def _probe(kind):
    try:
        return choose_backend(kind, build_network=os.environ.get("SELFCORRECT_BUILD_NETWORK"), notify=lambda line: None)
    except SandboxUnavailable as error:
        return error
