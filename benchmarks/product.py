"""Helpers for all benchmarks: running and timing the command line, writing out a tree, and printing tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

from selfcorrect.core.tree import Tree

SOURCE_ROOTS = ("engine", "sandboxes", "prompts")


@dataclass(frozen=True)
class Finished:
    """The result of a command, and the resources that it used."""

    result: dict[str, Any]
    exit_code: int
    seconds: float
    cpu_seconds: float
    peak_mib: float
    """Like `cpu_seconds`, this covers the command and its child processes, but not those in a container."""


def selfcorrect(
    command: str, folder: Path, settings: Mapping[str, object], *flags: str, checkout: Path | None = None
) -> Finished:
    """Run a command unattended. `checkout` holds another version of the product, to run in place of this one."""
    arguments = [sys.executable, "-m", "selfcorrect", command, str(folder), "--json", *flags]
    environment = os.environ | {
        f"SELFCORRECT_{name.upper()}": ",".join(value) if isinstance(value, list) else str(value)
        for name, value in settings.items()
    }
    if checkout:
        environment["PYTHONPATH"] = os.pathsep.join(str(checkout.resolve() / root) for root in SOURCE_ROOTS)
    start = time.monotonic()
    with subprocess.Popen(arguments, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL) as process:
        assert process.stdout
        result = json.load(process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    seconds, cpu_seconds = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    return Finished(result, os.waitstatus_to_exitcode(status), seconds, cpu_seconds, usage.ru_maxrss / 1024)


@contextmanager
def written_out(tree: Tree) -> Iterator[Path]:
    """Write a tree to a temporary folder, and yield that folder."""
    with tempfile.TemporaryDirectory(prefix="selfcorrect-benchmark-") as folder:
        for name, file in tree.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            if file.link:
                path.symlink_to(os.fsdecode(file.data))
            else:
                path.write_bytes(file.data)
                path.chmod(0o755 if file.executable else 0o644)
        yield Path(folder)


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*titles: str) -> None:
    """Print the header of a Markdown table."""
    print_row(*titles)
    print_row(*["---"] * len(titles))
