"""The kinds of value that settings take, as people write them."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30}
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def _parse_size(value: object) -> object:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmg])(?:i?b)?", str(value).strip().lower())
    size = int(float(match[1]) * _UNITS[match[2]]) if match else value
    if not isinstance(size, int) or size < 64 * _UNITS["m"]:
        raise ValueError("give a size of at least 64m, such as 512m or 2g")
    return size


def _parse_duration(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h)", str(value).strip().lower())
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2][0]] if match else value


def _parse_dollars(value: object) -> object:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _lowercase(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _split_commas(value: object) -> object:
    """A flag or a variable gives a list as one string."""
    return [word.strip() for word in value.split(",") if word.strip()] if isinstance(value, str) else value


def is_glob(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _globs(globs: tuple[str, ...]) -> tuple[str, ...]:
    if not all(map(is_glob, globs)):
        raise ValueError("give globs as in a .gitignore, such as src/** or *.lock")
    return tuple(glob.removeprefix("./") for glob in globs)


def _includes(value: object) -> object:
    """Each of several flags may be a comma list too."""
    if isinstance(value, list | tuple) and all(isinstance(each, str | PurePath) for each in value):
        value = ",".join(map(str, value))
    return _split_commas(value)


def _inside_project(globs: tuple[str, ...]) -> tuple[str, ...]:
    if any(glob.startswith("~") or ".." in glob.split("/") for glob in globs):
        raise ValueError("give paths inside the project, from its root")
    return globs


def _parse_env(value: object) -> object:
    """Normalise a table, a list or one string to entries of `NAME` and `NAME=value`."""
    if isinstance(value, Mapping):
        entries = [_table_entry(str(name).strip(), given) for name, given in value.items()]
    elif isinstance(value, str):
        entries = _env_entries(value)
    elif isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
        entries = [entry for each in value for entry in _env_entries(each, is_item=True)]
    else:
        raise ValueError('give a list such as ["NAME", "MODE=test"], or a table of `NAME = "value"` lines')
    for entry in entries:
        name = entry.partition("=")[0]
        if not _VARIABLE.fullmatch(name) or "\0" in entry:
            raise ValueError("give NAME or NAME=value, with only letters, digits and _ in the name")
        if name == "PATH" or name.startswith("SANDBOX_"):
            raise ValueError("the sandbox sets PATH and SANDBOX_* itself. For a program, use `image` or `packages`")
    return entries


def _table_entry(name: str, value: object) -> str:
    if "=" in name or not isinstance(value, str | int | float | None):
        raise ValueError('give each variable as `NAME = "value"`')
    return name if value is None else f"{name}={str(value).lower() if isinstance(value, bool) else value}"


def _env_entries(text: str, *, is_item: bool = False) -> list[str]:
    """Split at commas only up to the first `=`. After that, a comma may be part of the value."""
    names, equals, value = text.partition("=")
    entries = [name.strip() for name in names.split(",") if name.strip() or equals]
    if not is_item and re.search(r",\s*[A-Z_][A-Z0-9_]*(?:=|\s*(?:,|$))", value):
        raise ValueError("a comma after NAME=value may belong to the value. Give a list, or repeat --env")
    return [*entries[:-1], f"{entries[-1]}={value}"] if equals else entries


def format_size(size: int) -> str:
    return f"{size // _UNITS['g']}g" if size % _UNITS["g"] == 0 else f"{size // _UNITS['m']}m"


Size = Annotated[int, BeforeValidator(_parse_size)]
Positive = Annotated[float, Field(gt=0, le=1e6)]
Duration = Annotated[Positive, BeforeValidator(_parse_duration)]
Dollars = Annotated[Positive, BeforeValidator(_parse_dollars)]
Count = Annotated[int, Field(ge=1)]
CommaList = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]
Globs = Annotated[CommaList, AfterValidator(_globs)]
IncludeGlobs = Annotated[
    tuple[str, ...], BeforeValidator(_includes), AfterValidator(_globs), AfterValidator(_inside_project)
]
EnvEntries = Annotated[tuple[str, ...], BeforeValidator(_parse_env)]
CaseInsensitive = BeforeValidator(_lowercase)


class StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
