"""Failures that come from what the sandbox lacks, and not from the code."""

import re
from dataclasses import replace

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.validator.check import source_line

_NO_NETWORK = re.compile(
    r"Temporary failure in name resolution|Name or service not known|Network is unreachable|Could not resolve host"
    r"|\b(?:ENOTFOUND|EAI_AGAIN|ENETUNREACH)\b"
)
_NO_DAEMON = re.compile(r"docker\.sock|DockerException|Cannot connect to the Docker daemon")
_REFUSED = re.compile(r"Connection refused|ECONNREFUSED|Connect call failed")
_SERVICE_PORT = re.compile(r"\b(?:1433|3306|5432|5672|6379|9092|9200|11211|27017)\b")
_SERVES = re.compile(rb"\.listen\(|serve_forever|start_server|create_server|\buvicorn\b|\bapp\.run\(")


def blame_surroundings(finding: Finding, base: Tree, candidate: Tree) -> Finding:
    if finding.kind != "runtime" or not (lack := _lack(finding, base)):
        return finding
    if any(source_line(candidate, frame.file, frame.line) not in base.text(frame.file) for frame in finding.frames):
        # The author brought the need in, and can take it out again.
        return replace(finding, hint="The checks run with no network and no other services.")
    return replace(finding, kind="environment", hint=lack)


def _lack(finding: Finding, base: Tree) -> str | None:
    if _NO_NETWORK.search(finding.message):
        return "It needs the network, which the sandbox does not have. Pass --network if you trust the code."
    if "Python is too old for the checks" in finding.message:
        return "They need Python 3.9 or later. Choose another --image, or run the tests with --test-command."
    if _NO_DAEMON.search(finding.message):
        return "It needs a Docker daemon, which the sandbox does not have. Leave this test out."
    # A project with a server of its own may simply have failed to start it.
    if _REFUSED.search(finding.message) and (
        _SERVICE_PORT.search(finding.message + finding.detail)
        or not any(_SERVES.search(file.data) for file in base.values())
    ):
        return "It needs a service that does not run in the sandbox. Start one from the tests, or leave this test out."
    return None
