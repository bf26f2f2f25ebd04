"""Whose a container is, and removing those that are nobody's."""

import os
import socket
import time
from contextlib import suppress
from datetime import datetime
from typing import Any

import psutil

from .daemon import DAEMON_ERRORS, DockerDaemon

ROLE_LABEL, HOST_LABEL, PID_LABEL = "selfcorrect", "selfcorrect.host", "selfcorrect.pid"

ABANDONED = 600
"""Seconds after which a container that is not running will never be."""


def owner_labels() -> dict[str, str]:
    return {ROLE_LABEL: "sandbox", HOST_LABEL: _host(), PID_LABEL: str(os.getpid())}


def remove_orphans(daemon: DockerDaemon) -> None:
    """A running container ends with its host. This is for the rest, such as one whose host died before starting it."""
    for container in find_orphans(daemon):
        with suppress(*DAEMON_ERRORS):  # another sweep was quicker
            daemon.api.remove_container(container["Id"], force=True, v=True)


def find_orphans(daemon: DockerDaemon) -> list[dict[str, Any]]:
    try:
        now = datetime.fromisoformat(daemon.info["SystemTime"]).timestamp()  # our clock may differ
    except (KeyError, ValueError):
        now = time.time()
    containers = daemon.api.containers(all=True, filters={"label": f"{ROLE_LABEL}=sandbox"})
    return [container for container in containers if _is_orphan(container, now)]


def _is_orphan(container: dict[str, Any], now: float) -> bool:
    labels = container["Labels"]
    if (
        labels.get(HOST_LABEL) == _host()
        and labels.get(PID_LABEL, "").isdigit()
        and not psutil.pid_exists(int(labels[PID_LABEL]))
    ):
        return True
    return container["State"] in ("created", "exited", "dead") and now - container["Created"] > ABANDONED


def _host() -> str:
    """Names the place in which a process number means something. Clones and containers share host names."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            place = f"{file.read().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"
    except OSError:
        place = str(round(psutil.boot_time()))
    return f"{socket.gethostname()}/{place}"
