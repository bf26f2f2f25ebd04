"""Solving on a Dask cluster, as the host sees it."""

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import distributed

from selfcorrect.config.templates import check_templates, templates_folder
from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError
from selfcorrect.core.events import Step
from selfcorrect.core.tree import Tree
from selfcorrect.runs.run import Run, SolveResult, StoreAccess
from selfcorrect.workflows.batch.job_runner import WorkerLost
from selfcorrect.workflows.batch.worker import STOP, JobPayload, deserialize, run_on_worker, serialize

CONNECT_SECONDS = 10
_dask: Any = distributed  # it has few annotations
_CONNECTION_ERRORS = (OSError, CancelledError, _dask.client.ClosedClientError)


class DaskExecutor:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def capacity(self) -> int:
        """With no worker, one job waits in line, which is what makes an adaptive cluster grow."""
        with self._translate_connection_errors():
            return int(sum(self._client.nthreads().values())) + 1

    def solve(self, run: Run, store_access: StoreAccess) -> SolveResult:
        payload, line = _build_payload(run, store_access), f"selfcorrect-{secrets.token_hex(8)}"
        store_access.emit(Step("Waiting for a worker"))
        with self._translate_connection_errors():
            calls = _dask.Queue(line, self._client)
            task = self._client.submit(
                run_on_worker, version("selfcorrect"), serialize(payload, Tree()), line, key=line
            )
        workers: dict[str, Any] = {}
        over = threading.Event()
        task.add_done_callback(lambda _: None if over.is_set() else _ignore_errors(calls.put, None))
        try:
            return self._serve(calls, workers, store_access, payload.tree) or self._fail(task)
        finally:
            over.set()
            for answers in workers.values():
                _ignore_errors(answers.put, STOP)
                _ignore_errors(answers.close)
            _ignore_errors(task.cancel)
            _ignore_errors(calls.close)

    def _serve(self, calls: Any, workers: dict[str, Any], store_access: StoreAccess, known: Tree) -> SolveResult | None:
        """Answer the worker until it is done. None if its task ends first."""
        journal = store_access.journal
        methods: dict[str, Callable[..., object]] = {
            "emit": store_access.emit,
            "recall": journal.lookup,
            "note": journal.record,
            "remember": store_access.save_tree,
        }
        while True:
            with self._translate_connection_errors():
                if (call := calls.get()) is None:
                    return None
                caller, method, packed = call
                if caller not in workers:
                    workers[caller] = _dask.Queue(caller, self._client)
            if len(workers) > 1:  # Dask has begun the task anew, but the record is in the middle of it
                raise WorkerLost("The job's worker was lost.")
            arguments = deserialize(packed, known)
            if method == "failed":
                raise arguments[0]
            if method == "solved":
                solution: SolveResult = arguments[0]
                return solution
            answer = serialize(methods[method](*arguments), known)
            with self._translate_connection_errors():
                workers[caller].put(answer)

    def _fail(self, task: Any) -> SolveResult:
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
                f"The Dask scheduler at {self._address} is gone. Start it, and run the same command to go on."
            ) from None


@contextmanager
def connect_cluster(address: str) -> Iterator[DaskExecutor]:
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


def _build_payload(run: Run, store_access: StoreAccess) -> JobPayload:
    workspace, settings = run.project, run.project.settings
    templates = {name: (templates_folder(settings) / name).read_bytes() for name in check_templates(settings)}
    orders = replace(run.request, flags={})  # they may hold a key
    host = workspace.load_host_inputs().portable()
    return JobPayload(workspace.snapshot.tree, orders, settings, run.policy, store_access.earlier_run, templates, host)


def _ignore_errors(tidy: Callable[..., object], *arguments: object) -> None:
    """For clearing up on a cluster that may be gone."""
    with suppress(Exception):
        tidy(*arguments)
