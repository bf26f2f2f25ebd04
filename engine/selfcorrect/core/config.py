"""Where settings come from: a flag, then a variable, then the project's file, then the user's."""

import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs
from pydantic import ValidationError

from selfcorrect.core.errors import UsageError
from selfcorrect.core.settings import PROJECT_KEYS, Ceiling, Settings, format_size
from selfcorrect.core.text import read_document
from selfcorrect.core.tree import Tree

PROJECT_FILE = "selfcorrect.toml"
_PREFIX = "SELFCORRECT_"


@dataclass(frozen=True)
class _Layer:
    origin: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Committed:
    """A project's files as a commit has them, whatever is on disk."""

    tree: Tree
    name: str
    """What errors call it, such as `the base main`."""


def user_file() -> Path:
    return platformdirs.user_config_path("selfcorrect", appauthor=False) / "config.toml"


def load_settings(project: Path | Committed, flags: Mapping[str, object]) -> Settings:
    """A flag that is None was not given."""
    user = _checked(str(user_file()), _read_toml(user_file()))
    variables = [_checked(name, {name.removeprefix(_PREFIX): value}) for name, value in _variables()]
    given = _checked("the options", {key: value for key, value in flags.items() if value is not None})
    overrides = {key: value for layer in (*variables, given) for key, value in layer.values.items()}
    shared = _project_layer(project)
    _hold_to_ceiling(shared, Settings(**{**user.values, **overrides}).ceiling, overridden=frozenset(overrides))
    return Settings(**{**user.values, **shared.values, **overrides})


def project_settings(project: Path | Committed) -> Mapping[str, Any]:
    """What the project's own file sets, however it is spelled."""
    return _project_layer(project).values


def project_table(pyproject: str) -> object:
    """Our part of a pyproject.toml."""
    try:
        return _table(tomllib.loads(pyproject))
    except tomllib.TOMLDecodeError:
        return {}


def _table(document: Mapping[str, object]) -> object:
    tool = document.get("tool")
    return tool.get("selfcorrect", {}) if isinstance(tool, dict) else {}


def _variables() -> Iterator[tuple[str, str]]:
    return ((name, value) for name, value in sorted(os.environ.items()) if name.startswith(_PREFIX) and value)


def _read_toml(path: Path) -> dict[str, Any]:
    return _parse_toml(read_document(path, "settings file"), str(path)) if path.exists() else {}


def _parse_toml(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{origin} is not valid TOML: {error}. Mend that line.") from None


def _project_document(project: Path | Committed, name: str) -> tuple[str, dict[str, Any]]:
    if isinstance(project, Path):
        return str(project / name), _read_toml(project / name)
    origin = f"{name} of {project.name}"
    if name in project.tree and not project.tree.is_text(name):
        raise UsageError(f"{origin} is a link or a binary file. Commit the settings as a text file, {PROJECT_FILE}.")
    return origin, _parse_toml(project.tree.text(name), origin)


def _project_layer(project: Path | Committed) -> _Layer:
    own_file = (project / PROJECT_FILE).exists() if isinstance(project, Path) else PROJECT_FILE in project.tree
    origin, document = _project_document(project, PROJECT_FILE if own_file else "pyproject.toml")
    # People copy the table from pyproject.toml into the file of its own, heading and all.
    values = document if own_file and document.keys() != {"tool"} else _table(document)
    layer = _checked(origin, values)
    if forbidden := sorted(layer.values.keys() - PROJECT_KEYS):
        raise UsageError(
            f"A project may not set `{forbidden[0]}`, as {origin} does. Remove it there, and give it as a flag, "
            f"as {_PREFIX}{forbidden[0].upper()} or in {user_file()}."
        )
    return layer


def _checked(origin: str, values: object) -> _Layer:
    if not isinstance(values, Mapping):
        raise UsageError(f"The settings in {origin} must be a table of `key = value` lines.")
    spelled = {key.strip().lower().replace("-", "_"): value for key, value in values.items()}
    try:
        settings = Settings(**spelled)
    except ValidationError as error:
        raise UsageError(_explain(error, origin)) from None
    return _Layer(origin, {key: getattr(settings, key) for key in spelled})


def _explain(error: ValidationError, origin: str) -> str:
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))
    if first["type"] != "extra_forbidden":
        reason = first["msg"].removeprefix("Value error, ")
        return f"Bad value for `{key}` in {origin}: {reason[0].lower()}{reason[1:]}."
    known = [*Settings.model_fields, *(f"ceiling.{name}" for name in Ceiling.model_fields)]
    near = difflib.get_close_matches(key, known, n=1)
    return f"Unknown setting `{key}` in {origin}. " + (f"Did you mean `{near[0]}`?" if near else "Remove it.")


def _hold_to_ceiling(layer: _Layer, ceiling: Ceiling, overridden: frozenset[str]) -> None:
    for key, most in ceiling:
        if key not in overridden and layer.values.get(key, 0) > most:
            shown = format_size(most) if key in ("memory", "disk") else f"{most:g}"
            raise UsageError(
                f"`{key}` in {layer.origin} is above your ceiling of {shown}. "
                f"Pass --{key.replace('_', '-')} yourself, or raise `ceiling.{key}` in {user_file()}."
            )
