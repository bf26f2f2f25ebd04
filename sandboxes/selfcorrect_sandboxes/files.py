"""A file, as jobs and environments carry it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class File:
    data: bytes
    """The content, or the target of a link."""
    executable: bool = False
    link: bool = False
