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

from selfcorrect.batch.errand import WorkerLost
from selfcorrect.batch.wire import STOP, Parcel, pack, unpack
from selfcorrect.batch.worker import work
from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError, UsageError
from selfcorrect.core.events import Step
from selfcorrect.core.templates import check_templates, templates_folder
from selfcorrect.core.tree import Tree
from selfcorrect.correction import Correction, Recording, Solution

CONNECT_SECONDS = 10
_dask: Any = distributed  # it has few annotations
_BROKEN = (OSError, CancelledError, _dask.client.ClosedClientError)


class Cluster:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address

    def capacity(self) -> int:
        """With no worker, one job waits in line, which is what makes an adaptive cluster grow."""
        with self._reaching():
            return int(sum(self._client.nthreads().values())) + 1

    def solve(self, correction: Correction, recording: Recording) -> Solution:
        parcel, line = _parcel(correction, recording), f"selfcorrect-{secrets.token_hex(8)}"
        recording.emit(Step("Waiting for a worker"))
        with self._reaching():
            calls = _dask.Queue(line, self._client)
            task = self._client.submit(work, version("selfcorrect"), pack(parcel, Tree()), line, key=line)
        workers: dict[str, Any] = {}
        over = threading.Event()
        task.add_done_callback(lambda _: None if over.is_set() else _quietly(calls.put, None))
        try:
            return self._serve(calls, workers, recording, parcel.tree) or self._fail(task)
        finally:
            over.set()
            for answers in workers.values():
                _quietly(answers.put, STOP)
                _quietly(answers.close)
            _quietly(task.cancel)
            _quietly(calls.close)

    def _serve(self, calls: Any, workers: dict[str, Any], recording: Recording, known: Tree) -> Solution | None:
        """Answer the worker until it is done. None if its task ends first."""
        journal = recording.journal
        methods: dict[str, Callable[..., object]] = {
            "emit": recording.emit,
            "recall": journal.recall,
            "note": journal.note,
            "remember": recording.remember,
        }
        while True:
            with self._reaching():
                if (call := calls.get()) is None:
                    return None
                caller, method, packed = call
                if caller not in workers:
                    workers[caller] = _dask.Queue(caller, self._client)
            if len(workers) > 1:  # Dask has begun the task anew, but the record is in the middle of it
                raise WorkerLost("The job's worker was lost.")
            arguments = unpack(packed, known)
            if method == "failed":
                raise arguments[0]
            if method == "solved":
                solution: Solution = arguments[0]
                return solution
            answer = pack(methods[method](*arguments), known)
            with self._reaching():
                workers[caller].put(answer)

    def _fail(self, task: Any) -> Solution:
        with self._reaching():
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
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except _BROKEN:
            raise EnvironmentFailure(
                f"The Dask scheduler at {self._address} is gone. Start it, and run the same command to go on."
            ) from None


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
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
        yield Cluster(client, address)
    finally:
        _quietly(client.close)


def _parcel(correction: Correction, recording: Recording) -> Parcel:
    workspace, settings = correction.workspace, correction.workspace.settings
    templates = {name: (templates_folder(settings) / name).read_bytes() for name in check_templates(settings)}
    orders = replace(correction.orders, flags={})  # they may hold a key
    host = workspace.supplies().portable()
    return Parcel(workspace.snapshot.tree, orders, settings, correction.policy, recording.earlier, templates, host)


def _quietly(tidy: Callable[..., object], *arguments: object) -> None:
    """For clearing up on a cluster that may be gone."""
    with suppress(Exception):
        tidy(*arguments)
