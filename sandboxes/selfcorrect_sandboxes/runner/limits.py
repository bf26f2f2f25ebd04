"""Detecting which resource limit a job has exceeded, from cgroup counters where they exist and by polling /proc."""

import os

from . import linux
from .processes import ProcessInfo, ProcessTree
from .wire import Limit, RunnerSettings

CGROUP = "/sys/fs/cgroup"
COUNTERS: dict[Limit, tuple[str, str, str]] = {  # the field, its file in cgroup v2, and in v1
    "memory": ("oom_kill", "memory.events", "memory/memory.oom_control"),
    "processes": ("max", "pids.events", "pids/pids.events"),
}


class LimitMonitor:
    """Watches the resource use of one job."""

    def __init__(self, settings: RunnerSettings, processes: ProcessTree) -> None:
        self._settings = settings
        self._processes = processes
        self._counts = self._read_counters()
        self._disks = [settings["root"], *settings["shared"]] if settings["confined"] else []
        self.disk_was_full = False

    def exceeded_limit(self) -> Limit | None:
        """Return a limit that the job has exceeded and must be ended for, or None.

        A full disk only sets `disk_was_full`, because the program gets an error and can still report it.
        """
        self.disk_was_full = self.disk_was_full or any(map(_is_full, self._disks))
        if self._settings["confined"] and _is_full(self._settings["out"]):
            return "artifacts"
        for limit, count in self._read_counters().items():
            if count > self._counts[limit]:
                return limit
        alive = self._processes.descendants()
        if sum(process.threads for process in alive) > self._settings["processes"]:
            return "processes"
        # Resident sizes are cheap to read, but count the pages that forks share many times over.
        memory = self._settings["memory"]
        if sum(process.resident for process in alive) > memory and sum(map(_proportional_memory, alive)) > memory:
            return "memory"
        return None

    def _read_counters(self) -> dict[Limit, int]:
        if not self._settings["confined"]:
            return {}  # the cgroup is the user's
        return {
            limit: sum(linux.read_proc_field(f"{CGROUP}/{file}", name) or 0 for file in files)
            for limit, (name, *files) in COUNTERS.items()
        }


def _proportional_memory(process: ProcessInfo) -> int:
    kib = linux.read_proc_field(f"/proc/{process.pid}/smaps_rollup", "Pss:")
    if kib is None:  # the process has ended, or is not dumpable
        kib = linux.read_proc_field(f"/proc/{process.pid}/status", "VmRSS:") or 0
    return kib * 1024


def _is_full(path: str) -> bool:
    status = os.statvfs(path)
    return status.f_bavail == 0 or (status.f_files > 0 and status.f_favail == 0)
