"""One line from the many that pip and npm print when they fail."""

import re

from .environment import Install
from .protocol import Execution, InstallFailed

TAIL = 4000

_UNREACHABLE = re.compile(
    r"NewConnectionError|NameResolutionError|ConnectTimeoutError|ReadTimeoutError|ProxyError|SSLError"
    r"|too many 5\d\d error|401 Error|HTTP error (?:40[137]|5\d\d)"
    r"|npm (?:error|ERR!) code (?:ENOTFOUND|EAI_AGAIN|ECONN\w+|ETIMEDOUT|E40[137]|E5\d\d|\w*CERT\w*|UNABLE_TO_\w+)"
    r"|^relay: .*",
    re.MULTILINE,
)
_NPM = r"(?:@[\w.-]+/)?[\w.-]+"
_BLAME = {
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


def explain(install: Install, execution: Execution) -> InstallFailed:
    output = execution.stdout + (execution.stderr if not execution.exceeded else "")
    blamed = ((match[1], phrase) for rule, phrase in _BLAME.items() if (match := re.search(rule, output, re.MULTILINE)))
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
        reason = _last_complaint(output) or f"the installer ended with code {execution.exit_code}"
    message = " ".join(f"The {install.name} could not be installed: {reason[:400].rstrip('.')}.".split())
    return InstallFailed(message, output[-TAIL:], package, unreachable=bool(trouble))


def _last_complaint(output: str) -> str:
    lines = [line for line in output.splitlines() if line.strip() and "complete log of this run" not in line]
    errors = [line for line in lines if re.match(r"ERROR: |npm (?:error|ERR!) (?!code)", line)]
    return (errors or lines[-1:] or [""])[0]
