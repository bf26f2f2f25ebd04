"""Where settings come from: a flag, then a variable, then the project's file, then the user's.

Finding and parsing the files that hold settings. One that is nearly right is refused, never passed over.

The keys of settings, however they are spelled, and what to say when one is wrong. No message shows a value.
"""

import difflib
import os
import re
import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

import platformdirs
from pydantic import BaseModel, ValidationError

from selfcorrect.config.documents import decode_document, read_document
from selfcorrect.config.field_types import format_size
from selfcorrect.config.schema import PROJECT_KEYS, Ceiling, Settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.redaction import Redactor
from selfcorrect.core.tree import Tree
from selfcorrect.core.typography import find_typographic_character

ModelT = TypeVar("ModelT", bound=BaseModel)

_ERROR_MESSAGES = {
    "missing": "it is missing",
    "model_type": "give a table of `key = value` lines",
    "tuple_type": "give a list in square brackets",
    "string_type": "give text in quotes",
    "string_pattern_mismatch": "it holds a character that HTTP does not allow there",
}


def normalize_key(name: str) -> str:
    """The same for `test_command`, `Test-Command` and `testCommand`."""
    return re.sub(r"[\s_-]", "", name).lower()


def closest_match(name: str, known: Iterable[str]) -> str | None:
    names = {normalize_key(each): each for each in known}
    return next((names[each] for each in difflib.get_close_matches(normalize_key(name), names, n=1)), None)


def validate_settings(values: object, origin: str) -> dict[str, Any]:
    """The settings that `values` gives, by their own names."""
    settings = parse_model(Settings, values, origin)
    return {key: value for key, value in settings if key in settings.model_fields_set}


def parse_model(model: type[ModelT], values: object, origin: str) -> ModelT:
    if not isinstance(values, Mapping):
        raise UsageError(f"The settings in {origin} must be a table of `key = value` lines.")
    try:
        return model(**_normalize_keys(values, model, "", origin))
    except ValidationError as error:
        raise UsageError(_explain_validation_error(error, model, origin)) from None


def _normalize_keys(table: Mapping[str, object], model: type[BaseModel], place: str, origin: str) -> dict[str, Any]:
    """Only the keys of settings: those of headers and JSON bodies are the user's data."""
    names = {normalize_key(name): name for name in model.model_fields}
    given: dict[str, str] = {}
    for key, value in table.items():
        if not (name := names.get(normalize_key(key))):
            raise UsageError(
                f"Unknown setting `{place}{_shown(key)}` in {origin}. {_unknown_key_advice(key, value, model, place)}"
            )
        if name in given:
            raise UsageError(f"`{place}{name}` is given twice in {origin}, as `{given[name]}` and `{key}`. Remove one.")
        given[name] = key
    return {
        name: _value(table[key], model.model_fields[name].annotation, f"{place}{name}", origin)
        for name, key in given.items()
    }


def _value(value: object, annotation: object, key: str, origin: str) -> object:
    types = list(_types(annotation))
    if isinstance(value, bool) and (int in types or float in types):  # pydantic would read `true` as 1
        raise UsageError(f"Bad value for `{key}` in {origin}: give a number.")
    if not (model := _model(annotation)):
        return value
    if isinstance(value, list | tuple):
        return [_value(each, model, f"{key}[{number}]", origin) for number, each in enumerate(value, 1)]
    if isinstance(value, Mapping) and get_origin(annotation) is tuple:
        raise UsageError(f"`{key}` in {origin} is a list. Head each entry with two brackets: [[{key}]].")
    return _normalize_keys(value, model, f"{key}.", origin) if isinstance(value, Mapping) else value


def _types(annotation: object) -> Iterator[object]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types(argument)


def _model(annotation: object) -> type[BaseModel] | None:
    return next((each for each in _types(annotation) if isinstance(each, type) and issubclass(each, BaseModel)), None)


def _unknown_key_advice(key: str, value: object, model: type[BaseModel], place: str) -> str:
    general = set(map(normalize_key, Settings.model_fields))
    if place and normalize_key(key) in general:
        return "Move it above the first [heading]: a line under one belongs to that table."
    near = closest_match(key, model.model_fields)
    is_table = near is not None and _model(model.model_fields[near].annotation) is not None
    if not place and not is_table and isinstance(value, Mapping) and general & set(map(normalize_key, value)):
        return "Its settings need no heading: remove that line."
    if near:
        return f"Did you mean `{near}`?"
    return f"Use one of {', '.join(model.model_fields)}." if place else "Remove it."


