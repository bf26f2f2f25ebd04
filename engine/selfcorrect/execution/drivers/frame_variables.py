"""The plain values in the frame of the project that raised. None of the project's own methods is asked to show one."""

import os
import traceback
from contextlib import suppress
from itertools import islice
from typing import Any

from .progress_log import ProgressLog

_MOST_NAMES = 50
_MOST_ITEMS = 8
_LONGEST = 60
_BRACKETS: dict[type, str] = {list: "[]", tuple: "()", dict: "{}", set: "{}", frozenset: "{}"}


class _NotPlain(Exception):
    pass


def log_frame_variables(journal: ProgressLog, test: str, error: BaseException) -> None:
    with suppress(Exception):  # a test may have patched anything, and a thread may still be changing the values
        root = os.getcwd() + os.sep
        stack = traceback.walk_tb(error.__traceback__)
        frame, line = [(frame, line) for frame, line in stack if frame.f_code.co_filename.startswith(root)][-1]
        if frame.f_code.co_name != "<module>":
            path = frame.f_code.co_filename.removeprefix(root)
            journal.write("raised", test, [path, line, _plain(dict(frame.f_locals))])


def _plain(names: dict[str, Any]) -> dict[str, str]:
    with suppress(KeyError, AttributeError):
        attributes = object.__getattribute__(names["self"], "__dict__")
        names |= {f"self.{name}": value for name, value in attributes.items()}
    shown = {}
    for name, value in islice(names.items(), _MOST_NAMES):
        with suppress(_NotPlain):
            shown[name] = _shown(value, _LONGEST)
    return shown


def _shown(value: Any, room: int) -> str:
    kind: type = type(value)
    if kind in (str, bytes):
        kept = max(room, _MOST_ITEMS)
        return repr(value) if len(value) <= kept else f"{value[:kept]!r}... (length {len(value)})"
    if value is None or kind in (bool, float) or (kind is int and value.bit_length() <= 3 * _LONGEST):
        return repr(value)
    if kind not in _BRACKETS:
        raise _NotPlain
    if not value:
        return repr(value)
    parts: list[str] = []
    for item in islice(value.items() if kind is dict else value, _MOST_ITEMS):
        if room <= 0:
            break
        # Each level costs room, so a list that holds itself ends too.
        parts.append(": ".join(_shown(part, room - _MOST_ITEMS) for part in (item if kind is dict else [item])))
        room -= len(parts[-1]) + 2
    opening, closing = tuple(_BRACKETS[kind])
    if len(parts) < len(value):
        return f"{opening}{', '.join([*parts, '...'])}{closing} (length {len(value)})"
    return f"{opening}{', '.join(parts)}{',' if kind is tuple and len(value) == 1 else ''}{closing}"
