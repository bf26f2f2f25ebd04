"""Prompt shutdown on SIGINT and SIGTERM that lets a write request in flight finish."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_WRITE_GRACE_SECONDS = 10


class ShutdownHandler:
    """Turns SIGINT and SIGTERM into `KeyboardInterrupt`, and remembers in `signal` which came first.

    The interrupt is immediate, except during a write request, which gets a few seconds to be answered.
    """

    def __init__(self) -> None:
        self.signal: int | None = None
        self._is_writing = False
        self._grace_timer = threading.Timer(_WRITE_GRACE_SECONDS, _interrupt_main)
        self._grace_timer.daemon = True

    @contextmanager
    def handle_signals(self) -> Iterator[None]:
        """Install the signal handlers for the duration of the block."""
        previous_handlers = {
            number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            self._grace_timer.cancel()
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    @contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        """Hold back the first signal while the block runs, for a few seconds at most."""
        self._is_writing = True
        try:
            yield
        finally:
            self._is_writing = False

    def raise_if_requested(self) -> None:
        """Raise `KeyboardInterrupt` if a signal has been received."""
        if self.signal:
            self._grace_timer.cancel()
            raise KeyboardInterrupt

    def _on_signal(self, number: int, _: object) -> None:
        is_first = self.signal is None
        if is_first:
            self.signal = number
        if is_first and self._is_writing:
            self._grace_timer.start()
        else:
            self.raise_if_requested()


def _interrupt_main() -> None:
    if hasattr(signal, "pthread_kill"):  # only a real signal wakes a blocked read
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    else:
        signal.raise_signal(signal.SIGTERM)
