"""Whether a test leaves anything behind in the project's modules, such as a cache, that a later run would see."""

import functools
import os
import sys
from collections import deque
from types import FunctionType, ModuleType
from typing import Any

from .progress_log import module_file

_MOST_OBJECTS = 200_000
_CACHE = type(functools.cache(int))


def snapshot_module_state(*more: object) -> list[object]:
    """Of all that can be reached from those modules, and from `more`, without entering other people's code."""
    root = os.getcwd() + os.sep
    modules = {name: each for name, each in sys.modules.items() if module_file(each).startswith(root)}
    waiting = deque[Any]([*more, *map(vars, modules.values())])
    seen, marks = {id(vars(sys.modules["builtins"]))}, list[object]()
    while waiting and len(marks) < _MOST_OBJECTS:
        kind = type(value := waiting.popleft())
        if kind in (int, float, str, bytes, bool) or value is None:
            marks.append(value)
        elif id(value) not in seen:
            seen.add(id(value))
            marks.append(value.cache_info() if kind is _CACHE else kind)
            waiting += _parts(value, kind, modules)
    return marks


def _parts(value: Any, kind: type, modules: dict[str, ModuleType]) -> list[object]:
    if issubclass(kind, dict):
        return [part for item in dict.items(value) for part in item]
    if issubclass(kind, (list, tuple, set, deque)):
        return list(value)
    if kind is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)]
        return [value.__defaults__, value.__dict__, *cells] if value.__module__ in modules else []
    is_own = (value if issubclass(kind, type) else kind).__module__ in modules
    return list(getattr(value, "__dict__", {}).values()) if is_own else []
