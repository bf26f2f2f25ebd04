"""`clean`: what goes, and what stays."""

import re
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from selfcorrect.core.errors import SelfcorrectError, UsageError
from selfcorrect.llm.cleanup import list_downloaded_models
from selfcorrect.project.reader import STATE_FOLDER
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
"""Nothing of these has to be downloaded or built again."""
_SECONDS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


@dataclass
class CleanupResult:
    removed: list[CacheEntry] = field(default_factory=list)
    kept: list[CacheEntry] = field(default_factory=list)
    """Not asked for."""
    in_use: list[CacheEntry] = field(default_factory=list)
    failed: list[tuple[CacheEntry, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def clean_up(folder: Path, sorts: Collection[CacheKind], older_than: str, *, dry_run: bool) -> CleanupResult:
    before, root, result = time.time() - _parse_age(older_than), folder.expanduser().resolve(), CleanupResult()
    if not root.is_dir():
        raise UsageError(f"{root} is not a folder. Name the project's folder.")
    with ExitStack() as locks:
        runs = _find_old_runs(root, before, locks, result.notes) if "runs" in sorts else []
        for each in (*runs, *_find_cache_entries(result.notes)):
            if each.kind not in sorts:
                result.kept.append(each)
            elif each.in_use:
                result.in_use.append(each)
            elif not dry_run and (reason := _remove(each)):
                result.failed.append((each, reason))
            else:
                result.removed.append(each)
    return result


def _parse_age(text: str) -> float:
    """A bare number is days."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(min|minutes?|h|hours?|d|days?|w|weeks?)?", text.strip().lower())):
        raise UsageError(f"--older-than {text} is not an age. Write it like 30min, 12h, 30d or 4w; 0 is every run.")
    return float(match[1]) * _SECONDS[(match[2] or "d")[0]]


def _find_old_runs(root: Path, before: float, locks: ExitStack, notes: list[str]) -> list[CacheEntry]:
    if not (root / STATE_FOLDER / "runs.db").exists():
        return []
    try:
        return find_old_runs(locks.enter_context(open_store(root, create=False)), before)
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


def _remove(belonging: CacheEntry) -> str | None:
    """Why it is still there, if it is."""
    try:
        belonging.remove()
    except RemovalFailed as refusal:
        return str(refusal)
    except OSError as error:
        return error.strerror or type(error).__name__
    return None
