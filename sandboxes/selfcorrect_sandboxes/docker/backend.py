"""Starting locked-down containers from an image."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from .. import launch
from ..protocol import Kind, Limits, Sandbox, SandboxDied, SandboxUnavailable
from ..session import Session
from . import image, labels
from .daemon import DAEMON_ERRORS, Daemon, NoDocker, connect, explain
from .transport import ContainerTransport

NOBODY = "65534:65534"
FEWEST_PIDS = 16  # the container runtime needs threads to start; the runner polls for a lower limit

FEATURES = {  # what `docker info` calls them
    "MemoryLimit": "a hard cap on memory",
    "PidsLimit": "a hard cap on processes",
    "CpuCfsQuota": "the CPU limit",
}


@dataclass(frozen=True)
class DockerBackend:
    daemon: Daemon
    image: str
    """Any image with Python 3.11 or later as `python` will do."""
    build_network: str | None = None
    kind: Kind = "docker"

    @classmethod
    def probe(cls, *, build_network: str | None, offline: bool, notify: Callable[[str], None]) -> "DockerBackend":
        daemon = connect()
        if daemon.info.get("OSType", "linux") != "linux":
            raise NoDocker("Docker is set to Windows containers", "switch it to Linux containers")
        try:
            labels.sweep(daemon)
            tag = image.ensure(daemon.api, network=build_network, offline=offline, notify=notify)
        except DAEMON_ERRORS as error:
            reason = f"Docker at {daemon.endpoint} could not provide the image: {explain(error)}"
            raise NoDocker(reason, "check `docker info`, or pass --sandbox local") from error
        return cls(daemon, tag, build_network)

    def start(self, limits: Limits) -> Sandbox:
        # Files on a tmpfs count as memory. A full disk should be an error that the program sees, not a kill.
        limits = replace(limits, disk=min(limits.disk, limits.memory * 3 // 4))
        try:
            network = self._network(limits)
            created = self.daemon.api.create_container(
                self.image,
                name=f"selfcorrect-{secrets.token_hex(6)}",
                entrypoint=["python"],
                command=list(launch.ARGUMENTS),
                environment=launch.ENVIRONMENT,
                user=NOBODY,
                working_dir="/",
                labels=labels.ours(),
                stdin_open=True,  # with `detach`, stdin would stay open after the host has died
                use_config_proxy=False,
                host_config=self._host_config(limits, network),
            )
            transport = ContainerTransport(self.daemon.api, created["Id"])
            try:
                transport.start()
            except BaseException:
                transport.close()
                raise
            unenforced = self._unenforced(network, created.get("Warnings") or [])
            return Session(self.kind, transport, launch.settings(limits), unenforced)
        except (*DAEMON_ERRORS, SandboxDied) as error:
            reason = error if isinstance(error, SandboxDied) else explain(error)
            raise SandboxUnavailable(
                f"Docker at {self.daemon.endpoint} could not start a sandbox ({reason}): "
                "check the limits and `docker info`, or pass --sandbox local."
            ) from error

    def _network(self, limits: Limits) -> str:
        if not limits.network:
            return "none"
        if self.build_network and not any(net["Driver"] == "bridge" for net in self.daemon.api.networks()):
            return self.build_network  # the only way out of a daemon without a bridge
        return "default"

    def _host_config(self, limits: Limits, network: str) -> Any:
        info = self.daemon.info
        sizes = {launch.ROOT: limits.disk, launch.TMP: limits.disk, launch.OUT: limits.artifacts}
        cpus = min(limits.cpus, info.get("NCPU") or limits.cpus)
        return self.daemon.api.create_host_config(
            auto_remove=True,
            init=False,  # the runner must be PID 1, whatever the daemon's default
            read_only=True,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            ipc_mode="private",
            network_mode=network,
            # Without TIME_WAIT, the next job can bind the same port.
            sysctls={"net.ipv4.tcp_max_tw_buckets": "0"} if network in ("none", "default") else None,
            mem_limit=limits.memory,
            memswap_limit=limits.memory,
            pids_limit=max(limits.processes + 1, FEWEST_PIDS),
            nano_cpus=int(cpus * 1e9) if info.get("CpuCfsQuota", True) else None,  # or the daemon refuses
            tmpfs={path: f"exec,{launch.tmpfs_options(size)}" for path, size in sizes.items()},
            shm_size=limits.disk,
            log_config={"type": "none"},  # type: ignore[arg-type]
        )

    def _unenforced(self, network: str, warnings: list[str]) -> tuple[str, ...]:
        gaps = [phrase for feature, phrase in FEATURES.items() if not self.daemon.info.get(feature, True)]
        if network == "host":
            gaps.append("isolation from services on the daemon's machine (its network is shared)")
        return (*gaps, *(warning for warning in warnings if "limit" in warning.lower()))
