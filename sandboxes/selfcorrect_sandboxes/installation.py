"""The host's side of installing packages in a sandbox, and of explaining a failed install in one line."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files

from . import cache
from .installer.spec import InstallSpec
from .protocol import PYTHON, TOOLS, Execution, File, Install, InstallFailed, Job, Limits, NotPrepared, Sandbox

OUTPUT_TAIL_LENGTH = 4000

_UNREACHABLE = re.compile(
    r"NewConnectionError|NameResolutionError|ConnectTimeoutError|ReadTimeoutError|ProxyError|SSLError"
    r"|too many 5\d\d error|401 Error|HTTP error (?:40[137]|5\d\d)"
    r"|npm (?:error|ERR!) code (?:ENOTFOUND|EAI_AGAIN|ECONN\w+|ETIMEDOUT|E40[137]|E5\d\d|\w*CERT\w*|UNABLE_TO_\w+)"
    r"|^relay: .*",
    re.MULTILINE,
)
_NPM = r"(?:@[\w.-]+/)?[\w.-]+"
_ERROR_PATTERNS = {
    r"No matching distribution found for (\S+)": "no release of {} fits",
    r"Cannot install (.+?) because these package versions": "the versions of {} conflict",
    r"DO NOT MATCH THE HASHES.*\n\s+(\S+)": "{} does not match its hash",
    r"Package '(\S+)' requires a different Python": "{} needs another Python",
    r"(?:Failed building wheel for|Failed to build) '?([\w.-]+)(?=['\n])": "{} does not build",
    r"(?s).*Collecting (\S+).*(?:subprocess-exited-with-error|metadata-generation-failed)": "{} does not build",
    r"No matching version found for (\S+?)\.?$": "no release of {} fits",
    rf"404 .*?'({_NPM}@[^']*)'": "{} is not in the registry",
    rf"Could not resolve dependency:\n.*?({_NPM})@": "the versions of {} conflict",
    rf"tarball data for ({_NPM})@.* seems to be corrupted": "{} does not match its hash",
    rf"npm (?:error|ERR!) path .*node_modules/({_NPM})$": "the install script of {} failed",
    rf"npm (?:error|ERR!) (?:Missing:|Invalid: lock file's) ({_NPM})@": "the lock file is out of date for {}",
}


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
            steps=[(list(step.command), dict(step.files)) for step in install.steps],
            variables=dict(install.access.variables + install.variables),
            credentials=dict(install.access.credentials),
            certificates=install.access.certificates,
            disk=install.disk,
        )
        sources = (path for path in files("selfcorrect_sandboxes.installer").iterdir() if path.name.endswith(".py"))
        tools = {f"installer/{path.name}": File(path.read_bytes()) for path in sources}
        # The spec holds credentials. On stdin, neither a later process nor `docker inspect` can read them.
        command = (PYTHON, "-c", _START_INSTALLER, TOOLS)
        job = Job(files={}, command=command, timeout=install.timeout, stdin=json.dumps(spec).encode(), tools=tools)
        execution = sandbox.run(job)
        if execution.exit_code or execution.exceeded:
            raise explain_install_failure(install, execution)


def install_limits(install: Install) -> Limits:
    """Return the limits of the sandbox in which `install` runs, which has the network and all CPUs."""
    return Limits(memory=install.memory, cpus=os.cpu_count() or 1, processes=2048, disk=install.disk, network=True)


def explain_install_failure(install: Install, execution: Execution) -> InstallFailed:
    """Return an error with a one-line reason, and the package to blame, from the output of pip or npm."""
    output = execution.stdout + (execution.stderr if not execution.exceeded else "")
    package, phrase = _find_failed_package(output)
    network_error = _UNREACHABLE.search(output)
    if execution.exceeded:
        reason = f"the install ran into its {execution.exceeded} limit: install less, or use an image that has them"
    elif network_error:
        subject = f" for {package}" if package else ""
        reason = (
            f"the index could not be used{subject} ({network_error[0]}): check the network, proxy and index settings"
        )
    elif package:
        reason = f"{phrase.format(package)}: correct or remove that requirement"
    else:
        reason = _main_error_line(output) or f"the installer ended with code {execution.exit_code}"
    message = " ".join(f"The {install.name} could not be installed: {reason[:400].rstrip('.')}.".split())
    return InstallFailed(message, output[-OUTPUT_TAIL_LENGTH:], package, unreachable=bool(network_error))


def _find_failed_package(output: str) -> tuple[str | None, str]:
    """Return the package that the first matching error pattern names, and that pattern's phrase."""
    for pattern, phrase in _ERROR_PATTERNS.items():
        if match := re.search(pattern, output, re.MULTILINE):
            return match[1], phrase
    return None, ""


def _main_error_line(output: str) -> str:
    lines = [line for line in output.splitlines() if line.strip() and "complete log of this run" not in line]
    errors = [line for line in lines if re.match(r"ERROR: |npm (?:error|ERR!) (?!code)", line)]
    if errors:
        return errors[0]
    return lines[-1] if lines else ""
