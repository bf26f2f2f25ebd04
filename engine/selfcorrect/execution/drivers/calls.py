"""Calls of the project's functions as data: recording them while tests run, varying them, and showing them."""

from __future__ import annotations

import dis
import inspect
import pickle
import random
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from .code_patches import walk_code_objects

_MOST_COPIES = 2000
_MOST_EVENTS = 100_000
_LONGEST = 4000
_PLAIN = (bool, int, str, bytes, complex, range, type(None), type)


class RecordedCall(NamedTuple):
    function: int
    """Its position in the list of the project's functions, which is the same in every fork."""
    arguments: dict[str, Any]


@cache
def signature(function: FunctionType) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=False)


def format_value(value: Any, depth: int = 0) -> str:
    """Describe a value so that equal values give equal text. Raises `ValueError` if that cannot be done."""
    kind = type(value)
    if depth > 8 or (kind in (list, tuple, set, frozenset, dict) and len(value) > _LONGEST):
        raise ValueError("too large")
    if kind is float:
        return repr(float(f"{value:.10g}") + 0.0)  # rounding errors are no difference
    if kind in _PLAIN:
        return repr(value)
    if kind is dict:
        return (
            "{"
            + ", ".join(
                f"{format_value(key, depth + 1)}: {format_value(item, depth + 1)}" for key, item in value.items()
            )
            + "}"
        )
    if kind in (list, tuple):
        items = ", ".join(format_value(item, depth + 1) for item in value)
        return f"[{items}]" if kind is list else f"({items}{',' * (len(value) == 1)})"
    if kind in (set, frozenset):
        return "{" + ", ".join(sorted(format_value(item, depth + 1) for item in value)) + "}" if value else "set()"
    return _show_object(value, depth)


def _show_object(value: Any, depth: int) -> str:
    if inspect.isroutine(value):
        return str(value.__qualname__)
    # A class's own repr may hide state, or be the code that is being edited.
    if type(value).__module__.partition(".")[0] not in ("datetime", "decimal", "fractions", "pathlib", "re"):
        _, arguments, *state = value.__reduce_ex__(2)
        state = [list(each) if isinstance(each, Iterator) else each for each in state if each is not None]
        parts = [each for each in arguments if each is not type(value)] + state
        return f"{type(value).__name__}({', '.join(format_value(each, depth + 1) for each in parts)})"
    if re.search(" at 0x", text := repr(value)):
        raise ValueError("no stable text")
    return text


def is_default(parameter: inspect.Parameter, value: object) -> bool:
    try:
        return parameter.default is not parameter.empty and format_value(value) == format_value(parameter.default)
    except Exception:
        return False


def format_call(function: FunctionType, arguments: Mapping[str, Any]) -> str:
    """The call as a programmer would write it, or "" if it cannot be shown."""
    parts: list[str] = []
    try:
        for name, parameter in signature(function).parameters.items():
            if parameter.kind == parameter.VAR_POSITIONAL:
                parts += map(format_value, arguments[name])
            elif parameter.kind == parameter.VAR_KEYWORD:
                parts += (f"{key}={format_value(value)}" for key, value in arguments[name].items())
            elif not is_default(parameter, arguments[name]):
                is_named = parameter.default is not parameter.empty or parameter.kind == parameter.KEYWORD_ONLY
                parts.append(f"{name}=" * is_named + format_value(arguments[name]))
    except Exception:  # a class's __reduce_ex__ can raise anything
        return ""
    text = f"{function.__name__}({', '.join(parts)})"
    return text if len(text) <= _LONGEST else ""


