"""From an environment to an image, and from that to a sandbox."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from .. import cache, launch
from ..environment import Environment, Install
from ..installs import Installs, limits_of
from ..protocol import BARE, Kind, Limits, Sandbox, SandboxDied, SandboxUnavailable
from ..runner.wire import Setup
from . import foreign, image, labels
from .container import Container
from .daemon import DAEMON_ERRORS, Daemon, NoDocker, connect, explain


@dataclass(frozen=True)
class DockerBackend:
    daemon: Daemon
    image: str
    """The runner's own, for environments that name none."""
    installs: Installs
    build_network: str | None = None
    kind: Kind = "docker"

    @classmethod
    def probe(
        cls, *, build_network: str | None, offline: bool, notify: Callable[[str], None], look_only: bool = False
    ) -> "DockerBackend":
        daemon = connect()
        if daemon.info.get("OSType", "linux") != "linux":
            raise NoDocker("Docker is set to Windows containers", "switch it to Linux containers")
        try:
            labels.sweep(daemon)
            tag = image.ensure(daemon.api, network=build_network, offline=offline, notify=notify, look_only=look_only)
        except DAEMON_ERRORS as error:
            reason = f"Docker at {daemon.endpoint} could not provide the image: {explain(error)}"
            raise NoDocker(reason, "check `docker info`") from error
        return cls(daemon, tag, Installs(offline, notify, look_only), build_network)

    def start(self, limits: Limits, environment: Environment = BARE) -> Sandbox:
        install, tag = environment.install, self.image
        try:
            if environment.image:
                tag = foreign.adopt(self.daemon.api, environment.image, self.image, self.installs)
            if install:
                tag = self._installed(install, tag, *_runner(environment, None))
            start = partial(Container(self.daemon, tag, self._network(limits)).open, limits, site=environment.site)
            installed = f"{launch.PRODUCT}/{install.python}" if install and install.python else None
            return launch.on_best_python(start, *_runner(environment, install), installed)
        except (*DAEMON_ERRORS, SandboxDied) as error:
            reason = error if isinstance(error, SandboxDied) else explain(error)
            raise SandboxUnavailable(
                f"Docker at {self.daemon.endpoint} could not start a sandbox ({reason}): "
                "check the limits and `docker info`, or pass --sandbox local."
            ) from error

    def _installed(self, install: Install, base: str, python: list[str], setup: Setup) -> str:
        key = cache.key(install, base)
        tag = f"selfcorrect-environment:{key}"

        def make() -> None:
            container = Container(self.daemon, base, self.build_network or "default", installing=True)
            with closing(container.open(limits_of(install), python, setup)) as sandbox:
                self.installs.run(install, sandbox, launch.PRODUCT)
                container.save(tag)

        self.installs.once(install, key, lambda: image.exists(self.daemon.api, tag), make)
        return tag

    def _network(self, limits: Limits) -> str:
        if not limits.network:
            return "none"
        if self.build_network and not any(net["Driver"] == "bridge" for net in self.daemon.api.networks()):
            return self.build_network  # the only way out of a daemon without a bridge
        return "default"


def _runner(environment: Environment, install: Install | None) -> tuple[list[str], Setup]:
    """The Python that is sure to carry the runner, and the set-up that goes with it."""
    setup = launch.setup(install)
    if not environment.image:
        return [image.PYTHON], setup
    return foreign.PYTHON, {**setup, "native": False, "interpreter": foreign.PYTHON, "path_last": [foreign.BIN]}
