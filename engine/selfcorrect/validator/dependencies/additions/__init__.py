"""The packages that a change adds, and whether it may. This is decided before anything is downloaded or written."""

from .admission import Admission, added_packages
from .entry import Entry

__all__ = ["Admission", "Entry", "added_packages"]
