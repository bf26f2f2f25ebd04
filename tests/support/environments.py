"""Helpers for tests that install environments, which leave the machine's caches as they were."""

import shutil
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import pytest

from selfcorrect_sandboxes import Job, Limits, cache, choose_backend
from tests.support.docker import require_docker, require_namespaces
from tests.support.needs import missing

NODE_IMAGE = "node:22-slim"
DOCKER = pytest.param("docker", marks=pytest.mark.docker)


@contextmanager
def installing_backend(kind, folder):
    """Yield a backend with a private cache in `folder`, whose installs can reach a test index on loopback."""
    if kind == "docker":
        backend = replace(require_docker(), build_network="host")
    else:
        backend = require_namespaces() if kind == "local" else choose_backend(kind, notify=lambda line: None)
    keys, make_key = set(), cache.cache_key

    def private_key(install, *base):
        keys.add(key := make_key(install, str(folder), *base))
        return key

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "environments_folder", lambda: folder)
        patch.setattr(cache, "cache_key", private_key)
        yield backend
    for key in keys if kind == "docker" else ():
        with suppress(OSError):  # its install failed
            backend.daemon.api.remove_image(f"selfcorrect-environment:{key}")


def require_node(backend):
    if backend.kind == "docker" and not backend.daemon.api.images(NODE_IMAGE):
        missing(f"needs `docker pull {NODE_IMAGE}`")
    if backend.kind != "docker" and not shutil.which("npm"):
        missing("needs node and npm")


def shell(backend, environment, command, files=None):
    """Run `command` in a new sandbox, and return its stdout and stderr together."""
    with closing(backend.start(Limits(), environment)) as sandbox:
        result = sandbox.run(Job(files or {}, ("sh", "-c", command)))
    return result.stdout + result.stderr
