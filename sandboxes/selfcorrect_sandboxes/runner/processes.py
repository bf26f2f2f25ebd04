"""Every process that a job started, wherever it has moved itself."""

import os
import signal
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from . import linux

PAGE = os.sysconf("SC_PAGE_SIZE")


class ProcessInfo(NamedTuple):
    pid: int
    threads: int
    resident: int


class ProcessTree:
    def __init__(self, confined: bool) -> None:
        # kill(-1) anywhere else would end the user's whole session.
        self._owns_namespace = confined and os.getpid() == 1
        self._leader: int | None = None
        self.exit_code: int | None = None
        linux.prctl(linux.SET_CHILD_SUBREAPER, 1)

    def track(self, leader: int) -> None:
        self._leader, self.exit_code = leader, None

    def descendants(self) -> list[ProcessInfo]:
        """The runner's descendants. Empty where there is no /proc."""
        children = defaultdict(list)
        for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
            if fields := linux.read_proc_file(f"/proc/{name}/stat").rpartition(")")[2].split():
                children[int(fields[1])].append(ProcessInfo(int(name), int(fields[17]), int(fields[21]) * PAGE))
        found = children.pop(os.getpid(), [])
        for process in found:
            found.extend(children.pop(process.pid, []))
        return found

    def signal_all(self, number: int) -> None:
        if self._owns_namespace:
            targets = {-1}
        else:
            targets = {process.pid for process in self.descendants()} or ({-self._leader} if self._leader else set())
        for target in targets:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)

    def reap(self) -> bool:
        """Collect those that have ended, and say whether any are left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self._leader and self.exit_code is None:
                self.exit_code = os.waitstatus_to_exitcode(status)

    def kill_all(self) -> None:
        self.signal_all(signal.SIGKILL)
        while self.reap():
            time.sleep(0.001)
            self.signal_all(signal.SIGKILL)
        self._leader = None  # its number may be given to a stranger now
