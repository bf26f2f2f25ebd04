"""Cancelling work from another thread. Each long wait polls the event of the enclosing `cancel_scope`.

It is in this package because a sandbox has the longest waits, and may not import the engine.
"""

import threading
import time
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

_POLL_INTERVAL = 0.1

_event: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)


class Cancelled(KeyboardInterrupt):
    """The caller has cancelled the work. As a `KeyboardInterrupt`, it gets the same clean-up as Ctrl-C."""


class TimedLock(Protocol):
    """A lock that can be waited for with a timeout: a `threading.Lock` or a `FileLock`."""

    def acquire(self, *, timeout: float) -> object: ...

    def release(self) -> None: ...


@contextmanager
def cancel_scope(event: threading.Event | None) -> Iterator[None]:
    """Have the waits in the block raise `Cancelled` once `event` is set. A thread needs `copy_context` to join in."""
    token = _event.set(event)
    try:
        yield
    finally:
        _event.reset(token)


def is_cancellable() -> bool:
    """Return whether a `cancel_scope` with an event is open."""
    return _event.get() is not None


def raise_if_cancelled() -> None:
    """Raise `Cancelled` if the event is set."""
    if (event := _event.get()) and event.is_set():
        raise Cancelled


def sleep(seconds: float) -> None:
    """Like `time.sleep`, but raise `Cancelled` as soon as the event is set."""
    if event := _event.get():
        event.wait(seconds)
        raise_if_cancelled()
    else:
        time.sleep(seconds)


def wait_for(future: "futures.Future[Any]", seconds: float) -> bool:
    """Wait until `future` is done or the time, which may be infinite, is up. Return whether it is done."""
    deadline = time.monotonic() + seconds
    while True:
        raise_if_cancelled()
        seconds_left = deadline - time.monotonic()
        if future.done() or seconds_left <= 0:
            return future.done()
        futures.wait([future], min(seconds_left, _POLL_INTERVAL))


@contextmanager
def holding(lock: TimedLock) -> Iterator[None]:
    """Like `with lock`, but raise `Cancelled` if the event is set during the wait for it."""
    while not _try_acquire(lock):
        raise_if_cancelled()
    try:
        yield
    finally:
        lock.release()


def _try_acquire(lock: TimedLock) -> bool:
    try:
        return bool(lock.acquire(timeout=_POLL_INTERVAL))
    except TimeoutError:  # a `FileLock` raises this, where a `threading.Lock` returns False
        return False