def _shown(key: str) -> str:
    """A long key is more likely a credential on the wrong side of the `=`."""
    return key if len(key) <= 24 else f"{key[:4]}..."


def _explain_validation_error(error: ValidationError, root: type[BaseModel], origin: str) -> str:
    first = error.errors()[0]
    key, model = "", _model(root)
    for step in first["loc"]:
        if isinstance(step, int):
            key += f"[{step + 1}]"
        elif model:
            key, model = f"{key}.{step}", _model(model.model_fields[step].annotation)
    reason = _ERROR_MESSAGES.get(first["type"]) or first["msg"].removeprefix("Value error, ")
    return f"Bad value for `{key[1:]}` in {origin}: {reason[0].lower()}{reason[1:]}."


PROJECT_FILE, PYPROJECT = "selfcorrect.toml", "pyproject.toml"

_ENDINGS = r"(?: \(\d+\))?\.(?:toml|tml|toml\.(?:txt|toml))\s*"
_LIKE_PROJECT_FILE = re.compile(rf"\.?self[-_ ]?correct{_ENDINGS}", re.I)
_LIKE_PYPROJECT = re.compile(rf"pyproject{_ENDINGS}", re.I)
_LIKE_USER_FILE = re.compile(rf"(?:config|settings|selfcorrect){_ENDINGS}", re.I)
_TOML_MISTAKES = {
    r"^\s*```": "Remove the Markdown fence around the settings",
    r"=\s*(?:True|False|TRUE|FALSE)\b": "Write true and false in lower case",
    r'=\s*\[?\s*"[^"]*\\[^"\\bfnrt]': "A backslash needs 'single quotes', or doubling",
    r"^\s*[\w-]+\s*:": "Write `key = value`, with no colon",
    r"""^[^=]*=\s*(?!(?:true|false|[\d.]+)\s*(?:#|$))[^\s"'\[{]""": "Text needs quotes around it",
}


@dataclass(frozen=True)
class CommittedProject:
    """A project's files as a commit has them, whatever is on disk."""

    tree: Tree
    name: str
    """What errors call it, such as `the base main`."""


NO_PROJECT = CommittedProject(Tree(), "no project")
"""For the user's own settings alone."""


@dataclass(frozen=True)
class SettingsSource:
    origin: str
    values: object


def user_config_file() -> Path:
    return platformdirs.user_config_path("selfcorrect", appauthor=False) / "config.toml"


def user_state_dir() -> Path:
    return platformdirs.user_state_path("selfcorrect", appauthor=False)


def find_user_settings() -> SettingsSource | None:
    folder, name = user_config_file().parent, user_config_file().name
    return _own_file(folder, name) if _has(folder, name, _LIKE_USER_FILE) else None


def find_project_settings(project: Path | CommittedProject) -> SettingsSource | None:
    if _has(project, PROJECT_FILE, _LIKE_PROJECT_FILE):
        if _has_table(project, PYPROJECT):
            raise UsageError(
                f"{_origin(project, PROJECT_FILE)} and [tool.selfcorrect] in {PYPROJECT} both hold settings. Keep one."
            )
        return _own_file(project, PROJECT_FILE)
    if not any(_has_table(project, name) for name in _names(project) if _LIKE_PYPROJECT.fullmatch(name)):
        return _pyproject(project) if PYPROJECT in _names(project) else None  # it may be too broken to tell
    return _pyproject(project) if _has(project, PYPROJECT, _LIKE_PYPROJECT) else None


def parse_pyproject_settings(pyproject: str) -> Mapping[str, object]:
    """Our part of a pyproject.toml, by its heading."""
    try:
        return _tables(tomllib.loads(pyproject))
    except (ValueError, RecursionError):
        return {}


def _has(place: Path | CommittedProject, name: str, like: re.Pattern[str]) -> bool:
    """Letter case counts even where the disk ignores it: the file is frozen, and found in commits, by its name."""
    if name in (names := _names(place)):
        return True
    if near := min(filter(like.fullmatch, names), default=None):
        raise UsageError(f"{_origin(place, near)} is not read under that name. Rename it to {name}.")
    return False


