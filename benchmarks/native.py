"""Runs a repository's tests with its ecosystem's usual commands in a plain container, as a reference for `validate`.

The counts are read from the runner's own summary, without selfcorrect's parsers.
"""

import hashlib
import os
import re
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from selfcorrect.core.text import strip_control_codes
from selfcorrect.core.verdict import Counts

_TIME_LIMIT = 1800
_LIMITS = ("--cpus=2", "--memory=6g", "--pids-limit=4096", "--cap-drop=ALL", "--security-opt=no-new-privileges")
_VARIABLES = (
    "CI=true",
    "HOME=/tmp/home",
    "CARGO_HOME=/tmp/home/cargo",
    "GOPATH=/tmp/home/go",
    "MAVEN_OPTS=-Duser.home=/tmp/home",
)
PROJECT = "/tmp/home/project"
"""The checkout's folder in a container."""
_COPY = f"mkdir -p {PROJECT} && cd {PROJECT} && tar -x"
_PYTHON = "python -m venv ../tools && ../tools/bin/pip install -q uv && export UV_NATIVE_TLS=1 && ../tools/bin/uv"
_NODE = "npm install --silent --prefix ../tools {} && export PATH=$HOME/tools/node_modules/.bin:$PATH"
_PINNED_PNPM = """$(node -p 'require("./package.json").packageManager?.split("+")[0] ?? "pnpm"')"""


class NativeCommands(BaseModel, frozen=True, extra="forbid"):
    """How a developer installs and tests a project."""

    image: str
    install: str
    """Runs with the network. It ends with a first run of the tests, if that downloads something too."""
    test: str


_BY_MARKER_FILE = {
    "uv.lock": NativeCommands(image="python:3.13", install=f"{_PYTHON} sync --python 3.13", test=".venv/bin/pytest"),
    "go.mod": NativeCommands(image="golang:1", install="go test -run=^$ ./...", test="go test -count=1 -v ./..."),
    "Cargo.toml": NativeCommands(
        image="rust:1", install="cargo test --workspace --no-run", test="cargo test --workspace --no-fail-fast"
    ),
    "pom.xml": NativeCommands(image="maven:3-eclipse-temurin-21", install="mvn -B -q test", test="mvn -B -o test"),
    "pnpm-lock.yaml": NativeCommands(
        image="node:22",
        install=f"{_NODE.format(_PINNED_PNPM)} && pnpm install",
        test="PATH=$HOME/tools/node_modules/.bin:$PATH pnpm test",
    ),
    "yarn.lock": NativeCommands(
        image="node:22", install=f"{_NODE.format('yarn')} && yarn install", test="../tools/node_modules/.bin/yarn test"
    ),
    "package.json": NativeCommands(image="node:22", install="npm install", test="npm test"),
    "": NativeCommands(
        image="python:3.13",
        install=f"{_PYTHON} venv && ../tools/bin/uv pip install -e . pytest",
        test=".venv/bin/pytest",
    ),
}
_SUMMARIES = (
    r"^\s*(?:Tests:? +\d.*|=* ?\d+ \w+.* in [\d.]+s.*)$",  # Jest, Vitest; pytest
    r"^test result: .*",  # cargo
    r"^ +\d+ (?:passing|failing|pending)\b",  # Mocha
    r"^ +\d+ (?:tests? \w+|known failures?)$",  # AVA
)
_REVERSED = r"^[#ℹ] (pass|fail|cancelled|skipped|todo) +(\d+)$"  # node --test, tape
_NODE_TAP = r"^# \{ total: \d+, (.*) \}"
_GO = r"^\s*--- (PASS|FAIL|SKIP): "
_MAVEN = r"Tests run: (\d+), Failures: (\d+), Errors: (\d+), Skipped: (\d+)$"
_WORDS = {
    "passed": ("passed", "pass", "passing", "xpassed"),
    "failed": ("failed", "fail", "failing", "cancelled"),
    "errors": ("error", "errors"),
    "skipped": ("skipped", "skip", "todo", "xfailed", "pending", "ignored", "known"),
}


