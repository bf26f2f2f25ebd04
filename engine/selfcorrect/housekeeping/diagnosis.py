"""What `doctor` finds."""

import re
from dataclasses import dataclass
from typing import Literal

State = Literal["ok", "warning", "problem", "skipped"]


@dataclass(frozen=True)
class Diagnosis:
    name: str
    state: State
    """Only a `problem` stops a run."""
    detail: str
    mend: str | None = None
    """A shell command."""

    def __post_init__(self) -> None:
        # People paste this into bug reports, and an address may hold a login.
        object.__setattr__(self, "detail", re.sub(r"(?<=://)[^/\s]*@", "", " ".join(self.detail.split())))
