"""Detecting state, such as a cache, that a test leaves in the project's modules and that a later run would see."""

import functools
import os
import sys
from collections import deque
from types import FunctionType, ModuleType
from typing import Any

from .progress_log import module_file

_MAX_OBJECTS = 200_000
_CACHED_FUNCTION = type(functools.cache(int))


def snapshot_module_state(*extra_roots: object) -> list[object]:
    """Return a comparable snapshot of the values that the project's modules and `extra_roots` refer to.

    Objects of other packages' classes are not entered.
    """
    root = os.getcwd() + os.sep
    modules = {name: module for name, module in sys.modules.items() if module_file(module).startswith(root)}
    queue = deque[Any]([*extra_roots, *map(vars, modules.values())])
    visited, snapshot = {id(vars(sys.modules["builtins"]))}, list[object]()
    while queue and len(snapshot) < _MAX_OBJECTS:
        value = queue.popleft()
        kind = type(value)
        if kind in (int, float, str, bytes, bool) or value is None:
            snapshot.append(value)
        elif id(value) not in visited:
            visited.add(id(value))
            snapshot.append(value.cache_info() if kind is _CACHED_FUNCTION else kind)
            queue += _referenced_values(value, kind, modules)
    return snapshot


def _referenced_values(value: Any, kind: type, modules: dict[str, ModuleType]) -> list[object]:
    if issubclass(kind, dict):
        return [part for item in dict.items(value) for part in item]
    if issubclass(kind, (list, tuple, set, deque)):
        return list(value)
    if kind is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)]
        return [value.__defaults__, value.__dict__, *cells] if value.__module__ in modules else []
    is_own = (value if issubclass(kind, type) else kind).__module__ in modules
    return list(getattr(value, "__dict__", {}).values()) if is_own else []
