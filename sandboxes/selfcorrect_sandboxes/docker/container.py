"""One locked-down container, with a runner in it."""

import copy
import io
import posixpath
import secrets
import tarfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from .. import launch
from ..files import File
from ..protocol import Limits
from ..runner.wire import Setup
from ..session import Session
from . import labels
from .daemon import Daemon
from .transport import ContainerTransport

NOBODY = 65534
COMMIT_TIMEOUT = 1800
FEWEST_PIDS = 16  # the container runtime needs threads to start; the runner polls for a lower limit

FEATURES = {  # what `docker info` calls them
    "MemoryLimit": "a hard cap on memory",
    "PidsLimit": "a hard cap on processes",
    "CpuCfsQuota": "the CPU limit",
}


@dataclass
class Container:
    daemon: Daemon
    image: str
    network: str
    installing: bool = False
    """Give it a folder for the product, on a writable root that `save` can keep."""

    def open(
        self, limits: Limits, python: Sequence[str], setup: Setup, site: Iterable[tuple[str, File]] = ()
    ) -> Session:
        # Files on a tmpfs count as memory. A full disk should be an error that the program sees, not a kill.
        limits = replace(limits, disk=min(limits.disk, limits.memory * 3 // 4))
        api = self.daemon.api
        config = api.inspect_image(self.image)["Config"] or {}  # type: ignore[no-untyped-call]
        environment = dict(launch.ENVIRONMENT)
        if any(variable.startswith("LANG=") for variable in config.get("Env") or ()):
            del environment["LANG"]
        created = api.create_container(
            self.image,
            name=f"selfcorrect-{secrets.token_hex(6)}",
            entrypoint=list(python),
            command=list(launch.ARGUMENTS),
            environment=environment,
            user=f"{NOBODY}:{NOBODY}",
            working_dir="/",
            labels=labels.ours(),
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
        return Session("docker", transport, launch.settings(limits, setup), unenforced, site)

    def save(self, tag: str) -> None:
        """The image appears whole or not at all. Nothing on a tmpfs, such as the home folder, goes into it."""
        patient = copy.copy(self.daemon.api)
        patient.timeout = COMMIT_TIMEOUT
        marks = {labels.MARK: "environment", labels.HOST: "", labels.PID: ""}
        repository, _, version = tag.partition(":")
        patient.commit(self._id, repository, version, conf={"Labels": marks})

    def _host_config(self, limits: Limits, volumes: Iterable[str]) -> Any:
        info = self.daemon.info
        sizes = {launch.ROOT: limits.disk, launch.TMP: limits.disk, launch.OUT: limits.artifacts}
        # An image's volumes would be writable, without limit, and shared by all jobs.
        # So would the scratch folders that Podman adds to a read-only root.
        extra = ("/run", "/var/tmp") if self.daemon.is_podman and not self.installing else ()
        tmpfs = dict.fromkeys(map(posixpath.normpath, (*volumes, *extra)), "ro,size=4096")
        # Podman refuses a cap on the number of files. The memory limit holds them back instead.
        options = partial(launch.tmpfs_options, count_files=not self.daemon.is_podman)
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
            pids_limit=max(limits.processes + 1, FEWEST_PIDS),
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
        for path, mode, owner in ((launch.PRODUCT, 0o755, NOBODY), (launch.ROOT, 0o1777, 0), (launch.OUT, 0o1777, 0)):
            folder = tarfile.TarInfo(path.lstrip("/"))
            folder.type, folder.mode, folder.uid, folder.gid = tarfile.DIRTYPE, mode, owner, owner
            tar.addfile(folder)
    return archive.getvalue()
