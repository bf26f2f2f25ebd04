"""Running a function in a fork, where it can neither hang the driver nor change the state that later work sees."""

import faulthandler
import json
import os
import resource
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

ReportValue = Callable[[Any], object]

_MIN_CLOCK_SECONDS = 1.0


class TimeLimit(NamedTuple):
    """Seconds of processor time and of wall-clock time.

    Processor time is the real limit, so that a busy machine changes no outcome. The clock only catches code that waits.
    """

    processor: float
    clock: float

    @classmethod
    def used(cls) -> "TimeLimit":
        """Return the current readings of both clocks."""
        return cls(resource.getrusage(resource.RUSAGE_SELF).ru_utime, time.monotonic())

    def start(self) -> None:
        """Start the timers, which send SIGVTALRM and SIGALRM when they run out."""
        signal.setitimer(signal.ITIMER_VIRTUAL, self.processor)
        signal.setitimer(signal.ITIMER_REAL, max(self.clock, 20 * self.processor, _MIN_CLOCK_SECONDS))


class ForkResult(NamedTuple):
    """The values that a fork reported, and whether its time limit ended it."""

    reports: list[Any]
    timed_out: bool


def run_in_fork(work: Callable[[ReportValue], object], limit: TimeLimit, memory: int) -> ForkResult:
    """Call `work` in a fork that may allocate `memory` more bytes, and wait for it.

    `work` is passed a function that reports a JSON value. Reported values are kept even if the fork dies afterwards.
    """
    report_file = os.memfd_create("reports") if hasattr(os, "memfd_create") else _open_unlinked_file()
    write, exit_now, dumps = os.write, os._exit, json.dumps  # tests may patch them
    if (child := os.fork()) == 0:
        try:
            _confine(memory)
            limit.start()
            work(lambda value: write(report_file, dumps(value).encode() + b"\n"))
        finally:
            exit_now(0)
    status = os.waitpid(child, 0)[1]
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with open(report_file, "rb") as stream:
        stream.seek(0)
        reports = [json.loads(line) for line in stream if line.endswith(b"\n")]
    timed_out = os.WIFSIGNALED(status) and os.WTERMSIG(status) in (signal.SIGVTALRM, signal.SIGALRM)
    return ForkResult(reports, timed_out)


def _open_unlinked_file() -> int:
    descriptor, path = tempfile.mkstemp()
    os.remove(path)
    return descriptor


def _confine(memory: int) -> None:
    os.setpgid(0, 0)
    faulthandler.disable()
    devnull = os.open(os.devnull, os.O_WRONLY)
    os.dup2(devnull, 1)
    os.dup2(devnull, 2)
    for number in (signal.SIGVTALRM, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    # A `MemoryError` ends one trial, where the sandbox's own limit would end them all.
    with suppress(OSError, ValueError), open("/proc/self/statm") as stream:
        max_bytes = int(stream.read().split()[5]) * resource.getpagesize() + memory
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
