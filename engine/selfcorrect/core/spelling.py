"""The keys of settings, however they are spelled, and what to say when one is wrong. No message shows a value."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from selfcorrect.core.errors import UsageError
from selfcorrect.core.settings import Settings

Model = TypeVar("Model", bound=BaseModel)

_WANTED = {
    "missing": "it is missing",
    "model_type": "give a table of `key = value` lines",
    "tuple_type": "give a list in square brackets",
    "string_type": "give text in quotes",
    "string_pattern_mismatch": "it holds a character that HTTP does not allow there",
}


def squashed(name: str) -> str:
    """The same for `test_command`, `Test-Command` and `testCommand`."""
    return re.sub(r"[\s_-]", "", name).lower()


def nearest(name: str, known: Iterable[str]) -> str | None:
    names = {squashed(each): each for each in known}
    return next((names[each] for each in difflib.get_close_matches(squashed(name), names, n=1)), None)


def checked(values: object, origin: str) -> dict[str, Any]:
    """The settings that `values` gives, by their own names."""
    settings = read_as(Settings, values, origin)
    return {key: value for key, value in settings if key in settings.model_fields_set}


def read_as(model: type[Model], values: object, origin: str) -> Model:
    if not isinstance(values, Mapping):
        raise UsageError(f"The settings in {origin} must be a table of `key = value` lines.")
    try:
        return model(**_respelled(values, model, "", origin))
    except ValidationError as error:
        raise UsageError(_explain(error, model, origin)) from None


def _respelled(table: Mapping[str, object], model: type[BaseModel], place: str, origin: str) -> dict[str, Any]:
    """Only the keys of settings: those of headers and JSON bodies are the user's data."""
    names = {squashed(name): name for name in model.model_fields}
    given: dict[str, str] = {}
    for key, value in table.items():
        if not (name := names.get(squashed(key))):
            raise UsageError(f"Unknown setting `{place}{_shown(key)}` in {origin}. {_advice(key, value, model, place)}")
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
    return _respelled(value, model, f"{key}.", origin) if isinstance(value, Mapping) else value


def _types(annotation: object) -> Iterator[object]:
    yield annotation
    for argument in get_args(annotation):
        yield from _types(argument)


def _model(annotation: object) -> type[BaseModel] | None:
    return next((each for each in _types(annotation) if isinstance(each, type) and issubclass(each, BaseModel)), None)


def _advice(key: str, value: object, model: type[BaseModel], place: str) -> str:
    general = set(map(squashed, Settings.model_fields))
    if place and squashed(key) in general:
        return "Move it above the first [heading]: a line under one belongs to that table."
    near = nearest(key, model.model_fields)
    is_table = near is not None and _model(model.model_fields[near].annotation) is not None
    if not place and not is_table and isinstance(value, Mapping) and general & set(map(squashed, value)):
        return "Its settings need no heading: remove that line."
    if near:
        return f"Did you mean `{near}`?"
    return f"Use one of {', '.join(model.model_fields)}." if place else "Remove it."


def _shown(key: str) -> str:
    """A long key is more likely a credential on the wrong side of the `=`."""
    return key if len(key) <= 24 else f"{key[:4]}..."


def _explain(error: ValidationError, root: type[BaseModel], origin: str) -> str:
    first = error.errors()[0]
    key, model = "", _model(root)
    for step in first["loc"]:
        if isinstance(step, int):
            key += f"[{step + 1}]"
        elif model:
            key, model = f"{key}.{step}", _model(model.model_fields[step].annotation)
    reason = _WANTED.get(first["type"]) or first["msg"].removeprefix("Value error, ")
    return f"Bad value for `{key[1:]}` in {origin}: {reason[0].lower()}{reason[1:]}."