class CallRecorder:
    """Records the calls from a test into the project that reach one function, and the calls of that function."""

    def __init__(self, target: FunctionType, functions: Sequence[FunctionType]) -> None:
        self._target, self._functions = target.__code__, functions
        self._own = set(walk_code_objects(self._target))
        self._numbers: dict[CodeType, int | None] = {}
        for number, function in enumerate(functions):
            # A decorator's wrappers share their code, so a frame does not say which of them runs.
            self._numbers[function.__code__] = None if function.__code__ in self._numbers else number
        self._unreached = {line for each in self._own for _, line in dis.findlinestarts(each) if line}
        self._unreached -= {each.co_firstlineno for each in self._own}
        self._calls = self._lines = self._copies = 0

    @property
    def missed(self) -> list[int]:
        """The lines of the function that no recorded run has reached."""
        return sorted(self._unreached) if self._lines < _MOST_EVENTS else []

    def record(self, run: Callable[[], object]) -> tuple[list[bytes], list[bytes]]:
        """Return the outermost calls and the inner calls, pickled. One that cannot be pickled is empty."""
        entered: dict[FrameType, bytes] = {}
        reaching: dict[FrameType, None] = {}
        inner: list[bytes] = []

        def on_call(frame: FrameType, event: str, _: object) -> Any:
            if self._numbers.get(frame.f_code) is not None and self._calls < _MOST_EVENTS:
                self._calls += 1
                outermost = self._outermost(frame)
                if outermost is frame and frame not in entered:  # a generator is entered at each item
                    entered[frame] = self._copy(frame)
                if frame.f_code is self._target and outermost not in reaching:
                    reaching[outermost] = None
                    inner.extend([] if outermost is frame else [self._copy(frame)])
            return self._on_line if frame.f_code in self._own and self._unreached else None

        sys.settrace(on_call)
        try:
            run()
        finally:
            sys.settrace(None)
        return [entered.get(frame, b"") for frame in reaching], inner

    def _outermost(self, frame: FrameType) -> FrameType:
        caller = frame.f_back
        while caller:
            frame = caller if self._numbers.get(caller.f_code) is not None else frame
            caller = caller.f_back
        return frame

    def _copy(self, frame: FrameType) -> bytes:
        self._copies += 1
        if (number := self._numbers[frame.f_code]) is not None and self._copies <= _MOST_COPIES:
            with suppress(Exception):
                names = signature(self._functions[number]).parameters
                return pickle.dumps((number, {name: frame.f_locals[name] for name in names}))
        return b""

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        self._unreached.discard(frame.f_lineno)
        self._lines += 1
        if not self._unreached or self._lines >= _MOST_EVENTS:
            frame.f_trace_lines = False
        return self._on_line


def nearby_calls(calls: Sequence[RecordedCall], count: int) -> Iterator[RecordedCall]:
    """Calls that differ a little from the given ones. The same calls always give the same."""
    chance = random.Random(0)
    calls = [call for call in calls if call.arguments]
    for _ in range(count if calls else 0):
        function, arguments = chance.choice(calls)
        arguments = dict(arguments)
        for _ in range(chance.choice((1, 1, 2, 3))):
            name = chance.choice(list(arguments))
            others = [each.arguments[name] for each in calls if each.function == function]
            arguments[name] = _varied(arguments[name], others, chance)
        yield RecordedCall(function, arguments)


def edge_case_calls(calls: Sequence[RecordedCall]) -> Iterator[RecordedCall]:
    """Calls with one value of a kind that the tests may never use. Many are invalid, but they tell edits apart."""
    for function, arguments in calls:
        for name, value in arguments.items():
            yield from (RecordedCall(function, {**arguments, name: other}) for other in _extremes(value))


def _extremes(value: Any) -> list[Any]:
    if type(value) is str:
        return [value[:1] + character + value[1:] for character in " 7-Qq"]
    if type(value) in (int, float):
        return [type(value)(0), -value]
    if type(value) in (list, tuple) and value:
        return [type(value)([other, *value[1:]]) for other in _extremes(value[0])]
    return []


def _varied(value: Any, others: list[Any], chance: random.Random) -> Any:
    """`others` are the values that the tests put in the same place. The result keeps to their types and signs."""
    alike = [each for each in others if type(each) is type(value)] or [value]
    if type(value) is bool:
        return not value
    if type(value) in (int, float):
        steps = (value + 1, value - 1, value + chance.randint(2, 9), value * 2, value // 2, chance.choice(alike))
        other = chance.choice(steps)
        return other if other > 0 or min(alike) < 0 or other in alike else value
    if type(value) is dict and value:
        key = chance.choice(list(value))
        return {**value, key: _varied(value[key], list(value.values()), chance)}
    if type(value) not in (str, list, tuple) or not (pool := [item for each in alike for item in each]):
        return chance.choice(others)
    items, at = list(value), chance.randrange(len(value) + 1)
    if type(value) is str:
        other = chance.choice(pool)
    else:
        other = _varied(chance.choice(items[at : at + 1] * len(pool) + pool), pool, chance)
    is_fixed = len(alike) > 1 and len({len(each) for each in alike}) == 1 and type(value) is tuple
    if is_fixed and items:
        items[at % len(items)] = other
    else:
        items[at : at + chance.randint(0, 1)] = chance.choice(([other], [other], []))
    return "".join(items) if type(value) is str else type(value)(items)
