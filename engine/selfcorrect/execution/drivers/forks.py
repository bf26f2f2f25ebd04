"""A piece of work in a fork of its own, where it can neither hang the driver nor change what later work sees."""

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

_LEAST_PATIENCE = 1.0


class TimeLimit(NamedTuple):
    """Processor time is what counts, so that a busy machine changes no outcome. The clock only catches waiting."""

    processor: float
    clock: float

    @classmethod
    def used(cls) -> "TimeLimit":
        return cls(resource.getrusage(resource.RUSAGE_SELF).ru_utime, time.monotonic())

    def start(self) -> None:
        signal.setitimer(signal.ITIMER_VIRTUAL, self.processor)
        signal.setitimer(signal.ITIMER_REAL, max(self.clock, 20 * self.processor, _LEAST_PATIENCE))


class ForkResult(NamedTuple):
    reports: list[Any]
    timed_out: bool


def run_in_fork(work: Callable[[ReportValue], object], limit: TimeLimit, memory: int) -> ForkResult:
    """`work` is given a way to report, which holds even if it dies afterwards."""
    record = os.memfd_create("said") if hasattr(os, "memfd_create") else _scratch()
    write, leave, dumps = os.write, os._exit, json.dumps  # tests may patch them
    if (child := os.fork()) == 0:
        try:
            _confine(memory)
            limit.start()
            work(lambda value: write(record, dumps(value).encode() + b"\n"))
        finally:
            leave(0)
    status = os.waitpid(child, 0)[1]
    with suppress(OSError):
        os.killpg(child, signal.SIGKILL)
    with open(record, "rb") as stream:
        stream.seek(0)
        said = [json.loads(line) for line in stream if line.endswith(b"\n")]
    is_late = os.WIFSIGNALED(status) and os.WTERMSIG(status) in (signal.SIGVTALRM, signal.SIGALRM)
    return ForkResult(said, is_late)


def _scratch() -> int:
    descriptor, path = tempfile.mkstemp()
    os.remove(path)
    return descriptor


def _confine(memory: int) -> None:
    os.setpgid(0, 0)
    faulthandler.disable()
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    for number in (signal.SIGVTALRM, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    # A `MemoryError` ends one trial, where the sandbox's own limit would end them all.
    with suppress(OSError, ValueError), open("/proc/self/statm") as stream:
        most = int(stream.read().split()[5]) * resource.getpagesize() + memory
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
