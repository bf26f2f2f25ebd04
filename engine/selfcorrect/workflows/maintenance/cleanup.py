"""The `clean` command: removing old runs, containers, images, environments and models."""

import re
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from selfcorrect.core.errors import SelfcorrectError, UsageError
from selfcorrect.llm.cleanup import list_downloaded_models
from selfcorrect.project.limits import STATE_FOLDER
from selfcorrect.store.cleanup import find_old_runs
from selfcorrect.store.runs import open_store
from selfcorrect_sandboxes import SandboxUnavailable
from selfcorrect_sandboxes.cleanup import (
    CacheEntry,
    CacheKind,
    RemovalFailed,
    list_docker_entries,
    list_host_environments,
)

DEFAULT_KINDS: tuple[CacheKind, ...] = ("containers", "unfinished", "runs")
"""What `clean` removes by default: nothing that would have to be downloaded or built again."""
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass
class CleanupResult:
    """What became of each entry that `clean` found."""

    removed: list[CacheEntry] = field(default_factory=list)
    kept: list[CacheEntry] = field(default_factory=list)
    """Entries of the kinds that were not asked for."""
    in_use: list[CacheEntry] = field(default_factory=list)
    failed: list[tuple[CacheEntry, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def clean_up(folder: Path, kinds: Collection[CacheKind], older_than: str, *, dry_run: bool) -> CleanupResult:
    """Remove the entries of the given kinds that are not in use.

    Args:
        folder: The project whose runs are meant.
        kinds: What to remove.
        older_than: The least age of a run to remove, such as `30d`.
        dry_run: Report what would be removed, and remove nothing.
    """
    cutoff = time.time() - _parse_age(older_than)
    root = folder.expanduser().resolve()
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder. Name the project's folder.")
    result = CleanupResult()
    with ExitStack() as locks:
        runs = _find_old_runs(root, cutoff, locks, result.notes) if "runs" in kinds else []
        for entry in (*runs, *_find_cache_entries(result.notes)):
            if entry.kind not in kinds:
                result.kept.append(entry)
            elif entry.in_use:
                result.in_use.append(entry)
            elif not dry_run and (reason := _remove(entry)):
                result.failed.append((entry, reason))
            else:
                result.removed.append(entry)
    return result


def _parse_age(text: str) -> float:
    """Return an age such as `12h` in seconds. A bare number is days."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(min|minutes?|h|hours?|d|days?|w|weeks?)?", text.strip().lower())
    if not match:
        raise UsageError(f"--older-than {text} is not an age. Write it like 30min, 12h, 30d or 4w; 0 is every run.")
    return float(match[1]) * _SECONDS[(match[2] or "d")[0]]


def _find_old_runs(root: Path, cutoff: float, locks: ExitStack, notes: list[str]) -> list[CacheEntry]:
    if not (root / STATE_FOLDER / "runs.db").exists():
        return []
    try:
        return find_old_runs(locks.enter_context(open_store(root, create=False)), cutoff)
    except SelfcorrectError as error:
        notes.append(f"The runs are left alone. {error}")
        return []


def _find_cache_entries(notes: list[str]) -> Iterator[CacheEntry]:
    try:
        yield from list_docker_entries()
    except SandboxUnavailable as error:
        notes.append(f"Containers and images are left alone. {getattr(error, 'reason', str(error).rstrip('.'))}.")
    yield from list_host_environments()
    yield from list_downloaded_models()


def _remove(entry: CacheEntry) -> str | None:
    """Remove an entry. Return the reason if that fails."""
    try:
        entry.remove()
    except RemovalFailed as error:
        return str(error)
    except OSError as error:
        return error.strerror or type(error).__name__
    return None
