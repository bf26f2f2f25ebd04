"""The memory and CPU cores that are available to a local model, within any container limits."""

import math
import os
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_SAMPLE_SECONDS = 0.03
_MIN_IDLE_CORES = 1.5  # one is for this process, which sleeps during the sample


def total_memory() -> int:
    """Return the machine's memory in bytes, or the cgroup's limit if that is lower."""
    return min([psutil.virtual_memory().total, *_read_cgroup_limits("memory.max")])


def usable_cores() -> int:
    """Return the number of physical cores that this process may use.

    llama.cpp's threads spin while they wait for each other, so even one thread too many makes it far slower.
    """
    counts = [psutil.cpu_count(logical=False) or psutil.cpu_count() or 1]
    if hasattr(psutil.Process, "cpu_affinity"):
        counts.append(len(psutil.Process().cpu_affinity()))
    cpu_limit = _read_cgroup_limits("cpu.max")
    if len(cpu_limit) == 2:
        quota, period = cpu_limit
        counts.append(math.ceil(quota / period))
    return min(counts)


def has_idle_core() -> bool:
    """Return whether another process could run without slowing this one."""
    # The load average would still count work that ended a minute ago.
    return usable_cores() > 1 and _count_idle_cores() >= _MIN_IDLE_CORES


def _count_idle_cores() -> float:
    return (100 - psutil.cpu_percent(_SAMPLE_SECONDS)) * (os.cpu_count() or 1) / 100


def _read_cgroup_limits(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # no cgroup, or "max"
        return []
