"""The host's side of an install, the same for every kind of sandbox."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files

from . import cache, complaints
from .environment import Install
from .files import File
from .installer.orders import Orders
from .protocol import PYTHON, TOOLS, InstallFailed, Job, Limits, NotPrepared, Sandbox

_START = "import sys; sys.path[0] = sys.argv[1]; from installer.main import main; main()"


def limits_of(install: Install) -> Limits:
    return Limits(memory=install.memory, cpus=os.cpu_count() or 1, processes=2048, disk=install.disk, network=True)


@dataclass(frozen=True)
class Installs:
    offline: bool
    notify: Callable[[str], None]
    look_only: bool = False
    """Raise `NotPrepared` in place of pulling, building or installing."""

    def once(self, install: Install, key: str, is_ready: Callable[[], bool], make: Callable[[], None]) -> None:
        if is_ready():
            return
        if self.offline:
            reason = f"The {install.name} are not in the cache: run once without --offline."
            raise InstallFailed(reason, unreachable=True)
        if self.look_only:
            raise NotPrepared(f"The {install.name} are not installed")
        with cache.lock(key):
            if not is_ready():  # another run may have made it while this one waited
                self.notify(f"Installing {install.name} (first use only).")
                make()

    def run(self, install: Install, sandbox: Sandbox, product: str) -> None:
        orders = Orders(
            product=product,
            steps=[(list(step.command), dict(step.files)) for step in install.steps],
            variables=dict(install.access.variables + install.variables),
            credentials=dict(install.access.credentials),
            certificates=install.access.certificates,
            disk=install.disk,
        )
        sources = (path for path in files("selfcorrect_sandboxes.installer").iterdir() if path.name.endswith(".py"))
        tools = {f"installer/{path.name}": File(path.read_bytes()) for path in sources}
        # On stdin, the one way in that leaves nothing for a later process, or `docker inspect`, to read.
        job = Job({}, (PYTHON, "-c", _START, TOOLS), install.timeout, json.dumps(orders).encode(), tools=tools)
        execution = sandbox.run(job)
        if execution.exit_code or execution.exceeded:
            raise complaints.explain(install, execution)
