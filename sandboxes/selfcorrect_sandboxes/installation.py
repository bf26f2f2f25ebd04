"""The host's side of installing packages in a sandbox, and of explaining a failed install in one line."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files

from . import cache
from .installer.spec import InstallSpec, StepSpec
from .protocol import (
    PYTHON,
    TOOLS,
    Execution,
    FailureCause,
    File,
    Install,
    InstallFailed,
    Job,
    Limits,
    NotPrepared,
    Sandbox,
)

OUTPUT_TAIL_LENGTH = 4000

_RELAY_ERROR = re.compile(r"^relay: .*", re.MULTILINE)
_START_INSTALLER = "import sys; sys.path[0] = sys.argv[1]; from installer.main import main; main()"


@dataclass(frozen=True)
class InstallManager:
    """Decides whether an install may run, and runs it in a sandbox."""

    offline: bool
    notify: Callable[[str], None]
    look_only: bool = False
    """Raise `NotPrepared` in place of pulling, building or installing."""

    def ensure_installed(
        self, install: Install, key: str, is_ready: Callable[[], bool], build: Callable[[], None]
    ) -> None:
        """Call `build` under the cache lock `key`, unless `is_ready` says that the environment is cached.

        Raises:
            InstallFailed: The environment is not cached and the run is offline, or `build` failed.
            NotPrepared: The environment is not cached and `look_only` is set.
        """
        if is_ready():
            return
        if self.offline:
            reason = f"The {install.name} are not in the cache: run once without --offline."
            raise InstallFailed(reason, unreachable=True)
        if self.look_only:
            raise NotPrepared(f"The {install.name} are not installed")
        with cache.cache_lock(key):
            if not is_ready():  # another run may have made it while this one waited
                self.notify(f"Installing {install.name} (first use only).")
                build()

    def run(self, install: Install, sandbox: Sandbox, install_dir: str) -> None:
        """Run the install's steps in `sandbox`, in the folder `install_dir`. Raise `InstallFailed` if one fails."""
        spec = InstallSpec(
            install_dir=install_dir,
            steps=[
                StepSpec(
                    command=list(step.command),
                    files=dict(step.files),
                    folder=step.folder,
                    optional=step.optional,
                    offline=step.offline,
                )
                for step in install.steps
            ],
            variables=dict(install.access.variables + install.variables),
            credentials=dict(install.access.credentials),
            certificates=install.access.certificates,
            disk=install.disk,
        )
        sources = (path for path in files("selfcorrect_sandboxes.installer").iterdir() if path.name.endswith(".py"))
        tools = {f"installer/{path.name}": File(path.read_bytes()) for path in sources}
        # The spec holds credentials. On stdin, neither a later process nor `docker inspect` can read them.
        command = (PYTHON, "-c", _START_INSTALLER, TOOLS)
        inputs = dict(install.unkeyed_inputs + install.inputs)
        job = Job(inputs, command, timeout=install.timeout, stdin=json.dumps(spec).encode(), tools=tools)
        execution = sandbox.run(job)
        if execution.exit_code or execution.exceeded:
            raise explain_install_failure(install, execution)


def install_limits(install: Install) -> Limits:
    """Return the limits of the sandbox in which `install` runs, which has the network and all CPUs."""
    return Limits(memory=install.memory, cpus=os.cpu_count() or 1, processes=2048, disk=install.disk, network=True)


def explain_install_failure(install: Install, execution: Execution) -> InstallFailed:
    """Return an error with a one-line reason, and the package to blame, from the output of the install's steps."""
    output = execution.stdout + (execution.stderr if not execution.exceeded else "")
    cause = _find_cause(install, execution, output)
    message = " ".join(f"The {install.name} could not be installed: {cause.reason[:400].rstrip('.')}.".split())
    return InstallFailed(message, output[-OUTPUT_TAIL_LENGTH:], cause.package, cause.unreachable)


def _find_cause(install: Install, execution: Execution, output: str) -> FailureCause:
    if execution.exceeded:
        advice = "install less, or use an image that has them"
        return FailureCause(f"the install ran into its {execution.exceeded} limit: {advice}")
    cause = install.explain(output) if install.explain else None
    if relay_error := _RELAY_ERROR.search(output):
        return FailureCause.from_network_error(relay_error[0], cause.package if cause else None)
    last_line = output.strip().rpartition("\n")[2]
    return cause or FailureCause(last_line or f"the installer ended with code {execution.exit_code}")
