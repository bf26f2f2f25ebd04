"""Runs the server's long calls one after another, and connects each to its request's progress and cancellation."""

import asyncio
import itertools
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from selfcorrect.core import events
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.redaction import sanitize
from selfcorrect.core.text import truncate
from selfcorrect.execution.warm_sandboxes import WarmSandboxes
from selfcorrect.llm import litellm_scope
from selfcorrect_sandboxes.cancellation import Cancelled, cancel_scope

T = TypeVar("T")
Work = Callable[[events.Emit, threading.Event], T]
"""Does the work of one call. It gets the event callback, and the event that cancels it."""
ReportProgress = Callable[[float, None, str], Awaitable[None]]

IDLE_SECONDS = 600.0
"""Sandboxes and litellm's process are stopped after this long without a call."""
HEARTBEAT_SECONDS = 5.0
"""Progress is reported at least this often, since clients give up on a silent call."""
_POLL_SECONDS = 0.05


@dataclass
class _Call(Generic[T]):
    work: Work[T]
    reuse_sandboxes: bool
    result: Future[T] = field(default_factory=Future)
    cancel: threading.Event = field(default_factory=threading.Event)
    messages: queue.SimpleQueue[str] = field(default_factory=queue.SimpleQueue)
    last_message: str = ""

    def emit(self, event: events.Event) -> None:
        # A download reports each block, and the result would wait until all those messages are sent.
        if (message := _describe(event)) and message != self.last_message:
            self.last_message = message
            self.messages.put(truncate(" ".join(sanitize(message).split()), 300))


class Worker:
    """A queue of calls. The protocol's thread fills it with `call`, and another thread empties it in `run`."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[_Call[Any] | None] = queue.SimpleQueue()

    async def call(self, work: Work[T], report_progress: ReportProgress, *, reuse_sandboxes: bool = False) -> T:
        """Queue `work`, report its progress, and return its result. Cancelling this coroutine cancels the work."""
        call = _Call(work, reuse_sandboxes)
        self._calls.put(call)
        numbers, status, reported_at = itertools.count(1), "Waiting for an earlier call", time.monotonic()
        try:
            while not (call.result.done() and call.messages.empty()):
                if not call.messages.empty():
                    status = call.messages.get()
                elif time.monotonic() - reported_at < HEARTBEAT_SECONDS:
                    await asyncio.sleep(_POLL_SECONDS)
                    continue
                await report_progress(next(numbers), None, status)
                reported_at = time.monotonic()
            return call.result.result()
        finally:
            call.cancel.set()

    def stop(self) -> None:
        """Have `run` return after the calls that are queued."""
        self._calls.put(None)

    def run(self) -> None:
        """Run calls until `stop`. On the main thread, a signal interrupts a call just as it does a command."""
        while self._run_until_idle():
            pass

    def _run_until_idle(self) -> bool:
        """Run calls with sandboxes and litellm kept ready between them. Return False after `stop`."""
        with closing(WarmSandboxes()) as sandboxes, litellm_scope():
            while True:
                try:
                    call = self._calls.get(timeout=IDLE_SECONDS)
                except queue.Empty:
                    return True
                if call is None:
                    return False
                if not call.cancel.is_set():
                    _run_call(call, sandboxes)
                if self._calls.empty():
                    sandboxes.start_spares()


def _run_call(call: _Call[Any], sandboxes: WarmSandboxes) -> None:
    call.emit(events.Step("Reading the project"))
    try:
        with cancel_scope(call.cancel), sandboxes.serving(reuse=call.reuse_sandboxes):
            call.result.set_result(call.work(call.emit, call.cancel))
    except Cancelled:
        call.result.set_exception(EnvironmentFailure("The call was cancelled."))
    except Exception as error:
        call.result.set_exception(error)


def _describe(event: events.Event) -> str | None:
    """Return the progress message for an event, if it has one. Streamed text has none: a secret may span two pieces."""
    match event:
        case events.Step(text):
            return text
        case events.Notice(text, warning):
            return f"Warning: {text}" if warning else text
        case events.Progress(text, done, total):
            return f"{text}: {100 * done // total}%" if total else text
        case events.Started(run):
            return f"Started run {run}"
        case events.Searched() | events.ToolCalled():
            return str(event)
        case events.Judged(attempt, verdict):
            return f"{f'Attempt {attempt}' if attempt else 'Before'}: {verdict.summary}"
    return None
