"""One locked-down container, with a runner in it.

The attached stdin and stdout of a container.
"""

import copy
import io
import posixpath
import secrets
import socket
import tarfile
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from docker import APIClient
from docker.errors import APIError

from .. import bootstrap
from ..connection import SandboxConnection
from ..protocol import File, Limits
from ..runner.wire import MessageChannel, RunnerSetup
from . import labels
from .daemon import DAEMON_ERRORS, DockerDaemon

STDOUT = 1
REMOVAL_TIMEOUT = 10  # seconds


class ContainerTransport:
    """Owns a created container. It ends, and removes itself, when its stdin closes."""

    def __init__(self, api: APIClient, container: str) -> None:
        self._api = api
        self._container = container
        self._socket: Any = None  # a Unix, TCP or TLS socket, a named pipe or an ssh process
        self._left = 0  # of Docker's current frame, which does not line up with our messages
        self._stderr = b""

    def start(self) -> None:
        # Attach first, or a host that died in between would leave it running. Podman looks for detach keys in data.
        streams = {"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1, "detachKeys": ""}
        self._attached: Any = self._api.attach_socket(self._container, params=streams)  # keeps the response alive
        self._socket = getattr(self._attached, "_sock", self._attached)  # a read-only file, where it wraps a socket
        self._socket.settimeout(None)
        self._frames = MessageChannel(self._socket.recv, self.send)
        self._api.start(self._container)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self, size: int) -> bytes:
        while not self._left:
            header = self._frames.read(8)
            length = int.from_bytes(header[4:])
            if header[0] == STDOUT:
                self._left = length
            else:
                for chunk in self._frames.chunks(length):
                    self._stderr = (self._stderr + chunk)[-2000:]
        data: bytes = self._socket.recv(min(size, self._left))
        self._left -= len(data)
        return data

    @property
    def stderr_tail(self) -> str:
        return self._stderr.decode(errors="replace")

    def close(self) -> None:
        # On a thread, because a frozen daemon must not hold the host.
        removal = threading.Thread(target=self._remove, name="sandbox-removal", daemon=True)
        removal.start()
        removal.join(REMOVAL_TIMEOUT)

    def _remove(self) -> None:
        if self._socket is not None:
            with suppress(Exception):  # each kind of socket has its own way of being closed already
                self._socket.shutdown(socket.SHUT_RDWR)
        with suppress(*DAEMON_ERRORS):
            try:
                self._api.remove_container(self._container, force=True, v=True)
            except APIError:  # it is removing itself
                self._api.wait(self._container, timeout=REMOVAL_TIMEOUT, condition="removed")
        if self._socket is not None:
            with suppress(Exception):
                self._socket.close()
                self._attached._response.close()


NOBODY = 65534
COMMIT_TIMEOUT = 1800
MIN_PIDS = 16  # the container runtime needs threads to start; the runner polls for a lower limit

FEATURES = {  # what `docker info` calls them
    "MemoryLimit": "a hard cap on memory",
    "PidsLimit": "a hard cap on processes",
    "CpuCfsQuota": "the CPU limit",
}


