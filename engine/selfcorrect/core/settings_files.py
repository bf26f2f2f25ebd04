"""Finding and parsing the files that hold settings. One that is nearly right is refused, never passed over."""

import os
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import platformdirs

from selfcorrect.core.errors import UsageError
from selfcorrect.core.spelling import squashed
from selfcorrect.core.text import decode_document, read_document
from selfcorrect.core.tree import Tree
from selfcorrect.core.typography import culprit

PROJECT_FILE, PYPROJECT = "selfcorrect.toml", "pyproject.toml"

_ENDINGS = r"(?: \(\d+\))?\.(?:toml|tml|toml\.(?:txt|toml))\s*"
_LIKE_PROJECT_FILE = re.compile(rf"\.?self[-_ ]?correct{_ENDINGS}", re.I)
_LIKE_PYPROJECT = re.compile(rf"pyproject{_ENDINGS}", re.I)
_LIKE_USER_FILE = re.compile(rf"(?:config|settings|selfcorrect){_ENDINGS}", re.I)
_SLIPS = {
    r"^\s*```": "Remove the Markdown fence around the settings",
    r"=\s*(?:True|False|TRUE|FALSE)\b": "Write true and false in lower case",
    r'=\s*\[?\s*"[^"]*\\[^"\\bfnrt]': "A backslash needs 'single quotes', or doubling",
    r"^\s*[\w-]+\s*:": "Write `key = value`, with no colon",
    r"""^[^=]*=\s*(?!(?:true|false|[\d.]+)\s*(?:#|$))[^\s"'\[{]""": "Text needs quotes around it",
}


@dataclass(frozen=True)
class Committed:
    """A project's files as a commit has them, whatever is on disk."""

    tree: Tree
    name: str
    """What errors call it, such as `the base main`."""


NO_PROJECT = Committed(Tree(), "no project")
"""For the user's own settings alone."""


@dataclass(frozen=True)
class Source:
    origin: str
    values: object


def user_file() -> Path:
    return platformdirs.user_config_path("selfcorrect", appauthor=False) / "config.toml"


def user_state() -> Path:
    return platformdirs.user_state_path("selfcorrect", appauthor=False)


def user_source() -> Source | None:
    folder, name = user_file().parent, user_file().name
    return _own_file(folder, name) if _has(folder, name, _LIKE_USER_FILE) else None


def project_source(project: Path | Committed) -> Source | None:
    if _has(project, PROJECT_FILE, _LIKE_PROJECT_FILE):
        if _has_table(project, PYPROJECT):
            raise UsageError(
                f"{_origin(project, PROJECT_FILE)} and [tool.selfcorrect] in {PYPROJECT} both hold settings. Keep one."
            )
        return _own_file(project, PROJECT_FILE)
    if not any(_has_table(project, name) for name in _names(project) if _LIKE_PYPROJECT.fullmatch(name)):
        return _pyproject(project) if PYPROJECT in _names(project) else None  # it may be too broken to tell
    return _pyproject(project) if _has(project, PYPROJECT, _LIKE_PYPROJECT) else None


def project_table(pyproject: str) -> Mapping[str, object]:
    """Our part of a pyproject.toml, by its heading."""
    try:
        return _tables(tomllib.loads(pyproject))
    except (ValueError, RecursionError):
        return {}


def _has(place: Path | Committed, name: str, like: re.Pattern[str]) -> bool:
    """Letter case counts even where the disk ignores it: the file is frozen, and found in commits, by its name."""
    if name in (names := _names(place)):
        return True
    if near := min(filter(like.fullmatch, names), default=None):
        raise UsageError(f"{_origin(place, near)} is not read under that name. Rename it to {name}.")
    return False


def _has_table(place: Path | Committed, name: str) -> bool:
    try:
        return name in _names(place) and bool(project_table(_text(place, name)))
    except UsageError:
        return False


def _own_file(place: Path | Committed, name: str) -> Source:
    """People copy the table from pyproject.toml into the file of its own, heading and all."""
    origin, document = _origin(place, name), _parse(place, name)
    if not (source := _only(_tables(document), origin)):
        return Source(origin, document)
    if outside := [key for key in document if squashed(key) not in ("tool", "selfcorrect")]:
        raise UsageError(f"`{outside[0]}` in {origin} is outside the selfcorrect table. Remove that table's heading.")
    return source


def _pyproject(place: Path | Committed) -> Source | None:
    return _only(_tables(_parse(place, PYPROJECT)), _origin(place, PYPROJECT))


def _tables(document: Mapping[str, Any]) -> dict[str, object]:
    tools = {key: table for key, table in document.items() if squashed(key) in ("tool", "tools")}
    nested = {f"{key}.{name}": table[name] for key, table in tools.items() if isinstance(table, dict) for name in table}
    return {
        heading: table
        for heading, table in {**document, **nested}.items()
        if SequenceMatcher(None, squashed(heading.rpartition(".")[2]), "selfcorrect").ratio() > 0.9
    }


def _only(tables: Mapping[str, object], origin: str) -> Source | None:
    if len(tables) > 1:
        raise UsageError(f"The settings are given twice in {origin}, under [{'] and ['.join(tables)}]. Keep one.")
    for heading, table in tables.items():
        if squashed(heading) not in ("tool.selfcorrect", "selfcorrect"):
            raise UsageError(f"Unknown table [{heading}] in {origin}. Did you mean [tool.selfcorrect]?")
        return Source(origin, table)
    return None


def _parse(place: Path | Committed, name: str) -> dict[str, Any]:
    return parse_toml(_text(place, name), _origin(place, name))


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
        raise UsageError(f"{origin} is not valid TOML: {error}. {_remedy(line, error)}.") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{origin} has a number that is too long, or too many brackets. Mend that value.") from None


def _remedy(line: str, error: Exception) -> str:
    if str(error).startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        return "That is given twice: remove one"
    if character := culprit(line):
        return f"That line has {character}: type the plain character in its place"
    return next((advice for slip, advice in _SLIPS.items() if re.search(slip, line)), "Mend that line")


def _names(place: Path | Committed) -> Collection[str]:
    if isinstance(place, Committed):
        return place.tree
    try:
        return os.listdir(place)
    except (FileNotFoundError, NotADirectoryError):
        return ()
    except OSError as error:
        raise UsageError(f"Cannot look for settings in {place}: {error.strerror}. Make that folder readable.") from None


def _origin(place: Path | Committed, name: str) -> str:
    return str(place / name) if isinstance(place, Path) else f"{name} of {place.name}"


def _text(place: Path | Committed, name: str) -> str:
    if isinstance(place, Path):
        return read_document(place / name, "settings file")
    if place.tree[name].link:
        raise UsageError(f"{_origin(place, name)} is a link. Commit the settings as a text file, {PROJECT_FILE}.")
    return decode_document(place.tree[name].data, f"settings file {_origin(place, name)}")
