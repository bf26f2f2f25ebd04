"""Label containers with their owner process, and remove orphans."""

import os
import socket
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

import psutil

from .daemon import DAEMON_ERRORS, DockerDaemon

ROLE_LABEL, HOST_LABEL, PID_LABEL = "selfcorrect", "selfcorrect.host", "selfcorrect.pid"

ORPHAN_AGE = 600
"""Seconds after its creation at which a container that is not running counts as an orphan."""


def owner_labels() -> dict[str, str]:
    """Return the labels that mark a container as a sandbox of this process."""
    return {ROLE_LABEL: "sandbox", HOST_LABEL: _host(), PID_LABEL: str(os.getpid())}


def remove_orphans(daemon: DockerDaemon) -> None:
    """Remove the containers that `find_orphans` returns.

    A running container ends with its owner, so these are mostly ones whose owner died before starting them.
    """
    for container in find_orphans(daemon):
        with suppress(*DAEMON_ERRORS):  # another process has removed it
            daemon.api.remove_container(container["Id"], force=True, v=True)


def find_orphans(daemon: DockerDaemon) -> list[dict[str, Any]]:
    """Return the sandbox containers whose owner process has died, or that are old and not running."""
    try:
        now = datetime.fromisoformat(daemon.info["SystemTime"]).timestamp()  # our clock may differ
    except (KeyError, ValueError):
        now = time.time()
    containers = daemon.api.containers(all=True, filters={"label": f"{ROLE_LABEL}=sandbox"})
    return [container for container in containers if _is_orphan(container, now)]


def _is_orphan(container: dict[str, Any], now: float) -> bool:
    labels = container["Labels"]
    pid = labels.get(PID_LABEL, "")
    if labels.get(HOST_LABEL) == _host() and pid.isdigit() and not psutil.pid_exists(int(pid)):
        return True
    return container["State"] in ("created", "exited", "dead") and now - container["Created"] > ORPHAN_AGE


def _host() -> str:
    """Return a name for this boot and PID namespace. The host name alone is shared by clones and containers."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            namespace = f"{file.read().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        namespace = str(round(psutil.boot_time()))
    return f"{socket.gethostname()}/{namespace}"
