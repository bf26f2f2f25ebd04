"""Reading back what a run did. None of it needs the lock."""

import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args

import psutil
from pydantic import TypeAdapter

from selfcorrect.core.events import Event, Proposed
from selfcorrect.core.tree import Tree
from selfcorrect.project.writer import WriteFootprint


@dataclass(frozen=True)
class Delivery:
    """What a run wrote, or set out to write."""

    tree: str
    footprint: WriteFootprint
    branch: str | None
    """None for the working tree."""
    tip: str | None

    def apply_to(self, base: Tree, delivered: Tree) -> Tree:
        """The project with this delivery, which itself lacks the files that were withheld from the run."""
        paths = self.footprint.paths
        return base.without(paths).with_files({path: delivered[path] for path in paths if path in delivered})


def read_deliveries(database: sqlite3.Connection, run: str) -> list[Delivery]:
    rows = database.execute("SELECT tree, footprint, branch, tip FROM deliveries WHERE run = ? ORDER BY id", (run,))
    return [
        Delivery(tree, _reader(WriteFootprint).validate_python(json.loads(text)), *rest) for tree, text, *rest in rows
    ]


def read_events(database: sqlite3.Connection, run: str) -> Iterator[Event]:
    kinds = {kind.__name__.lower(): kind for kind in get_args(Event)}
    for name, data in database.execute("SELECT type, data FROM events WHERE run = ? ORDER BY id", (run,)).fetchall():
        if name in kinds:
            yield _reader(kinds[name]).validate_python(json.loads(data))


def read_lineage(database: sqlite3.Connection, run: str, attempt: int) -> list[Proposed]:
    """`attempt` and the attempts that it builds on, the earliest first."""
    proposals = [event for event in read_events(database, run) if isinstance(event, Proposed) and event.attempt]
    line = []
    for proposal in reversed(proposals):
        if proposal.attempt == attempt:
            line.append(proposal)
            attempt = proposal.builds_on
    return line[::-1]


def current_process_id() -> str:
    return _identity(psutil.Process())


def is_process_alive(process: str) -> bool:
    """Trying the lock would tell too, but could turn away a run that is just starting."""
    try:
        found = psutil.Process(int(process.partition(" ")[0]))
        return _identity(found) == process and found.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False


def _identity(process: psutil.Process) -> str:
    """Ids are used again, so the moment of its start belongs to it."""
    return f"{process.pid} {process.create_time():.2f}"


@cache
def _reader(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
