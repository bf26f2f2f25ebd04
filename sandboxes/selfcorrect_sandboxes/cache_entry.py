"""The description of one thing that `selfcorrect clean` can remove, shared by the host and Docker listings."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

CacheKind = Literal["containers", "unfinished", "runs", "environments", "images", "models"]


class RemovalFailed(Exception):
    """An entry could not be removed. The message is a phrase that says why."""


@dataclass(frozen=True)
class CacheEntry:
    """A folder, container, image or stored run that can be removed."""

    kind: CacheKind
    name: str
    size: int
    """The bytes that removing the entry frees."""
    remove: Callable[[], None]
    """Removes the entry. May raise `RemovalFailed` or `OSError`."""
    in_use: bool = False
