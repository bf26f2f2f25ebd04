"""Solving a job on a Dask worker. The worker stores nothing: the host records each step and writes the result."""

import secrets
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from distributed import Queue

from selfcorrect.config.load import NO_PROJECT, load_settings
from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError
from selfcorrect.core.events import Event, Progress, Streamed
from selfcorrect.core.tree import Tree
from selfcorrect.llm import shared_server_scope
from selfcorrect.project.reader import ProjectSnapshot
from selfcorrect.runs.project import LoadedProject
from selfcorrect.runs.run import Run, SolveResult
from selfcorrect.workflows.batch.wire import STOP, HostMethod, JobPayload, deserialize, serialize

HOST_TIMEOUT_SECONDS = 60
"""Seconds after which a silent host counts as gone."""
MODEL_KEEPALIVE_SECONDS = 60
"""Seconds that a built-in model stays loaded for the next job."""


class _JobCancelled(BaseException):
    """The host stopped the job, or is gone. Like KeyboardInterrupt, this passes `except Exception`."""


class _HostProxy:
    """The worker's link to the run store on the host. It forwards events, journal calls and trees."""

    def __init__(self, queue_name: str, base: Tree) -> None:
        self._calls: Any = Queue(queue_name)  # type: ignore[no-untyped-call]
        self._answers: Any = Queue(f"{queue_name}-{secrets.token_hex(4)}")  # type: ignore[no-untyped-call]
        self._base = base
        self._lock = threading.Lock()
        self._last_call = 0.0
        self._is_gone = False

    def call(self, method: HostMethod, *arguments: object) -> Any:
        """Call `method` on the host and return its answer, or raise `_JobCancelled`."""
        with self._lock:
            if not self._is_gone:
                self._last_call = time.monotonic()
                with suppress(OSError):
                    self._calls.put([self._answers.name, method, serialize(arguments, self._base)])
                    answer = self._answers.get(timeout=HOST_TIMEOUT_SECONDS)
                    if answer != STOP:
                        return deserialize(answer, self._base)
            self._is_gone = True
            raise _JobCancelled

    def emit(self, event: Event) -> None:
        """Forward an event. Streamed text and progress are sent only once a second, to learn of a stop."""
        if not isinstance(event, Streamed | Progress) or time.monotonic() - self._last_call > 1:
            self.call("emit", event)

    def lookup(self, question: str) -> dict[str, Any] | None:
        answer: dict[str, Any] | None = self.call("lookup", question)
        return answer

    def record(self, question: str, answer: dict[str, Any]) -> None:
        self.call("record", question, answer)

    def save_tree(self, tree: Tree, message: str) -> str:
        return str(self.call("save_tree", tree, message))

    def close(self) -> None:
        self._calls.close()
        self._answers.close()


def run_on_worker(host_version: str, packed: bytes, queue_name: str) -> None:
    """Solve one job. This is the task that Dask runs.

    Args:
        host_version: The host's version of selfcorrect, which must be the worker's too.
        packed: The serialized `JobPayload`.
        queue_name: The Dask queue on which the host takes calls.
    """
    worker_version = version("selfcorrect")
    if host_version != worker_version:
        raise EnvironmentFailure(
            f"A worker has selfcorrect {worker_version}, and this is {host_version}. Install the same on all."
        )
    payload: JobPayload = deserialize(packed, Tree())
    with closing(_HostProxy(queue_name, payload.tree)) as host, suppress(_JobCancelled):
        model_servers = ExitStack()
        model_servers.enter_context(shared_server_scope())
        try:
            host.call("solved", _solve(payload, host))
        except SelfcorrectError as error:
            host.call("failed", error)
        finally:
            timer = threading.Timer(MODEL_KEEPALIVE_SECONDS, model_servers.close)
            timer.daemon = True
            timer.start()


def _solve(payload: JobPayload, host: _HostProxy) -> SolveResult:
    with TemporaryDirectory(prefix="selfcorrect-job-") as folder:
        templates = Path(folder, "templates")
        templates.mkdir()
        for name, data in payload.templates.items():
            (templates / name).write_bytes(data)
        local = load_settings(NO_PROJECT, {})
        settings = payload.settings.model_copy(
            update={"api_key": local.api_key, "build_network": local.build_network, "templates": str(templates)}
        )
        snapshot = ProjectSnapshot(Path(folder, "project"), payload.tree)
        run = Run(
            request=payload.request,
            project=LoadedProject(snapshot, settings, host.emit, payload.host),
            policy=replace(payload.policy, settings=settings),
            strategy=payload.strategy,
        )
        context = run.create_context(
            emit=host.emit, journal=host, save_tree=host.save_tree, earlier_run=payload.earlier_run
        )
        return run.solve(context)