@dataclass(frozen=True)
class NativeRun:
    """The result of a project's own test command."""

    counts: Counts
    exit_code: int
    seconds: float
    output: str


def usual_commands(checkout: Path) -> NativeCommands:
    """Return the commands for the first lock file or manifest that the project has."""
    return next(commands for name, commands in _BY_MARKER_FILE.items() if (checkout / name).exists())


def image_tag(commands: NativeCommands, commit: str) -> str:
    """Return the tag of the image that holds a commit with its packages."""
    key = hashlib.sha256(f"{commit} {commands.image} {commands.install}".encode()).hexdigest()
    return f"native-tests:{key[:16]}"


def install(commands: NativeCommands, checkout: Path, tag: str) -> None:
    """Save an image `tag` with a copy of the checkout and its packages, unless it exists."""
    if docker("image", "inspect", tag).returncode == 0:
        return
    network = os.environ.get("SELFCORRECT_BUILD_NETWORK", "bridge")
    with container(commands.image, f"--network={network}") as name:
        with subprocess.Popen(("tar", "-c", "."), cwd=checkout, stdout=subprocess.PIPE) as tar:
            result = docker("exec", "-i", name, "sh", "-c", f"{_COPY} && {commands.install}", stdin=tar.stdout)
        if result.returncode:
            raise RuntimeError(f"`{commands.install}` failed:\n{result.stdout[-2000:]}")
        docker("commit", name, tag)


def run_tests(commands: NativeCommands, tag: str) -> NativeRun:
    """Time the test command in a running container without the network, as after an edit to every source file."""
    with container(tag, "--network=none", f"--workdir={PROJECT}") as name:
        docker("exec", name, "sh", "-c", "find . -name '*.rs' -o -name '*.java' | xargs -r touch")
        start = time.monotonic()
        result = docker("exec", name, "sh", "-c", commands.test)
        seconds = time.monotonic() - start
    return NativeRun(read_counts(result.stdout), result.returncode, seconds, result.stdout)


def read_counts(output: str) -> Counts:
    """Add up the summaries that test runners have printed."""
    output, words = strip_control_codes(output), Counter[str]()
    for line in re.findall("|".join(_SUMMARIES), output, re.M):
        for count, word in re.findall(r"(\d+) (?:tests? )?(\w+)", line):
            words[word] += int(count)
    pairs = [pair for line in re.findall(_NODE_TAP, output, re.M) for pair in re.findall(r"(\w+): (\d+)", line)]
    for word, count in (*pairs, *re.findall(_REVERSED, output, re.M)):
        words[word] += int(count)
    # A Go test may run others that fail on purpose. Then no package fails.
    has_go_failure = re.search(r"^FAIL\b", output, re.M)
    words.update(word.lower() for word in re.findall(_GO, output, re.M) if word != "FAIL" or has_go_failure)
    for numbers in re.findall(_MAVEN, output, re.M):
        total, failed, errors, skipped = map(int, numbers)
        words.update(passed=total - failed - errors - skipped, failed=failed, errors=errors, skipped=skipped)
    return Counts(**{field: sum(words[word] for word in names) for field, names in _WORDS.items()})


@contextmanager
def container(image: str, *options: str) -> Iterator[str]:
    """Start a container with limits and no privileges, and yield its id."""
    variables = (f"--env={variable}" for variable in _VARIABLES)
    arguments = ("--detach", "--rm", "--init", "--user=65534:65534", *_LIMITS, *variables, *options)
    started = docker("run", *arguments, "--entrypoint=sleep", image, str(2 * _TIME_LIMIT))
    if started.returncode:
        raise RuntimeError(started.stdout)
    name = started.stdout.split()[-1]
    try:
        yield name
    finally:
        docker("rm", "--force", name)


def docker(*arguments: str, stdin: IO[bytes] | None = None) -> "subprocess.CompletedProcess[str]":
    """Run a docker command. Its error output is part of `stdout`."""
    return subprocess.run(
        ("docker", *arguments),
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=_TIME_LIMIT,
    )
