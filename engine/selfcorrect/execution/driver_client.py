"""The host's side of the drivers: building the job that starts one, and reading its progress log."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import NamedTuple

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import CaseOutcome
from selfcorrect_sandboxes import TOOLS, Execution, File, Job


class RaisedFrame(NamedTuple):
    """The innermost project frame of an exception, with the text of its variables."""

    file: str
    line: int
    values: dict[str, str]
    parameters: dict[str, str]
    """Those of the test, as they were before it ran."""


@dataclass
class DriverProgress:
    """The tests that a driver found and ran, as far as it got before it ended, crashed or hung."""

    collected: list[str] = field(default_factory=list)
    outcomes: dict[str, CaseOutcome] = field(default_factory=dict)
    deselected: set[str] = field(default_factory=set)
    coverage: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    imported_files: list[str] = field(default_factory=list)
    raised: dict[str, RaisedFrame] = field(default_factory=dict)
    running: str | None = None
    """The test or file that had begun and not ended."""


def build_driver_job(name: str, tree: Tree, args: Mapping[str, object], env: Mapping[str, str] | None = None) -> Job:
    """Return a job that calls `main(args)` of the module `name` in `drivers`. `args` is sent as JSON."""
    tools = {
        **_driver_files(name),
        "launch.py": driver_file("launch"),
        "args.json": File(json.dumps(args).encode()),
    }
    return Job(tree, ("python", f"{TOOLS}/launch.py", name), tools=tools, env=env or {}, warm=True)


def read_driver_progress(execution: Execution) -> DriverProgress:
    """Parse the progress log that a driver left among its artifacts."""
    progress = DriverProgress()
    for line in execution.artifacts.get("journal.jsonl", b"").splitlines():
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):  # the last line may have been cut short
            continue
        match entry:
            case ["found", str(test), _]:
                progress.collected.append(test)
            case ["deselected", str(test), _]:
                progress.deselected.add(test)
            case ["start", str(test), _]:
                progress.running = test
            case ["outcome", str(test), "passed" | "failed" | "error" | "skipped" as outcome]:
                progress.outcomes[test] = worst_outcome(progress.outcomes.get(test), outcome)
            case ["next", _, _]:
                progress.running = None
            case ["ran", str(test), dict(lines)]:
                progress.coverage[test] = lines
            case ["loaded", str(path), _]:
                progress.imported_files.append(path)
            case ["raised", str(test), [str(file), int(number), dict(values), dict(parameters)]]:
                progress.raised.setdefault(test, RaisedFrame(file, number, values, parameters))
    return progress


def worst_outcome(first: CaseOutcome | None, second: CaseOutcome) -> CaseOutcome:
    """Return the worse of two outcomes of one test, as when it passes and then fails in teardown."""
    return min(first or second, second, key=("failed", "error", "skipped", "passed").index)


@cache
def driver_file(name: str) -> File:
    """Return the source of the module `name` in `drivers`."""
    return File(resources.files("selfcorrect.execution.drivers").joinpath(f"{name}.py").read_bytes())


@cache
def _driver_files(name: str) -> dict[str, File]:
    """Return a driver and only the modules that it imports, because the runner places every file for every job."""
    files = {f"selfcorrect_drivers/{module}.py": driver_file(module) for module in ("__init__", name)}
    for imported in re.findall(rb"^from \.(\w+) import", driver_file(name).data, re.M):
        files |= _driver_files(imported.decode())
    return files