@dataclass
class SandboxContainer:
    daemon: DockerDaemon
    image: str
    network: str
    installing: bool = False
    """Give it a folder for the product, on a writable root that `save` can keep."""

    def open(
        self, limits: Limits, python: Sequence[str], setup: RunnerSetup, site: Iterable[tuple[str, File]] = ()
    ) -> SandboxConnection:
        # Files on a tmpfs count as memory. A full disk should be an error that the program sees, not a kill.
        limits = replace(limits, disk=min(limits.disk, limits.memory * 3 // 4))
        api = self.daemon.api
        config = api.inspect_image(self.image)["Config"] or {}  # type: ignore[no-untyped-call]
        environment = dict(bootstrap.RUNNER_VARIABLES)
        if any(variable.startswith("LANG=") for variable in config.get("Env") or ()):
            del environment["LANG"]
        created = api.create_container(
            self.image,
            name=f"selfcorrect-{secrets.token_hex(6)}",
            entrypoint=list(python),
            command=list(bootstrap.RUNNER_ARGUMENTS),
            environment=environment,
            user=f"{NOBODY}:{NOBODY}",
            working_dir="/",
            labels=labels.owner_labels(),
            healthcheck={"test": ["NONE"]},
            stdin_open=True,  # with `detach`, stdin would stay open after the host has died
            use_config_proxy=False,
            host_config=self._host_config(limits, config.get("Volumes") or ()),
        )
        self._id = created["Id"]
        transport = ContainerTransport(api, self._id)
        try:
            if self.installing:
                api.put_archive(self._id, "/", _folders())
            transport.start()
        except BaseException:
            transport.close()
            raise
        unenforced = self._unenforced(created.get("Warnings") or [])
        return SandboxConnection("docker", transport, bootstrap.build_runner_settings(limits, setup), unenforced, site)

    def commit(self, tag: str) -> None:
        """The image appears whole or not at all. Nothing on a tmpfs, such as the home folder, goes into it."""
        patient = copy.copy(self.daemon.api)
        patient.timeout = COMMIT_TIMEOUT
        marks = {labels.ROLE_LABEL: "environment", labels.HOST_LABEL: "", labels.PID_LABEL: ""}
        repository, _, version = tag.partition(":")
        patient.commit(self._id, repository, version, conf={"Labels": marks})

    def _host_config(self, limits: Limits, volumes: Iterable[str]) -> Any:
        info = self.daemon.info
        sizes = {bootstrap.ROOT_DIR: limits.disk, bootstrap.TMP_DIR: limits.disk, bootstrap.OUT_DIR: limits.artifacts}
        # An image's volumes would be writable, without limit, and shared by all jobs.
        # So would the scratch folders that Podman adds to a read-only root.
        extra = ("/run", "/var/tmp") if self.daemon.is_podman and not self.installing else ()
        tmpfs = dict.fromkeys(map(posixpath.normpath, (*volumes, *extra)), "ro,size=4096")
        # Podman refuses a cap on the number of files. The memory limit holds them back instead.
        options = partial(bootstrap.tmpfs_options, count_files=not self.daemon.is_podman)
        tmpfs |= {path: f"exec,{options(size)}" for path, size in sizes.items()}
        cpus = min(limits.cpus, info.get("NCPU") or limits.cpus)
        return self.daemon.api.create_host_config(
            auto_remove=True,
            init=False,  # the runner must be PID 1, whatever the daemon's default
            read_only=not self.installing,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            ipc_mode="private",
            network_mode=self.network,
            # Without TIME_WAIT, the next job can bind the same port.
            sysctls={"net.ipv4.tcp_max_tw_buckets": "0"} if self.network in ("none", "default") else None,
            mem_limit=limits.memory,
            memswap_limit=limits.memory,
            pids_limit=max(limits.processes + 1, MIN_PIDS),
            nano_cpus=int(cpus * 1e9) if info.get("CpuCfsQuota", True) else None,  # or the daemon refuses
            tmpfs=tmpfs,
            shm_size=limits.disk,
            log_config={"type": "none"},  # type: ignore[arg-type]
        )

    def _unenforced(self, warnings: list[str]) -> tuple[str, ...]:
        gaps = [phrase for feature, phrase in FEATURES.items() if not self.daemon.info.get(feature, True)]
        if self.network == "host":
            gaps.append("isolation from services on the daemon's machine (its network is shared)")
        return (*gaps, *(warning for warning in warnings if "limit" in warning.lower()))


def _folders() -> bytes:
    """The product's, and the mount points: a tmpfs takes the mode of a folder that the saved image already has."""
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        for path, mode, owner in (
            (bootstrap.INSTALL_DIR, 0o755, NOBODY),
            (bootstrap.ROOT_DIR, 0o1777, 0),
            (bootstrap.OUT_DIR, 0o1777, 0),
        ):
            folder = tarfile.TarInfo(path.lstrip("/"))
            folder.type, folder.mode, folder.uid, folder.gid = tarfile.DIRTYPE, mode, owner, owner
            tar.addfile(folder)
    return archive.getvalue()