def _has_table(place: Path | CommittedProject, name: str) -> bool:
    try:
        return name in _names(place) and bool(parse_pyproject_settings(_text(place, name)))
    except UsageError:
        return False


def _own_file(place: Path | CommittedProject, name: str) -> SettingsSource:
    """People copy the table from pyproject.toml into the file of its own, heading and all."""
    origin, document = _origin(place, name), _parse(place, name)
    if not (source := _only(_tables(document), origin)):
        return SettingsSource(origin, document)
    if outside := [key for key in document if normalize_key(key) not in ("tool", "selfcorrect")]:
        raise UsageError(f"`{outside[0]}` in {origin} is outside the selfcorrect table. Remove that table's heading.")
    return source


def _pyproject(place: Path | CommittedProject) -> SettingsSource | None:
    return _only(_tables(_parse(place, PYPROJECT)), _origin(place, PYPROJECT))


def _tables(document: Mapping[str, Any]) -> dict[str, object]:
    tools = {key: table for key, table in document.items() if normalize_key(key) in ("tool", "tools")}
    nested = {f"{key}.{name}": table[name] for key, table in tools.items() if isinstance(table, dict) for name in table}
    return {
        heading: table
        for heading, table in {**document, **nested}.items()
        if SequenceMatcher(None, normalize_key(heading.rpartition(".")[2]), "selfcorrect").ratio() > 0.9
    }


def _only(tables: Mapping[str, object], origin: str) -> SettingsSource | None:
    if len(tables) > 1:
        raise UsageError(f"The settings are given twice in {origin}, under [{'] and ['.join(tables)}]. Keep one.")
    for heading, table in tables.items():
        if normalize_key(heading) not in ("tool.selfcorrect", "selfcorrect"):
            raise UsageError(f"Unknown table [{heading}] in {origin}. Did you mean [tool.selfcorrect]?")
        return SettingsSource(origin, table)
    return None


def _parse(place: Path | CommittedProject, name: str) -> dict[str, Any]:
    return parse_toml(_text(place, name), _origin(place, name))


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1] if number else text.rstrip().rpartition("\n")[2]
        raise UsageError(f"{origin} is not valid TOML: {error}. {_suggest_toml_fix(line, error)}.") from None
    except (ValueError, RecursionError):
        raise UsageError(f"{origin} has a number that is too long, or too many brackets. Mend that value.") from None


def _suggest_toml_fix(line: str, error: Exception) -> str:
    if str(error).startswith(("Cannot overwrite", "Cannot declare", "Duplicate")):
        return "That is given twice: remove one"
    if character := find_typographic_character(line):
        return f"That line has {character}: type the plain character in its place"
    return next((advice for slip, advice in _TOML_MISTAKES.items() if re.search(slip, line)), "Mend that line")


def _names(place: Path | CommittedProject) -> Collection[str]:
    if isinstance(place, CommittedProject):
        return place.tree
    try:
        return os.listdir(place)
    except (FileNotFoundError, NotADirectoryError):
        return ()
    except OSError as error:
        raise UsageError(f"Cannot look for settings in {place}: {error.strerror}. Make that folder readable.") from None


def _origin(place: Path | CommittedProject, name: str) -> str:
    return str(place / name) if isinstance(place, Path) else f"{name} of {place.name}"


def _text(place: Path | CommittedProject, name: str) -> str:
    if isinstance(place, Path):
        return read_document(place / name, "settings file")
    if place.tree[name].link:
        raise UsageError(f"{_origin(place, name)} is a link. Commit the settings as a text file, {PROJECT_FILE}.")
    return decode_document(place.tree[name].data, f"settings file {_origin(place, name)}")


__all__ = [
    "NO_PROJECT",
    "PROJECT_FILE",
    "CommittedProject",
    "load_project_settings",
    "load_settings",
    "parse_pyproject_settings",
    "user_config_file",
]

_ENV_PREFIX = "SELFCORRECT_"


