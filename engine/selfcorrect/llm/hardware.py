"""What this machine, or the container that we are in, can give a model."""

import math
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *_limits("memory.max")])


def usable_cores() -> int:
    """llama.cpp's threads spin as they wait for each other, so one more than there are real cores is ruinous."""
    counts = [psutil.cpu_count(logical=False) or psutil.cpu_count() or 1]
    if hasattr(psutil.Process, "cpu_affinity"):
        counts.append(len(psutil.Process().cpu_affinity()))
    if len(quota := _limits("cpu.max")) == 2:
        counts.append(math.ceil(quota[0] / quota[1]))
    return min(counts)


def _limits(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # no cgroup, or "max"
        return []
