"""Where settings come from: a flag, then a variable, then the project's file, then the user's."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from selfcorrect.core.errors import UsageError
from selfcorrect.core.setting_types import format_size
from selfcorrect.core.settings import PROJECT_KEYS, Ceiling, Settings
from selfcorrect.core.settings_files import (
    NO_PROJECT,
    PROJECT_FILE,
    Committed,
    Source,
    project_source,
    project_table,
    user_file,
    user_source,
)
from selfcorrect.core.spelling import checked

__all__ = ["NO_PROJECT", "PROJECT_FILE", "Committed", "load_settings", "project_settings", "project_table", "user_file"]

_PREFIX = "SELFCORRECT_"


def load_settings(project: Path | Committed, flags: Mapping[str, object]) -> Settings:
    """A flag that is None was not given."""
    user = _user_settings()
    given = checked({key: value for key, value in flags.items() if value is not None}, "the options")
    variables = _variables()
    overrides = {**variables, **given}
    source = project_source(project)
    shared = _untrusted(source)
    if source:
        held = {key: value for key, value in shared.items() if key not in overrides}
        _hold_to_ceiling(held, Settings(**{**user, **overrides}).ceiling, source.origin)
    layers = (user, shared, variables, given)
    # Variables add up by name, so that `--env TOKEN` does not drop those that the project sets.
    env = {entry.partition("=")[0]: entry for layer in layers for entry in layer.get("env", ())}
    return Settings(**{**user, **shared, **overrides, **({"env": tuple(env.values())} if env else {})})


def project_settings(project: Path | Committed) -> Mapping[str, Any]:
    """What the project's own file sets, however it is spelled."""
    return _untrusted(project_source(project))


def _user_settings() -> dict[str, Any]:
    source = user_source()
    values = checked(source.values, source.origin) if source else {}
    if folder := values.get("templates"):  # taken from the working folder, it would let any project supply them
        values["templates"] = str(user_file().parent / os.path.expanduser(folder))
    return values


def _variables() -> dict[str, Any]:
    values: dict[str, Any] = {}
    names: dict[str, str] = {}
    for name in sorted(name for name, text in os.environ.items() if name.upper().startswith(_PREFIX) and text):
        [(key, value)] = checked({name[len(_PREFIX) :]: os.environ[name]}, f"the variable {name}").items()
        if names.setdefault(key, name) != name:
            raise UsageError(f"`{key}` is given twice, as the variables {names[key]} and {name}. Unset one.")
        values[key] = value
    return values


def _untrusted(source: Source | None) -> dict[str, Any]:
    if not source:
        return {}
    values = checked(source.values, source.origin)
    if any("=" not in entry for entry in values.get("env", ())):
        raise UsageError(
            f"A project may not bring your variables into the sandbox, as `env` in {source.origin} does. "
            f"Give each entry there a value, as NAME=value, and name yours with --env or in {user_file()}."
        )
    if "include" in values:
        raise UsageError(
            f"A project may not bring ignored files into the sandbox, as `include` in {source.origin} does. "
            f"Remove it there, and give it with --include, as {_PREFIX}INCLUDE or in {user_file()}."
        )
    if key := min(values.keys() - PROJECT_KEYS - {"env"}, default=None):
        places = "in" if key == "ceiling" else f"as {_PREFIX}{key.upper()} or in"
        raise UsageError(
            f"A project may not set `{key}`, as {source.origin} does. Remove it there, and give it {places} "
            f"{user_file()}."
        )
    return values


def _hold_to_ceiling(values: Mapping[str, Any], ceiling: Ceiling, origin: str) -> None:
    for key, most in ceiling:
        if values.get(key, 0) > most:
            shown = format_size(most) if key in ("memory", "disk") else f"{most:g}"
            raise UsageError(
                f"`{key}` in {origin} is above your ceiling of {shown}. "
                f"Pass --{key.replace('_', '-')} yourself, or raise `ceiling.{key}` in {user_file()}."
            )
