"""Calls of the project's functions as data: recording them while tests run, varying them, and formatting them."""

from __future__ import annotations

import dis
import inspect
import pickle
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from .code_patches import walk_code_objects

_MAX_PICKLED_CALLS = 2000
_MAX_EVENTS = 100_000
_MAX_LENGTH = 4000
_PLAIN_TYPES = (bool, int, str, bytes, complex, range, type(None), type)


class RecordedCall(NamedTuple):
    """A call of one of the project's functions, with its arguments by name."""

    function: int
    """The function's index in the list of the project's functions, which is the same in every fork."""
    arguments: dict[str, Any]


@cache
def signature(function: FunctionType) -> inspect.Signature:
    """Return the function's own signature, not that of a function that it wraps."""
    return inspect.signature(function, follow_wrapped=False)


def format_value(value: Any, depth: int = 0) -> str:
    """Describe a value so that equal values give equal text. Raises `ValueError` if that cannot be done."""
    kind = type(value)
    if depth > 8 or (kind in (list, tuple, set, frozenset, dict) and len(value) > _MAX_LENGTH):
        raise ValueError("too large")
    if kind is float:
        return repr(float(f"{value:.10g}") + 0.0)  # rounding errors are no difference
    if kind in _PLAIN_TYPES:
        return repr(value)
    if kind is dict:
        pairs = (f"{format_value(key, depth + 1)}: {format_value(item, depth + 1)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if kind in (list, tuple):
        items = ", ".join(format_value(item, depth + 1) for item in value)
        if kind is list:
            return f"[{items}]"
        return f"({items},)" if len(value) == 1 else f"({items})"
    if kind in (set, frozenset):
        return "{" + ", ".join(sorted(format_value(item, depth + 1) for item in value)) + "}" if value else "set()"
    return _format_object(value, depth)


def _format_object(value: Any, depth: int) -> str:
    if inspect.isroutine(value):
        return str(value.__qualname__)
    # A class's own repr may hide state, or be the code that is being edited.
    if type(value).__module__.partition(".")[0] not in ("datetime", "decimal", "fractions", "pathlib", "re"):
        _, arguments, *state = value.__reduce_ex__(2)
        state = [list(part) if isinstance(part, Iterator) else part for part in state if part is not None]
        parts = [part for part in arguments if part is not type(value)] + state
        return f"{type(value).__name__}({', '.join(format_value(part, depth + 1) for part in parts)})"
    text = repr(value)
    if " at 0x" in text:
        raise ValueError("no stable text")
    return text


def is_default(parameter: inspect.Parameter, value: object) -> bool:
    """Return whether `value` equals the parameter's default, compared by `format_value`."""
    try:
        return parameter.default is not parameter.empty and format_value(value) == format_value(parameter.default)
    except Exception:
        return False


def format_call(function: FunctionType, arguments: Mapping[str, Any]) -> str:
    """Return the call as a programmer would write it, or "" if it cannot be formatted."""
    parts: list[str] = []
    try:
        for name, parameter in signature(function).parameters.items():
            if parameter.kind == parameter.VAR_POSITIONAL:
                parts += map(format_value, arguments[name])
            elif parameter.kind == parameter.VAR_KEYWORD:
                parts += (f"{key}={format_value(value)}" for key, value in arguments[name].items())
            elif not is_default(parameter, arguments[name]):
                is_named = parameter.default is not parameter.empty or parameter.kind == parameter.KEYWORD_ONLY
                value_text = format_value(arguments[name])
                parts.append(f"{name}={value_text}" if is_named else value_text)
    except Exception:  # a class's __reduce_ex__ can raise anything
        return ""
    text = f"{function.__name__}({', '.join(parts)})"
    return text if len(text) <= _MAX_LENGTH else ""


class CallRecorder:
    """Records the calls from a test into the project that reach one function, and the calls of that function."""

    def __init__(self, target: FunctionType, functions: Sequence[FunctionType]) -> None:
        self._target, self._functions = target.__code__, functions
        self._target_code_objects = set(walk_code_objects(self._target))
        self._numbers: dict[CodeType, int | None] = {}
        for number, function in enumerate(functions):
            # A decorator's wrappers share their code, so a frame does not say which of them runs.
            self._numbers[function.__code__] = None if function.__code__ in self._numbers else number
        self._unreached = {line for code in self._target_code_objects for _, line in dis.findlinestarts(code) if line}
        self._unreached -= {code.co_firstlineno for code in self._target_code_objects}
        self._calls = self._lines = self._pickled_calls = 0

    @property
    def missed(self) -> list[int]:
        """The lines of the function that no recorded run has reached."""
        return sorted(self._unreached) if self._lines < _MAX_EVENTS else []

    def record(self, run: Callable[[], object]) -> tuple[list[bytes], list[bytes]]:
        """Call `run`, and return the outermost calls that reached the target and the target's own calls within them.

        The calls are pickled. One that cannot be pickled is empty.
        """
        entered: dict[FrameType, bytes] = {}
        reaching: dict[FrameType, None] = {}
        inner: list[bytes] = []

        def on_call(frame: FrameType, event: str, _: object) -> Any:
            if self._numbers.get(frame.f_code) is not None and self._calls < _MAX_EVENTS:
                self._calls += 1
                outermost = self._outermost(frame)
                if outermost is frame and frame not in entered:  # a generator is entered at each item
                    entered[frame] = self._pickle_call(frame)
                if frame.f_code is self._target and outermost not in reaching:
                    reaching[outermost] = None
                    if outermost is not frame:
                        inner.append(self._pickle_call(frame))
            return self._on_line if frame.f_code in self._target_code_objects and self._unreached else None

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

    def _pickle_call(self, frame: FrameType) -> bytes:
        self._pickled_calls += 1
        if (number := self._numbers[frame.f_code]) is not None and self._pickled_calls <= _MAX_PICKLED_CALLS:
            with suppress(Exception):
                names = signature(self._functions[number]).parameters
                return pickle.dumps((number, {name: frame.f_locals[name] for name in names}))
        return b""

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        self._unreached.discard(frame.f_lineno)
        self._lines += 1
        if not self._unreached or self._lines >= _MAX_EVENTS:
            frame.f_trace_lines = False
        return self._on_line


def nearby_calls(calls: Sequence[RecordedCall], count: int) -> Iterator[RecordedCall]:
    """Yield `count` calls that differ a little from the given ones. The result is deterministic."""
    rng = random.Random(0)
    calls = [call for call in calls if call.arguments]
    for _ in range(count if calls else 0):
        function, arguments = rng.choice(calls)
        arguments = dict(arguments)
        for _ in range(rng.choice((1, 1, 2, 3))):
            name = rng.choice(list(arguments))
            others = [call.arguments[name] for call in calls if call.function == function and name in call.arguments]
            arguments[name] = _vary(arguments[name], others, rng)
        yield RecordedCall(function, arguments)


def edge_case_calls(calls: Sequence[RecordedCall]) -> Iterator[RecordedCall]:
    """Yield the calls with one argument replaced by an edge case, such as zero.

    Many of them are invalid, but they tell edits apart.
    """
    for function, arguments in calls:
        for name, value in arguments.items():
            yield from (RecordedCall(function, {**arguments, name: other}) for other in _edge_values(value))


def _edge_values(value: Any) -> list[Any]:
    if type(value) is str:
        return [value[:1] + character + value[1:] for character in " 7-Qq"]
    if type(value) in (int, float):
        return [type(value)(0), -value]
    if type(value) in (list, tuple) and value:
        return [type(value)([other, *value[1:]]) for other in _edge_values(value[0])]
    return []


def _vary(value: Any, others: list[Any], rng: random.Random) -> Any:
    """Return a value near `value`, with the types and signs of `others`, which the tests pass in the same place."""
    same_type = [example for example in others if type(example) is type(value)] or [value]
    if type(value) is bool:
        return not value
    if type(value) in (int, float):
        steps = (value + 1, value - 1, value + rng.randint(2, 9), value * 2, value // 2, rng.choice(same_type))
        other = rng.choice(steps)
        return other if other > 0 or min(same_type) < 0 or other in same_type else value
    if type(value) is dict and value:
        key = rng.choice(list(value))
        return {**value, key: _vary(value[key], list(value.values()), rng)}
    pool = [item for example in same_type for item in example] if type(value) in (str, list, tuple) else []
    if not pool:
        return rng.choice(others)
    items, index = list(value), rng.randrange(len(value) + 1)
    if type(value) is str:
        other = rng.choice(pool)
    else:
        other = _vary(rng.choice(items[index : index + 1] * len(pool) + pool), pool, rng)
    is_fixed = len(same_type) > 1 and len({len(example) for example in same_type}) == 1 and type(value) is tuple
    if is_fixed and items:
        items[index % len(items)] = other
    else:
        items[index : index + rng.randint(0, 1)] = rng.choice(([other], [other], []))
    return "".join(items) if type(value) is str else type(value)(items)
