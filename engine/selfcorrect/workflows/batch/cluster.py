"""The host's side of a Dask cluster: submitting jobs, and answering the workers' calls to the run store."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NoReturn

import distributed

from selfcorrect.config.templates import check_templates, templates_folder
from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError
from selfcorrect.core.events import Step
from selfcorrect.core.tree import Tree
from selfcorrect.runs.context import RunContext
from selfcorrect.runs.run import Run, SolveResult
from selfcorrect.workflows.batch.job_runner import WorkerLost
from selfcorrect.workflows.batch.wire import STOP, JobPayload, deserialize, serialize
from selfcorrect.workflows.batch.worker import run_on_worker

CONNECT_SECONDS = 10
_dask: Any = distributed  # it has few annotations
_CONNECTION_ERRORS = (OSError, CancelledError, _dask.client.ClosedClientError)


class DaskExecutor:
    """A `JobExecutor` that solves each job on a Dask worker."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def capacity(self) -> int:
        """Return the workers' threads plus one. The extra job waits, which makes an adaptive cluster grow."""
        with self._translate_connection_errors():
            return int(sum(self._client.nthreads().values())) + 1

    def solve(self, run: Run, context: RunContext) -> SolveResult:
        payload = _build_payload(run, context)
        queue_name = f"selfcorrect-{secrets.token_hex(8)}"
        context.emit(Step("Waiting for a worker"))
        with self._translate_connection_errors():
            calls = _dask.Queue(queue_name, self._client)
            task = self._client.submit(
                run_on_worker, version("selfcorrect"), serialize(payload, Tree()), queue_name, key=queue_name
            )
        answer_queues: dict[str, Any] = {}
        is_over = threading.Event()

        def on_task_done(_: object) -> None:
            if not is_over.is_set():
                _ignore_errors(calls.put, None)  # wakes `_serve`

        task.add_done_callback(on_task_done)
        try:
            return self._serve(calls, answer_queues, context, payload.tree) or self._raise_task_error(task)
        finally:
            is_over.set()
            for answers in answer_queues.values():
                _ignore_errors(answers.put, STOP)
                _ignore_errors(answers.close)
            _ignore_errors(task.cancel)
            _ignore_errors(calls.close)

    def _serve(self, calls: Any, answer_queues: dict[str, Any], context: RunContext, base: Tree) -> SolveResult | None:
        """Answer the worker's calls until it sends its result. Return None if its task ends first."""
        journal = context.journal
        methods: dict[str, Callable[..., object]] = {
            "emit": context.emit,
            "lookup": journal.lookup,
            "record": journal.record,
            "save_tree": context.save_tree,
        }
        while True:
            with self._translate_connection_errors():
                call = calls.get()
                if call is None:
                    return None
                worker, method, packed = call
                if worker not in answer_queues:
                    answer_queues[worker] = _dask.Queue(worker, self._client)
            if len(answer_queues) > 1:  # Dask restarted the task, but the journal is partway through
                raise WorkerLost("The job's worker was lost.")
            arguments = deserialize(packed, base)
            if method == "failed":
                raise arguments[0]
            if method == "solved":
                solved: SolveResult = arguments[0]
                return solved
            answer = serialize(methods[method](*arguments), base)
            with self._translate_connection_errors():
                answer_queues[worker].put(answer)

    def _raise_task_error(self, task: Any) -> NoReturn:
        with self._translate_connection_errors():
            error = task.exception()
        if error is None or isinstance(error, _dask.KilledWorker):
            raise WorkerLost("The job's worker was lost.")
        if isinstance(error, SelfcorrectError):
            raise error
        raise EnvironmentFailure(
            f"The cluster could not run the job: {type(error).__name__}: {error}. "
            "Its scheduler and workers need the same Python and the same selfcorrect as this machine."
        )

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        try:
            yield
        except _CONNECTION_ERRORS:
            raise EnvironmentFailure(
                f"The Dask scheduler at {self._address} is gone. Start it, and run the same command to continue."
            ) from None


@contextmanager
def connect_cluster(address: str) -> Iterator[DaskExecutor]:
    """Connect to the Dask scheduler at `address`, and yield an executor for it."""
    if not address.strip():
        raise UsageError("--cluster is empty. Give the scheduler's address, such as tcp://HOST:8786.")
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    try:
        client = _dask.Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except OSError:
        raise EnvironmentFailure(f"No Dask scheduler answers at {address}. Start one, or correct --cluster.") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"Cannot use --cluster {address}: {error}. Write it like tcp://HOST:8786.") from None
    try:
        yield DaskExecutor(client, address)
    finally:
        _ignore_errors(client.close)


def _build_payload(run: Run, context: RunContext) -> JobPayload:
    settings = run.project.settings
    templates = {name: (templates_folder(settings) / name).read_bytes() for name in check_templates(settings)}
    return JobPayload(
        tree=run.project.snapshot.tree,
        request=replace(run.request, flags={}),  # the flags may hold an API key
        settings=settings,
        policy=run.policy,
        strategy=run.strategy,
        earlier_run=context.earlier_run,
        templates=templates,
        host=run.project.load_host_inputs().portable(),
    )


def _ignore_errors(cleanup: Callable[..., object], *arguments: object) -> None:
    """Call `cleanup` and ignore any error, since the cluster may be gone."""
    with suppress(Exception):
        cleanup(*arguments)
