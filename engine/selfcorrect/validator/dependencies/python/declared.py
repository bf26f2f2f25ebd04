"""What a Python project's manifests say, whichever of them says it."""

from dataclasses import dataclass, field
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..request import DependencyError
from ..sources import without_login


@dataclass(frozen=True, order=True)
class Need:
    """One requirement. Two are equal if they would install the same."""

    name: str
    extras: tuple[str, ...] = ()
    versions: str = ""
    url: str = ""
    marker: str = ""
    hashes: tuple[str, ...] = ()
    file: str = field(default="", compare=False)

    def __str__(self) -> str:
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        source = f" @ {without_login(self.url)}" if self.url else self.versions
        text = f"{self.name}{extras}{source}" if self.name else without_login(self.url)
        return text + (f" ; {self.marker}" if self.marker else "")

    @property
    def is_path(self) -> bool:
        return bool(self.url) and ("://" not in self.url or "file:" in self.url)


@dataclass
class Declared:
    name: str = ""
    version: str = ""
    python: str = ""
    entry_points: dict[str, dict[str, str]] = field(default_factory=dict)
    needs: list[Need] = field(default_factory=list)
    extras: dict[str, list[Need]] = field(default_factory=dict)
    groups: dict[str, list[Need]] = field(default_factory=dict)
    constraints: list[Need] = field(default_factory=list)
    locked: list[Need] = field(default_factory=list)
    indexes: list[tuple[str, str, str]] = field(default_factory=list)
    """One of pip's options, its value, and the file that gives it."""
    caveats: list[str] = field(default_factory=list)

    def everything(self) -> set[Need]:
        optional = (need for needs in (*self.extras.values(), *self.groups.values()) for need in needs)
        return {*self.needs, *optional, *self.constraints, *self.locked}


SELF = "."
"""The name in a requirement for the project itself, as in `-e .[test]`."""


@lru_cache(maxsize=8192)
def parse_need(text: str, file: str) -> Need:
    try:
        if not text.strip().replace("\t", " ").isprintable():  # a line break would let it smuggle in pip's options
            raise InvalidRequirement
        requirement = Requirement(text)
    except InvalidRequirement:
        raise DependencyError(
            f"{file} holds {without_login(text)[:100]!r}, which is not a requirement: write it like `name>=1.0`.", file
        ) from None
    name, marker = canonicalize_name(requirement.name), str(requirement.marker or "")
    if requirement.name.endswith((".whl", ".zip", ".tar.gz")):  # pip takes such a name for a file
        return Need(name, url=requirement.name, file=file)
    extras = tuple(sorted(map(canonicalize_name, requirement.extras)))
    return Need(name, extras, str(requirement.specifier), requirement.url or "", marker, file=file)
