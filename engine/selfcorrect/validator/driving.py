"""The host's side of the drivers: a job to start one, and the journal that it leaves."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import NamedTuple

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Outcome
from selfcorrect_sandboxes import TOOLS, Execution, File, Job


class Raised(NamedTuple):
    file: str
    line: int
    values: dict[str, str]


@dataclass
class Journal:
    found: list[str] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    deselected: set[str] = field(default_factory=set)
    coverage: dict[str, dict[str, list[int]]] = field(default_factory=dict)
    loaded: list[str] = field(default_factory=list)
    raised: dict[str, Raised] = field(default_factory=dict)
    current: str | None = None
    """The test or file that had begun and not ended."""


def driver_job(name: str, tree: Tree, orders: Mapping[str, object], env: Mapping[str, str] | None = None) -> Job:
    tools = {**_with_imports(name), "launch.py": _script("launch"), "orders.json": File(json.dumps(orders).encode())}
    return Job(tree, ("python", f"{TOOLS}/launch.py", name), tools=tools, env=env or {}, warm=True)


def read_journal(execution: Execution) -> Journal:
    journal = Journal()
    for line in execution.artifacts.get("journal.jsonl", b"").splitlines():
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):  # the last line may have been cut short
            continue
        match entry:
            case ["found", str(test), _]:
                journal.found.append(test)
            case ["deselected", str(test), _]:
                journal.deselected.add(test)
            case ["start", str(test), _]:
                journal.current = test
            case ["outcome", str(test), "passed" | "failed" | "error" | "skipped" as outcome]:
                journal.outcomes[test] = worst(journal.outcomes.get(test), outcome)
            case ["next", _, _]:
                journal.current = None
            case ["ran", str(test), dict(lines)]:
                journal.coverage[test] = lines
            case ["loaded", str(path), _]:
                journal.loaded.append(path)
            case ["raised", str(test), [str(file), int(number), dict(values)]]:
                journal.raised.setdefault(test, Raised(file, number, values))
    return journal


def worst(first: Outcome | None, second: Outcome) -> Outcome:
    """A test may be reported twice, as when it passes and then fails in teardown."""
    return min(first or second, second, key=("failed", "error", "skipped", "passed").index)


@cache
def _script(name: str) -> File:
    return File(resources.files("selfcorrect.validator.drivers").joinpath(f"{name}.py").read_bytes())


@cache
def _with_imports(name: str) -> dict[str, File]:
    """No more than that, since the runner lays out and checks every file for every job."""
    files = {f"selfcorrect_drivers/{module}.py": _script(module) for module in ("__init__", name)}
    for imported in re.findall(rb"^from \.(\w+) import", _script(name).data, re.M):
        files |= _with_imports(imported.decode())
    return files
