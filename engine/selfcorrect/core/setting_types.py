"""The kinds of value that settings take, as people write them."""

import re
from typing import Annotated

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30}


def _size(value: object) -> object:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([kmg])(?:i?b)?", str(value).strip().lower())
    size = int(float(match[1]) * _UNITS[match[2]]) if match else value
    if not isinstance(size, int) or size < 64 * _UNITS["m"]:
        raise ValueError("give a size of at least 64m, such as 512m or 2g")
    return size


def _duration(value: object) -> object:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h)", str(value).strip().lower())
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600}[match[2][0]] if match else value


def _dollars(value: object) -> object:
    return value.strip().removeprefix("$") if isinstance(value, str) else value


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _words(value: object) -> object:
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


def format_size(size: int) -> str:
    return f"{size // _UNITS['g']}g" if size % _UNITS["g"] == 0 else f"{size // _UNITS['m']}m"


Size = Annotated[int, BeforeValidator(_size)]
Positive = Annotated[float, Field(gt=0, le=1e6)]
Duration = Annotated[Positive, BeforeValidator(_duration)]
Dollars = Annotated[Positive, BeforeValidator(_dollars)]
Count = Annotated[int, Field(ge=1)]
Words = Annotated[tuple[str, ...], BeforeValidator(_words)]
Globs = Annotated[Words, AfterValidator(_globs)]
AnyCase = BeforeValidator(_word)


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
