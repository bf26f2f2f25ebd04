"""Jobs side by side, each on a thread of its own, and how they stop."""

import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from selfcorrect.batch.errand import Errand
from selfcorrect.batch.jobs import Job, Listener, Report
from selfcorrect.core.events import Event
from selfcorrect.core.result import Result
from selfcorrect.correction import Correction, Recording, Solution

USUAL_THREADS = 4
GRACE = 3
"""Seconds that a stopped batch waits for a silent model or a slow check. Sandboxes end with the process."""


class Workforce(Protocol):
    def capacity(self) -> int:
        """How many jobs it can take at once, just now."""

    def solve(self, correction: Correction, recording: Recording) -> Solution: ...


@dataclass(frozen=True)
class Threads:
    count: int | None

    def capacity(self) -> int:
        return self.count or min(USUAL_THREADS, os.cpu_count() or 1)

    def solve(self, correction: Correction, recording: Recording) -> Solution:
        return correction.solve(recording)


class Pool:
    def __init__(self, workforce: Workforce, flags: Mapping[str, Any], listener: Listener, again: bool) -> None:
        self._workforce, self._flags, self._listener, self._again = workforce, flags, listener, again
        self._change = threading.Condition()
        self._running: set[Job] = set()
        self._writing: set[Job] = set()
        self._reports: dict[Job, Report] = {}
        self._is_stopping = False

    def run(self, jobs: Sequence[Job]) -> tuple[Report, ...]:
        try:
            self._dispatch(list(jobs))
        except KeyboardInterrupt:
            pass
        finally:
            self._stop()
        unfinished = Result(status="interrupted", message="The batch was stopped first.")
        return tuple(self._reports.get(job) or Report.of(job, unfinished) for job in jobs)

    def _dispatch(self, waiting: list[Job]) -> None:
        while waiting or self._running:
            capacity = self._workforce.capacity()
            with self._change:
                while len(self._running) < capacity and (job := self._next(waiting)):
                    waiting.remove(job)
                    self._running.add(job)
                    threading.Thread(target=self._attend, args=(job,), daemon=True).start()
                if self._running:
                    self._change.wait(1)

    def _next(self, waiting: list[Job]) -> Job | None:
        """Jobs that share files take turns, since each must judge what the one before has left."""
        return next((job for job in waiting if not any(map(job.overlaps, self._running))), None)

    def _attend(self, job: Job) -> None:
        errand = Errand(job, self._flags, partial(self._listener, job), partial(self._solve, job), self._again)
        try:
            self._reports[job] = errand.carry_out()
            self._listener(job, self._reports[job])
        finally:
            with self._change:
                self._running.remove(job)
                self._writing.discard(job)
                self._change.notify_all()

    def _solve(self, job: Job, correction: Correction, recording: Recording) -> Solution:
        """Ctrl-C reaches only the main thread, so it is raised in the others at their next event."""

        def emit(event: Event) -> None:
            if self._is_stopping:
                raise KeyboardInterrupt
            recording.emit(event)

        solution = self._workforce.solve(correction, replace(recording, emit=emit))
        with self._change:
            if self._is_stopping:
                raise KeyboardInterrupt
            self._writing.add(job)
        return solution

    def _stop(self) -> None:
        """A job that has begun to write is always waited for, however often Ctrl-C is pressed."""
        with self._change:
            self._is_stopping = True
            with suppress(KeyboardInterrupt):
                self._change.wait_for(lambda: not self._running, GRACE)
            while self._writing:
                with suppress(KeyboardInterrupt):
                    self._change.wait()
