"""Reading a run's events and deliveries, and telling whether it is still running. None of this needs the lock."""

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
    """A change that a run wrote, or was about to write, to the working tree or to a branch."""

    tree: str
    """The commit in the snapshot repository that holds the files."""
    footprint: WriteFootprint
    branch: str | None
    """None for the working tree."""
    tip: str | None
    """The commit on `branch`, in the user's repository."""

    def apply_to(self, base: Tree, delivered: Tree) -> Tree:
        """Return `base` with the paths of this delivery taken from `delivered`.

        `delivered` alone is not the whole project, because it lacks the files that were withheld from the run.
        """
        return base.with_paths_from(delivered, self.footprint.paths)


def read_deliveries(database: sqlite3.Connection, run: str) -> list[Delivery]:
    """Return a run's deliveries, the earliest first. A resumed run may have several."""
    rows = database.execute("SELECT tree, footprint, branch, tip FROM deliveries WHERE run = ? ORDER BY id", (run,))
    adapter = _type_adapter(WriteFootprint)
    return [
        Delivery(tree, adapter.validate_python(json.loads(footprint)), branch, tip)
        for tree, footprint, branch, tip in rows
    ]


def read_events(database: sqlite3.Connection, run: str) -> Iterator[Event]:
    """Yield a run's stored events in order, skipping those of an unknown type."""
    kinds = {kind.__name__.lower(): kind for kind in get_args(Event)}
    for name, data in database.execute("SELECT type, data FROM events WHERE run = ? ORDER BY id", (run,)).fetchall():
        if name in kinds:
            yield _type_adapter(kinds[name]).validate_python(json.loads(data))


def read_lineage(database: sqlite3.Connection, run: str, attempt: int) -> list[Proposed]:
    """Return the proposals of `attempt` and of the attempts that it builds on, the earliest first."""
    proposals = [event for event in read_events(database, run) if isinstance(event, Proposed) and event.attempt]
    lineage = []
    for proposal in reversed(proposals):
        if proposal.attempt == attempt:
            lineage.append(proposal)
            attempt = proposal.builds_on
    return list(reversed(lineage))


def current_process_id() -> str:
    """Return an id of this process for `is_process_alive`."""
    return _process_id(psutil.Process())


def is_process_alive(process_id: str) -> bool:
    """Return whether the process with this `current_process_id` is still running.

    Trying the store's lock would also tell, but could make a run that is just starting fail to get it.
    """
    try:
        process = psutil.Process(int(process_id.partition(" ")[0]))
        return _process_id(process) == process_id and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False


def _process_id(process: psutil.Process) -> str:
    """Combine the pid with the start time, because pids are reused."""
    return f"{process.pid} {process.create_time():.2f}"


@cache
def _type_adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)
