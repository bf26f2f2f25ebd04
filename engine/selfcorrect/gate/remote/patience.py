"""Time: waiting, trying again, and stopping when asked."""

import random
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from selfcorrect.gate.remote.errors import Unavailable

T = TypeVar("T")

_LONGEST_BACKOFF = 600
_LAST_WRITE_SECONDS = 10


class Clock:
    def now(self) -> float:
        return time.time()

    def sleep(self, seconds: float) -> None:
        """In slices, since the system's timers stand still while the machine is suspended."""
        end = self.now() + seconds
        while (left := end - self.now()) > 0:
            time.sleep(min(left, 30))


class Shutdown:
    """A signal interrupts at once, unless a write is on its way: that gets a few seconds to be answered."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._is_writing = False
        self._backstop = threading.Timer(_LAST_WRITE_SECONDS, _interrupt_main)
        self._backstop.daemon = True

    @contextmanager
    def listening(self) -> Iterator[None]:
        before = {number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield
        finally:
            self._backstop.cancel()
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextmanager
    def writing(self) -> Iterator[None]:
        self._is_writing = True
        try:
            yield
        finally:
            self._is_writing = False

    def check(self) -> None:
        if self.signal:
            self._backstop.cancel()
            raise KeyboardInterrupt

    def _on_signal(self, number: int, _: object) -> None:
        is_first, self.signal = self.signal is None, self.signal or number
        if is_first and self._is_writing:
            self._backstop.start()
        else:
            self.check()


def _interrupt_main() -> None:
    if hasattr(signal, "pthread_kill"):  # only a real signal wakes a blocked read
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)


@dataclass(frozen=True)
class Patience:
    clock: Clock
    retries: int
    backoff: float
    note: Callable[[str, str], None]
    """Takes the kind of an event, and a sentence."""
    shutdown: Shutdown = field(default_factory=Shutdown)

    def now(self) -> float:
        return self.clock.now()

    def sleep(self, seconds: float) -> None:
        self.shutdown.check()
        if seconds > 0:
            self.clock.sleep(seconds)

    def delay(self, failures: int) -> float:
        """After so many failures: doubling, with jitter."""
        return min(self.backoff * 2.0 ** min(failures - 1, 20), _LONGEST_BACKOFF) * random.uniform(0.75, 1.25)

    def retrying(self, attempt: Callable[[], T]) -> T:
        """`attempt` must be harmless to repeat, or look first at what the last one did."""
        for failures in range(1, self.retries + 1):
            try:
                return attempt()
            except Unavailable as error:
                seconds = self.delay(failures)
                self.note("retry", f"{error} Trying again in {seconds:.0f} s ({failures} of {self.retries}).")
                self.sleep(seconds)
        return attempt()
