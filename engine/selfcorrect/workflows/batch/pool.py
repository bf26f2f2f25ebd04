"""Jobs side by side, each on a thread of its own, and how they stop."""

import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from selfcorrect.core.events import Event
from selfcorrect.core.result import Result
from selfcorrect.runs.run import Run, SolveResult, StoreAccess
from selfcorrect.workflows.batch.job_runner import JobRunner
from selfcorrect.workflows.batch.jobs import BatchJob, BatchListener, JobResult

DEFAULT_THREADS = 4
SHUTDOWN_GRACE_SECONDS = 3
"""Seconds that a stopped batch waits for a silent model or a slow check. Sandboxes end with the process."""


class JobExecutor(Protocol):
    def capacity(self) -> int:
        """How many jobs it can take at once, just now."""

    def solve(self, run: Run, store_access: StoreAccess) -> SolveResult: ...


@dataclass(frozen=True)
class ThreadExecutor:
    count: int | None

    def capacity(self) -> int:
        return self.count or min(DEFAULT_THREADS, os.cpu_count() or 1)

    def solve(self, run: Run, store_access: StoreAccess) -> SolveResult:
        return run.solve(store_access)


class JobPool:
    def __init__(self, executor: JobExecutor, flags: Mapping[str, Any], listener: BatchListener, again: bool) -> None:
        self._workforce, self._flags, self._listener, self._again = executor, flags, listener, again
        self._change = threading.Condition()
        self._running: set[BatchJob] = set()
        self._writing: set[BatchJob] = set()
        self._reports: dict[BatchJob, JobResult] = {}
        self._is_stopping = False

    def run(self, jobs: Sequence[BatchJob]) -> tuple[JobResult, ...]:
        try:
            self._dispatch(list(jobs))
        except KeyboardInterrupt:
            pass
        finally:
            self._stop()
        unfinished = Result(status="interrupted", message="The batch was stopped first.")
        return tuple(self._reports.get(job) or JobResult.from_result(job, unfinished) for job in jobs)

    def _dispatch(self, waiting: list[BatchJob]) -> None:
        while waiting or self._running:
            capacity = self._workforce.capacity()
            with self._change:
                while len(self._running) < capacity and (job := self._next(waiting)):
                    waiting.remove(job)
                    self._running.add(job)
                    threading.Thread(target=self._run_job, args=(job,), daemon=True).start()
                if self._running:
                    self._change.wait(1)

    def _next(self, waiting: list[BatchJob]) -> BatchJob | None:
        """Jobs that share files take turns, since each must judge what the one before has left."""
        return next((job for job in waiting if not any(map(job.overlaps, self._running))), None)

    def _run_job(self, job: BatchJob) -> None:
        errand = JobRunner(job, self._flags, partial(self._listener, job), partial(self._solve, job), self._again)
        try:
            self._reports[job] = errand.execute()
            self._listener(job, self._reports[job])
        finally:
            with self._change:
                self._running.remove(job)
                self._writing.discard(job)
                self._change.notify_all()

    def _solve(self, job: BatchJob, run: Run, store_access: StoreAccess) -> SolveResult:
        """Ctrl-C reaches only the main thread, so it is raised in the others at their next event."""

        def emit(event: Event) -> None:
            if self._is_stopping:
                raise KeyboardInterrupt
            store_access.emit(event)

        solution = self._workforce.solve(run, replace(store_access, emit=emit))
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
                self._change.wait_for(lambda: not self._running, SHUTDOWN_GRACE_SECONDS)
            while self._writing:
                with suppress(KeyboardInterrupt):
                    self._change.wait()