def load_settings(project: Path | CommittedProject, flags: Mapping[str, object]) -> Settings:
    """A flag that is None was not given."""
    user = _user_settings()
    given = validate_settings({key: value for key, value in flags.items() if value is not None}, "the options")
    variables = _settings_from_environment()
    overrides = {**variables, **given}
    source = find_project_settings(project)
    shared = _check_project_settings(source)
    if source:
        held = {key: value for key, value in shared.items() if key not in overrides}
        _check_ceiling(held, Settings(**{**user, **overrides}).ceiling, source.origin)
    layers = (user, shared, variables, given)
    # Variables add up by name, so that `--env TOKEN` does not drop those that the project sets.
    env = {entry.partition("=")[0]: entry for layer in layers for entry in layer.get("env", ())}
    return Settings(**{**user, **shared, **overrides, **({"env": tuple(env.values())} if env else {})})


def load_project_settings(project: Path | CommittedProject) -> Mapping[str, Any]:
    """What the project's own file sets, however it is spelled."""
    return _check_project_settings(find_project_settings(project))


def _user_settings() -> dict[str, Any]:
    source = find_user_settings()
    values = validate_settings(source.values, source.origin) if source else {}
    if folder := values.get("templates"):  # taken from the working folder, it would let any project supply them
        values["templates"] = str(user_config_file().parent / os.path.expanduser(folder))
    return values


def _settings_from_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    names: dict[str, str] = {}
    for name in sorted(name for name, text in os.environ.items() if name.upper().startswith(_ENV_PREFIX) and text):
        [(key, value)] = validate_settings({name[len(_ENV_PREFIX) :]: os.environ[name]}, f"the variable {name}").items()
        if names.setdefault(key, name) != name:
            raise UsageError(f"`{key}` is given twice, as the variables {names[key]} and {name}. Unset one.")
        values[key] = value
    return values


def _check_project_settings(source: SettingsSource | None) -> dict[str, Any]:
    if not source:
        return {}
    values = validate_settings(source.values, source.origin)
    if any("=" not in entry for entry in values.get("env", ())):
        raise UsageError(
            f"A project may not bring your variables into the sandbox, as `env` in {source.origin} does. "
            f"Give each entry there a value, as NAME=value, and name yours with --env or in {user_config_file()}."
        )
    if "include" in values:
        raise UsageError(
            f"A project may not bring ignored files into the sandbox, as `include` in {source.origin} does. "
            f"Remove it there, and give it with --include, as {_ENV_PREFIX}INCLUDE or in {user_config_file()}."
        )
    if key := min(values.keys() - PROJECT_KEYS - {"env"}, default=None):
        places = "in" if key == "ceiling" else f"as {_ENV_PREFIX}{key.upper()} or in"
        raise UsageError(
            f"A project may not set `{key}`, as {source.origin} does. Remove it there, and give it {places} "
            f"{user_config_file()}."
        )
    return values


def _check_ceiling(values: Mapping[str, Any], ceiling: Ceiling, origin: str) -> None:
    for key, most in ceiling:
        if values.get(key, 0) > most:
            shown = format_size(most) if key in ("memory", "disk") else f"{most:g}"
            raise UsageError(
                f"`{key}` in {origin} is above your ceiling of {shown}. "
                f"Pass --{key.replace('_', '-')} yourself, or raise `ceiling.{key}` in {user_config_file()}."
            )


def user_redactor(api_key: object = None) -> Redactor:
    """Return a redactor that also masks the API key in the user's settings, and `api_key`."""
    secrets = []
    for flags in ({}, {"api_key": api_key}):
        with suppress(UsageError):  # history can be read while the settings are broken
            if key := load_settings(NO_PROJECT, flags).api_key:
                secrets.append(key.get_secret_value())
    return Redactor(secrets)


def load_user_settings(flags: Mapping[str, object], jules_flags: Mapping[str, object]) -> Settings:
    """The user's alone, with flags for the `[jules]` table laid over its other keys."""
    settings = load_settings(NO_PROJECT, flags)
    given = {key: value for key, value in jules_flags.items() if value is not None}
    table = validate_settings({"jules": given}, "the options")["jules"]
    merged = settings.jules.model_copy(update={key: getattr(table, key) for key in table.model_fields_set})
    # A pull request is a stranger's code, so the weaker sandboxes are never chosen for the user.
    sandbox = "docker" if settings.sandbox == "auto" else settings.sandbox
    return settings.model_copy(update={"jules": merged, "sandbox": sandbox})
