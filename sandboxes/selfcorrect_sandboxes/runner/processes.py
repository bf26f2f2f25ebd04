"""Tracking and ending every process that a job started, including those that detach themselves."""

import os
import signal
import time
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from . import linux

PAGE = os.sysconf("SC_PAGE_SIZE")


class ProcessInfo(NamedTuple):
    """A process with its number of threads and its resident memory in bytes."""

    pid: int
    threads: int
    resident: int


class ProcessTree:
    """The descendants of this process, which becomes a subreaper so that orphans stay among them."""

    def __init__(self, confined: bool) -> None:
        # kill(-1) anywhere else would end the user's whole session.
        self._owns_namespace = confined and os.getpid() == 1
        self._leader: int | None = None
        self.exit_code: int | None = None
        linux.prctl(linux.SET_CHILD_SUBREAPER, 1)

    def track(self, leader: int) -> None:
        """Take `leader` as the job's main process, whose status `reap` stores in `exit_code`."""
        self._leader, self.exit_code = leader, None

    def descendants(self) -> list[ProcessInfo]:
        """Return the descendants of this process. The list is empty where there is no /proc."""
        children = defaultdict(list)
        for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
            if fields := linux.read_proc_file(f"/proc/{name}/stat").rpartition(")")[2].split():
                children[int(fields[1])].append(ProcessInfo(int(name), int(fields[17]), int(fields[21]) * PAGE))
        descendants = children.pop(os.getpid(), [])
        for process in descendants:
            descendants.extend(children.pop(process.pid, []))
        return descendants

    def signal_all(self, number: int) -> None:
        """Send a signal to every descendant, or to the leader's process group where there is no /proc."""
        if self._owns_namespace:
            targets = {-1}
        else:
            targets = {process.pid for process in self.descendants()}
            if not targets and self._leader:
                targets = {-self._leader}
        for target in targets:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target, number)

    def reap(self) -> bool:
        """Collect the children that have ended, and return whether any are left."""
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
        """Kill every descendant, and wait until none is left."""
        self.signal_all(signal.SIGKILL)
        while self.reap():
            time.sleep(0.001)
            self.signal_all(signal.SIGKILL)
        self._leader = None  # its pid may be reused now
