"""Logging the variables of the project's frame that raised an exception.

Only values of built-in types are formatted, so none of the project's own code runs.
"""

import os
import traceback
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from types import MappingProxyType
from typing import Any

from .progress_log import ProgressLog

_MAX_NAMES = 50
_MAX_ITEMS = 8
_MAX_LENGTH = 60
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", dict: "{}", set: "{}", frozenset: "{}"}


class _NotPlain(Exception):
    pass


def log_frame_variables(
    progress: ProgressLog, test: str, error: BaseException, parameters: Mapping[str, str] = MappingProxyType({})
) -> None:
    """Log the local variables of the innermost project frame in the traceback of `error`, and the test's parameters."""
    with suppress(Exception):  # a test may have patched anything, and a thread may still be changing the values
        root = os.getcwd() + os.sep
        stack = traceback.walk_tb(error.__traceback__)
        frame, line = [(frame, line) for frame, line in stack if frame.f_code.co_filename.startswith(root)][-1]
        if frame.f_code.co_name != "<module>":
            path = frame.f_code.co_filename.removeprefix(root)
            progress.write("raised", test, [path, line, _format_variables(dict(frame.f_locals)), dict(parameters)])


def format_parameters(item: object) -> dict[str, str]:
    """Return the text of a pytest item's parameters. Call this before the test runs, since it may change them."""
    with suppress(Exception):
        return _format_variables(dict(item.callspec.params)) if hasattr(item, "callspec") else {}
    return {}


def _format_variables(names: dict[str, Any]) -> dict[str, str]:
    with suppress(KeyError, AttributeError):
        attributes = object.__getattribute__(names["self"], "__dict__")
        names |= {f"self.{name}": value for name, value in attributes.items()}
    texts = {}
    for name, value in islice(names.items(), _MAX_NAMES):
        with suppress(_NotPlain):
            texts[name] = _format_value(value, _MAX_LENGTH)
    return texts


def _format_value(value: Any, room: int) -> str:
    """Format a value in about `room` characters. Raise `_NotPlain` if it is not of a built-in type."""
    kind: type = type(value)
    if kind in (str, bytes):
        return _format_text(value, max(room, _MAX_ITEMS))
    if value is None or kind in (bool, float) or (kind is int and value.bit_length() <= 3 * _MAX_LENGTH):
        return repr(value)
    if kind not in _BRACKETS:
        raise _NotPlain
    if not value:
        return repr(value)
    parts: list[str] = []
    for item in islice(value.items() if kind is dict else value, _MAX_ITEMS):
        if room <= 0:
            break
        # Each level costs room, so a list that holds itself ends too.
        values = item if kind is dict else [item]
        parts.append(": ".join(_format_value(part, room - _MAX_ITEMS) for part in values))
        room -= len(parts[-1]) + 2
    opening, closing = tuple(_BRACKETS[kind])
    if len(parts) < len(value):
        return f"{opening}{', '.join([*parts, '...'])}{closing} (length {len(value)})"
    return f"{opening}{', '.join(parts)}{',' if kind is tuple and len(value) == 1 else ''}{closing}"


def _format_text(value: Any, kept: int) -> str:
    """Format a string or bytes. A long one is cut between words, since a part of a secret would not be recognised."""
    if len(value) <= kept:
        return repr(value)
    end = next((index for index in range(kept, 0, -1) if value[index : index + 1].isspace()), 0)
    return f"{value[:end]!r}... (length {len(value)})"
