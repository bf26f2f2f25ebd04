"""Time: waiting, trying again, and stopping when asked.

The ways in which a service lets us down.
"""

import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from selfcorrect.core.errors import EnvironmentFailure


class ServiceUnavailable(EnvironmentFailure):
    """It may work later. If the request was a write, it may also have worked."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class UserActionRequired(EnvironmentFailure):
    """Trying again will not help."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


T = TypeVar("T")

_MAX_BACKOFF = 600
_LAST_WRITE_SECONDS = 10


class Clock:
    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        """In slices, since the system's timers stand still while the machine is suspended."""
        end = self.now() + seconds
        while (left := end - self.now()) > 0:
            time.sleep(min(left, 30))


class ShutdownHandler:
    """A signal interrupts at once, unless a write is on its way: that gets a few seconds to be answered."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._is_writing = False
        self._backstop = threading.Timer(_LAST_WRITE_SECONDS, _interrupt_main)
        self._backstop.daemon = True

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        before = {number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            self._backstop.cancel()
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        self._is_writing = True
        try:
            yield
        finally:
            self._is_writing = False

    def raise_if_requested(self) -> None:
        if self.signal:
            self._backstop.cancel()
            raise KeyboardInterrupt

    def _on_signal(self, number: int, _: object) -> None:
        is_first, self.signal = self.signal is None, self.signal or number
        if is_first and self._is_writing:
            self._backstop.start()
        else:
            self.raise_if_requested()


def _interrupt_main() -> None:
    if hasattr(signal, "pthread_kill"):  # only a real signal wakes a blocked read
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)


@dataclass(frozen=True)
class RetryPolicy:
    clock: Clock
    retries: int
    backoff: float
    log: Callable[[str, str], None]
    """Takes the kind of an event, and a sentence."""
    shutdown: ShutdownHandler = field(default_factory=ShutdownHandler)

    def now(self) -> float:
        return self.clock.now()

    def sleep(self, seconds: float) -> None:
        self.shutdown.raise_if_requested()
        if seconds > 0:
            self.clock.sleep(seconds)

    def backoff_delay(self, failures: int) -> float:
        """After so many failures: doubling, with jitter."""
        return min(self.backoff * 2.0 ** min(failures - 1, 20), _MAX_BACKOFF) * random.uniform(0.75, 1.25)

    def call(self, attempt: Callable[[], T]) -> T:
        """`attempt` must be harmless to repeat, or look first at what the last one did."""
        for failures in range(1, self.retries + 1):
            try:
                return attempt()
            except ServiceUnavailable as error:
                seconds = self.backoff_delay(failures)
                self.log("retry", f"{error} Trying again in {seconds:.0f} s ({failures} of {self.retries}).")
                self.sleep(seconds)
        return attempt()
