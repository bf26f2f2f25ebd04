"""Running the jobs of a batch side by side, each on its own thread, and stopping them on Ctrl-C."""

import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from selfcorrect.config.load import NO_PROJECT, load_settings
from selfcorrect.config.schema import Settings
from selfcorrect.config.templates import check_templates
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Event
from selfcorrect.core.result import Result
from selfcorrect.llm import shared_server_scope, validate_model_settings
from selfcorrect.runs.context import RunContext
from selfcorrect.runs.run import Run, SolveResult
from selfcorrect.workflows.batch.job_runner import JobRunner
from selfcorrect.workflows.batch.jobs import BatchJob, BatchListener, BatchSummary, JobResult

DEFAULT_THREADS = 4
SHUTDOWN_GRACE_SECONDS = 3
"""Seconds that a stopped batch waits for a silent model or a slow check. Sandboxes end with the process."""


class JobExecutor(Protocol):
    """Where jobs are solved: on this machine, or on a cluster."""

    def capacity(self) -> int:
        """Return how many jobs may run at once right now."""

    def solve(self, run: Run, context: RunContext) -> SolveResult:
        """Call `run.solve`, here or on another machine."""


def run_batch(
    jobs: Iterable[BatchJob],
    flags: Mapping[str, Any],
    listener: BatchListener,
    *,
    threads: int | None = None,
    cluster: str | None = None,
    again: bool = False,
) -> BatchSummary:
    """Run `jobs` and return their results. After Ctrl-C, the unfinished jobs are returned as `interrupted`.

    Args:
        jobs: What to run.
        flags: Settings for every job.
        listener: Receives each job's events and its result. It is called from many threads.
        threads: How many jobs to run at once on this machine.
        cluster: The address of a Dask scheduler to solve the jobs on.
        again: Also run the jobs that an earlier batch finished.
    """
    if threads is not None and cluster is not None:
        raise UsageError("Give --jobs or --cluster, not both. A cluster runs as many jobs as its workers have threads.")
    _check_settings(load_settings(NO_PROJECT, flags), is_local=cluster is None)
    started = time.monotonic()
    with ExitStack() as stack:
        stack.enter_context(shared_server_scope())
        executor = ThreadExecutor(threads) if cluster is None else _connect_cluster(cluster, stack)
        results = JobPool(executor, flags, listener, again).run(list(jobs))
    return BatchSummary(results, time.monotonic() - started)


def _check_settings(settings: Settings, *, is_local: bool) -> None:
    """Report once the mistakes that would fail every job."""
    if settings.autonomy == "confirm":
        raise UsageError("A batch cannot ask about each change. Use --autonomy auto or report.")
    check_templates(settings)
    if is_local:
        validate_model_settings(settings)


def _connect_cluster(address: str, stack: ExitStack) -> JobExecutor:
    try:
        from selfcorrect.workflows.batch.cluster import connect_cluster
    except ImportError as error:
        raise UsageError(f"--cluster needs Dask ({error}). Run `pip install 'selfcorrect[cluster]'`.") from None
    return stack.enter_context(connect_cluster(address))


@dataclass(frozen=True)
class ThreadExecutor:
    """Solves each job on this machine, on the job's own thread."""

    count: int | None

    def capacity(self) -> int:
        return self.count or min(DEFAULT_THREADS, os.cpu_count() or 1)

    def solve(self, run: Run, context: RunContext) -> SolveResult:
        return run.solve(context)


class JobPool:
    """Starts jobs as the executor has room for them, and collects their results."""

    def __init__(self, executor: JobExecutor, flags: Mapping[str, Any], listener: BatchListener, again: bool) -> None:
        self._executor = executor
        self._flags = flags
        self._listener = listener
        self._again = again
        self._condition = threading.Condition()
        self._running: set[BatchJob] = set()
        self._writing: set[BatchJob] = set()
        self._results: dict[BatchJob, JobResult] = {}
        self._is_stopping = False

    def run(self, jobs: Sequence[BatchJob]) -> tuple[JobResult, ...]:
        """Run `jobs`, and return their results in the same order."""
        try:
            self._dispatch(list(jobs))
        except KeyboardInterrupt:
            pass
        finally:
            self._stop()
        unfinished = Result(status="interrupted", message="The batch was stopped first.")
        return tuple(self._results.get(job) or JobResult.from_result(job, unfinished) for job in jobs)

    def _dispatch(self, waiting: list[BatchJob]) -> None:
        while waiting or self._running:
            capacity = self._executor.capacity()
            with self._condition:
                while len(self._running) < capacity:
                    job = self._next_job(waiting)
                    if job is None:
                        break
                    waiting.remove(job)
                    self._running.add(job)
                    threading.Thread(target=self._run_job, args=(job,), daemon=True).start()
                if self._running:
                    self._condition.wait(1)

    def _next_job(self, waiting: list[BatchJob]) -> BatchJob | None:
        """Return a job that shares no files with a running one. Jobs that do must see each other's results."""
        return next((job for job in waiting if not any(map(job.overlaps, self._running))), None)

    def _run_job(self, job: BatchJob) -> None:
        runner = JobRunner(
            job=job,
            flags=self._flags,
            emit=partial(self._listener, job),
            solver=partial(self._solve, job),
            again=self._again,
        )
        try:
            self._results[job] = runner.execute()
            self._listener(job, self._results[job])
        finally:
            with self._condition:
                self._running.remove(job)
                self._writing.discard(job)
                self._condition.notify_all()

    def _solve(self, job: BatchJob, run: Run, context: RunContext) -> SolveResult:
        """Solve a job unless the batch is stopped. Ctrl-C reaches only the main thread, so each event checks for it."""

        def emit(event: Event) -> None:
            if self._is_stopping:
                raise KeyboardInterrupt
            context.emit(event)

        solved = self._executor.solve(run, replace(context, emit=emit))
        with self._condition:
            if self._is_stopping:
                raise KeyboardInterrupt
            self._writing.add(job)
        return solved

    def _stop(self) -> None:
        """Stop the batch. Always wait for a job that has begun to write, however often Ctrl-C is pressed."""
        with self._condition:
            self._is_stopping = True
            with suppress(KeyboardInterrupt):
                self._condition.wait_for(lambda: not self._running, SHUTDOWN_GRACE_SECONDS)
            while self._writing:
                with suppress(KeyboardInterrupt):
                    self._condition.wait()
