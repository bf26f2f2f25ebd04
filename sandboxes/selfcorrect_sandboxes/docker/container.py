"""Hardened containers, and the one that holds a runner."""

import io
import posixpath
import secrets
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from docker import APIClient

from .. import bootstrap
from ..connection import SandboxConnection
from ..protocol import File, Limits
from ..runner.wire import RunnerSetup
from . import labels
from .daemon import DockerDaemon
from .long_requests import run_long_request
from .transport import ContainerTransport

NOBODY = 65534
_UNPRIVILEGED = f"{NOBODY}:{NOBODY}"
COMMIT_TIMEOUT = 1800
ROOT_CAPABILITIES = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID")
"""What root needs to give files to another user and to become that user, as dpkg and images' entry points do."""
_HOST_NAME = "sandbox"
MIN_PIDS = 16  # the container runtime needs threads to start; the runner polls for a lower limit

FEATURES = {  # keys of `docker info`, and the protection that is lost without each
    "MemoryLimit": "a hard cap on memory",
    "PidsLimit": "a hard cap on processes",
    "CpuCfsQuota": "the CPU limit",
}


@dataclass
class SandboxContainer:
    """A container in which the runner runs jobs or an install."""

    daemon: DockerDaemon
    image: str
    network: str
    installing: bool = False
    """Whether it has a writable root and an install folder, which `commit` can save as an image."""
    as_root: bool = False
    """Whether the runner is root with `ROOT_CAPABILITIES`, to install system packages."""
    host_names: Sequence[str] = ()
    """Names for the loopback address."""

    def open(
        self, limits: Limits, python: Sequence[str], setup: RunnerSetup, site: Iterable[tuple[str, File]] = ()
    ) -> SandboxConnection:
        """Create and start the container, with the runner on the interpreter `python`, and connect to it."""
        # Files on a tmpfs count as memory. A full disk should be an error that the program sees, not a kill.
        limits = replace(limits, disk=min(limits.disk, limits.memory * 3 // 4))
        api = self.daemon.api
        config = api.inspect_image(self.image)["Config"] or {}  # type: ignore[no-untyped-call]
        environment = dict(bootstrap.RUNNER_VARIABLES)
        if any(variable.startswith("LANG=") for variable in config.get("Env") or ()):
            del environment["LANG"]
        created = create_hardened_container(
            self.daemon,
            self.image,
            name_prefix="selfcorrect",
            entrypoint=python,
            command=bootstrap.RUNNER_ARGUMENTS,
            network=self.network,
            limits=replace(limits, processes=max(limits.processes + 1, MIN_PIDS)),  # one more, for the runner
            environment=environment,
            host_options=self._host_options(limits, config.get("Volumes") or ()),
            user="0:0" if self.as_root else _UNPRIVILEGED,
            hostname=_HOST_NAME if self.host_names else None,
        )
        self.id: str = created["Id"]
        transport = ContainerTransport(api, self.id)
        try:
            if self.installing:
                api.put_archive(self.id, "/", _install_folders_archive())
            transport.start()
        except BaseException:
            transport.close()
            raise
        unenforced = self._unenforced(created.get("Warnings") or [])
        return SandboxConnection("docker", transport, bootstrap.build_runner_settings(limits, setup), unenforced, site)

    def commit(self, tag: str) -> None:
        """Save the container as the image `tag`, atomically. Nothing on a tmpfs, such as the home folder, is saved."""
        image_labels = {labels.ROLE_LABEL: "environment", labels.HOST_LABEL: "", labels.PID_LABEL: ""}

        def save(client: APIClient) -> str:
            client.timeout = COMMIT_TIMEOUT
            return str(client.commit(self.id, conf={"Labels": image_labels})["Id"])

        # A cancelled run removes the container while the daemon may still copy it, so that image must get no tag.
        image = run_long_request(self.daemon.api, save, discard=self.daemon.api.remove_image)
        repository, _, version = tag.partition(":")
        self.daemon.api.tag(image, repository, version)

    def _host_options(self, limits: Limits, volumes: Iterable[str]) -> dict[str, Any]:
        """Return the file system and network options that only a runner's container has."""
        # An image's volumes would be writable, without limit, and shared by all jobs.
        # So would the scratch folders that Podman adds to a read-only root.
        podman_scratch = ("/run", "/var/tmp") if self.daemon.is_podman and not self.installing else ()
        tmpfs = {posixpath.normpath(path): "ro,size=4096" for path in (*volumes, *podman_scratch)}
        sizes = {bootstrap.ROOT_DIR: limits.disk, bootstrap.TMP_DIR: limits.disk, bootstrap.OUT_DIR: limits.artifacts}
        for path, size in sizes.items():
            # Podman refuses a cap on the number of files. There, the memory limit bounds them.
            tmpfs[path] = f"exec,{bootstrap.tmpfs_options(size, count_files=not self.daemon.is_podman)}"
        return {
            "read_only": not self.installing,
            "ipc_mode": "private",
            # Without TIME_WAIT, the next job can bind the same port.
            "sysctls": {"net.ipv4.tcp_max_tw_buckets": "0"} if self.network in ("none", "default") else None,
            "tmpfs": tmpfs,
            "shm_size": limits.disk,
            "cap_add": list(ROOT_CAPABILITIES) if self.as_root else None,
            # Services share this file and the host name, and some of them look that name up.
            "extra_hosts": dict.fromkeys((*self.host_names, _HOST_NAME), "127.0.0.1") if self.host_names else None,
        }

    def _unenforced(self, warnings: list[str]) -> tuple[str, ...]:
        gaps = [phrase for feature, phrase in FEATURES.items() if not self.daemon.info.get(feature, True)]
        if self.network == "host":
            gaps.append("isolation from services on the daemon's machine (its network is shared)")
        return (*gaps, *(warning for warning in warnings if "limit" in warning.lower()))


def create_hardened_container(
    daemon: DockerDaemon,
    image: str,
    *,
    name_prefix: str,
    entrypoint: Sequence[str] | None,
    command: Sequence[str] | None,
    network: str,
    limits: Limits,
    environment: dict[str, str] | None = None,
    host_options: Mapping[str, Any] | None = None,
    user: str | None = _UNPRIVILEGED,
    folder: str | None = "/",
    hostname: str | None = None,
) -> Mapping[str, Any]:
    """Create a container that runs as `nobody`, without capabilities, and under the memory, CPU and process limits.

    The container is labelled with this process as its owner, and removes itself when it ends. It is not started.
    None as the entry point, command, user or folder keeps the image's own.

    Args:
        host_options: More arguments for docker-py's `create_host_config`.

    Returns:
        The daemon's reply, with the keys `Id` and `Warnings`.
    """
    cpus = min(limits.cpus, daemon.info.get("NCPU") or limits.cpus)
    host_config = daemon.api.create_host_config(
        auto_remove=True,
        init=False,  # the entry point must be PID 1, whatever the daemon's default
        cap_drop=["ALL"],
        security_opt=["no-new-privileges"],
        network_mode=network,
        mem_limit=limits.memory,
        memswap_limit=limits.memory,
        pids_limit=limits.processes,
        nano_cpus=int(cpus * 1e9) if daemon.info.get("CpuCfsQuota", True) else None,  # or the daemon refuses
        log_config={"type": "none"},  # type: ignore[arg-type]
        **(host_options or {}),
    )
    created: Mapping[str, Any] = daemon.api.create_container(
        image,
        name=f"{name_prefix}-{secrets.token_hex(6)}",
        entrypoint=None if entrypoint is None else list(entrypoint),
        command=None if command is None else list(command),
        environment=environment,
        user=user,
        working_dir=folder,
        hostname=hostname,
        labels=labels.owner_labels(),
        healthcheck={"test": ["NONE"]},
        stdin_open=True,  # with `detach`, stdin would stay open after the host has died
        use_config_proxy=False,
        host_config=host_config,
    )
    return created


def _install_folders_archive() -> bytes:
    """Return a tar archive of the install folder and the mount points.

    The mount points are there because a tmpfs takes the mode of the folder that the saved image has at its path.
    """
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, mode, owner in (
            (bootstrap.INSTALL_DIR, 0o755, NOBODY),
            (bootstrap.ROOT_DIR, 0o1777, 0),
            (bootstrap.OUT_DIR, 0o1777, 0),
        ):
            folder = tarfile.TarInfo(path.lstrip("/"))
            folder.type, folder.mode, folder.uid, folder.gid = tarfile.DIRTYPE, mode, owner, owner
            tar.addfile(folder)
    return archive.getvalue()
