"""A job on a Dask worker. It keeps nothing: the host records each step, and alone writes to the project.

What passes between the host and a worker.
"""

import io
import pickle
import secrets
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import cloudpickle  # type: ignore[import-untyped]
from distributed import Queue
from pydantic import SecretStr

from selfcorrect.config.load import NO_PROJECT, load_settings
from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError
from selfcorrect.core.events import Event, Progress, Streamed
from selfcorrect.core.host_inputs import HostInputs
from selfcorrect.core.tree import Tree
from selfcorrect.llm import shared_server_scope
from selfcorrect.project.reader import ProjectSnapshot
from selfcorrect.runs.project import LoadedProject
from selfcorrect.runs.run import Run, SolveResult, StoreAccess
from selfcorrect.store.request import RunRequest
from selfcorrect.store.runs import EarlierRun
from selfcorrect.validator.contract import ValidationPolicy

HostMethod = Literal["emit", "recall", "note", "remember", "solved", "failed"]
"""What a worker may ask of the host. Either of the last two ends its work."""

STOP = "stop"
"""The answer for a worker whose work is no longer wanted. Every other answer is bytes."""


@dataclass(frozen=True)
class JobPayload:
    """All that a job needs, so that no folder has to be shared."""

    tree: Tree
    request: RunRequest
    settings: Settings
    policy: ValidationPolicy
    earlier_run: EarlierRun | None
    templates: Mapping[str, bytes]
    host: HostInputs


def serialize(value: object, known: Tree) -> bytes:
    """Files of `known`, which both sides have, go by name. Keys never go."""
    paths = {id(file): path for path, file in known.items()}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            return paths.get(id(value))

        def reducer_override(self, value: object) -> Any:
            if isinstance(value, Tree):
                return Tree, (dict(value),)  # without the facts that it has gathered
            return (type(None), ()) if isinstance(value, SecretStr) else super().reducer_override(value)

    Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def deserialize(data: bytes, known: Tree) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, path: str) -> object:
            return known[path]

    return Unpickler(io.BytesIO(data)).load()


HOST_TIMEOUT_SECONDS = 60
"""Seconds after which a silent host counts as gone."""
MODEL_KEEPALIVE_SECONDS = 60
"""Seconds that a built-in model stays loaded for the next job."""


class _JobCancelled(BaseException):
    """Like Ctrl-C, it passes every handler on its way out."""


class _HostProxy:
    def __init__(self, line: str, known: Tree) -> None:
        self._calls: Any = Queue(line)  # type: ignore[no-untyped-call]
        self._answers: Any = Queue(f"{line}-{secrets.token_hex(4)}")  # type: ignore[no-untyped-call]
        self._known, self._lock, self._called, self._is_gone = known, threading.Lock(), 0.0, False

    def call(self, method: HostMethod, *arguments: object) -> Any:
        with self._lock:
            if not self._is_gone:
                self._called = time.monotonic()
                with suppress(OSError):
                    self._calls.put([self._answers.name, method, serialize(arguments, self._known)])
                    if (answer := self._answers.get(timeout=HOST_TIMEOUT_SECONDS)) != STOP:
                        return deserialize(answer, self._known)
            self._is_gone = True
            raise _JobCancelled

    def emit(self, event: Event) -> None:
        """Of the many small events, one a second is enough to learn that the batch was stopped."""
        if not isinstance(event, Streamed | Progress) or time.monotonic() - self._called > 1:
            self.call("emit", event)

    def lookup(self, question: str) -> dict[str, Any] | None:
        answer: dict[str, Any] | None = self.call("recall", question)
        return answer

    def record(self, question: str, answer: dict[str, Any]) -> None:
        self.call("note", question, answer)

    def save_tree(self, tree: Tree, message: str) -> str:
        return str(self.call("remember", tree, message))

    def close(self) -> None:
        self._calls.close()
        self._answers.close()


def run_on_worker(release: str, packed: bytes, line: str) -> None:
    """The task that Dask runs."""
    if release != (own := version("selfcorrect")):
        raise EnvironmentFailure(f"A worker has selfcorrect {own}, and this is {release}. Install the same on all.")
    payload: JobPayload = deserialize(packed, Tree())
    with closing(_HostProxy(line, payload.tree)) as host, suppress(_JobCancelled):
        kept = ExitStack()
        kept.enter_context(shared_server_scope())
        try:
            host.call("solved", _solve(payload, host))
        except SelfcorrectError as error:
            host.call("failed", error)
        finally:
            timer = threading.Timer(MODEL_KEEPALIVE_SECONDS, kept.close)
            timer.daemon = True
            timer.start()


def _solve(payload: JobPayload, host: _HostProxy) -> SolveResult:
    with TemporaryDirectory(prefix="selfcorrect-job-") as folder:
        (templates := Path(folder, "templates")).mkdir()
        for name, data in payload.templates.items():
            (templates / name).write_bytes(data)
        own = load_settings(NO_PROJECT, {})
        settings = payload.settings.model_copy(
            update={"api_key": own.api_key, "build_network": own.build_network, "templates": str(templates)}
        )
        workspace = LoadedProject(
            ProjectSnapshot(Path(folder, "project"), payload.tree), settings, host.emit, payload.host
        )
        run = Run(payload.request, workspace, replace(payload.policy, settings=settings), None)
        return run.solve(StoreAccess(host.emit, host, host.save_tree, payload.earlier_run))
