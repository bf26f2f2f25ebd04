"""The host's side of an install, the same for every kind of sandbox.

One line from the many that pip and npm print when they fail.
"""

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


def explain_install_failure(install: Install, execution: Execution) -> InstallFailed:
    output = execution.stdout + (execution.stderr if not execution.exceeded else "")
    blamed = (
        (match[1], phrase)
        for rule, phrase in _ERROR_PATTERNS.items()
        if (match := re.search(rule, output, re.MULTILINE))
    )
    package, phrase = next(blamed, (None, ""))
    trouble = _UNREACHABLE.search(output)
    if execution.exceeded:
        reason = f"the install ran into its {execution.exceeded} limit: install less, or use an image that has them"
    elif trouble:
        subject = f" for {package}" if package else ""
        reason = f"the index could not be used{subject} ({trouble[0]}): check the network, proxy and index settings"
    elif package:
        reason = f"{phrase.format(package)}: correct or remove that requirement"
    else:
        reason = _last_error_line(output) or f"the installer ended with code {execution.exit_code}"
    message = " ".join(f"The {install.name} could not be installed: {reason[:400].rstrip('.')}.".split())
    return InstallFailed(message, output[-OUTPUT_TAIL_LENGTH:], package, unreachable=bool(trouble))


def _last_error_line(output: str) -> str:
    lines = [line for line in output.splitlines() if line.strip() and "complete log of this run" not in line]
    errors = [line for line in lines if re.match(r"ERROR: |npm (?:error|ERR!) (?!code)", line)]
    return (errors or lines[-1:] or [""])[0]


_START = "import sys; sys.path[0] = sys.argv[1]; from installer.main import main; main()"


def install_limits(install: Install) -> Limits:
    return Limits(memory=install.memory, cpus=os.cpu_count() or 1, processes=2048, disk=install.disk, network=True)


@dataclass(frozen=True)
class InstallManager:
    offline: bool
    notify: Callable[[str], None]
    look_only: bool = False
    """Raise `NotPrepared` in place of pulling, building or installing."""

    def ensure_installed(
        self, install: Install, key: str, is_ready: Callable[[], bool], make: Callable[[], None]
    ) -> None:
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
                make()

    def run(self, install: Install, sandbox: Sandbox, product: str) -> None:
        orders = InstallSpec(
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
            raise explain_install_failure(install, execution)
