"""A job on a Dask worker. It keeps nothing: the host records each step, and alone writes to the project."""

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

from selfcorrect.batch.wire import STOP, Method, Parcel, pack, unpack
from selfcorrect.core.config import NO_PROJECT, load_settings
from selfcorrect.core.errors import EnvironmentFailure, SelfcorrectError
from selfcorrect.core.events import Event, Progress, Streamed
from selfcorrect.core.tree import Tree
from selfcorrect.correction import Correction, Recording, Solution
from selfcorrect.llm import keeping_servers
from selfcorrect.project.reader import Snapshot
from selfcorrect.workspace import Workspace

PATIENCE = 60
"""Seconds after which a silent host counts as gone."""
LINGER = 60
"""Seconds that a built-in model stays loaded for the next job."""


class _Dismissed(BaseException):
    """Like Ctrl-C, it passes every handler on its way out."""


class _Host:
    def __init__(self, line: str, known: Tree) -> None:
        self._calls: Any = Queue(line)  # type: ignore[no-untyped-call]
        self._answers: Any = Queue(f"{line}-{secrets.token_hex(4)}")  # type: ignore[no-untyped-call]
        self._known, self._lock, self._called, self._is_gone = known, threading.Lock(), 0.0, False

    def call(self, method: Method, *arguments: object) -> Any:
        with self._lock:
            if not self._is_gone:
                self._called = time.monotonic()
                with suppress(OSError):
                    self._calls.put([self._answers.name, method, pack(arguments, self._known)])
                    if (answer := self._answers.get(timeout=PATIENCE)) != STOP:
                        return unpack(answer, self._known)
            self._is_gone = True
            raise _Dismissed

    def emit(self, event: Event) -> None:
        """Of the many small events, one a second is enough to learn that the batch was stopped."""
        if not isinstance(event, Streamed | Progress) or time.monotonic() - self._called > 1:
            self.call("emit", event)

    def recall(self, question: str) -> dict[str, Any] | None:
        answer: dict[str, Any] | None = self.call("recall", question)
        return answer

    def note(self, question: str, answer: dict[str, Any]) -> None:
        self.call("note", question, answer)

    def remember(self, tree: Tree, message: str) -> str:
        return str(self.call("remember", tree, message))

    def close(self) -> None:
        self._calls.close()
        self._answers.close()


def work(release: str, packed: bytes, line: str) -> None:
    """The task that Dask runs."""
    if release != (own := version("selfcorrect")):
        raise EnvironmentFailure(f"A worker has selfcorrect {own}, and this is {release}. Install the same on all.")
    parcel: Parcel = unpack(packed, Tree())
    with closing(_Host(line, parcel.tree)) as host, suppress(_Dismissed):
        kept = ExitStack()
        kept.enter_context(keeping_servers())
        try:
            host.call("solved", _solve(parcel, host))
        except SelfcorrectError as error:
            host.call("failed", error)
        finally:
            timer = threading.Timer(LINGER, kept.close)
            timer.daemon = True
            timer.start()


def _solve(parcel: Parcel, host: _Host) -> Solution:
    with TemporaryDirectory(prefix="selfcorrect-job-") as folder:
        (templates := Path(folder, "templates")).mkdir()
        for name, data in parcel.templates.items():
            (templates / name).write_bytes(data)
        own = load_settings(NO_PROJECT, {})
        settings = parcel.settings.model_copy(
            update={"api_key": own.api_key, "build_network": own.build_network, "templates": str(templates)}
        )
        workspace = Workspace(Snapshot(Path(folder, "project"), parcel.tree), settings, host.emit, parcel.host)
        correction = Correction(parcel.orders, workspace, replace(parcel.policy, settings=settings), None)
        return correction.solve(Recording(host.emit, host, host.remember, parcel.earlier))
