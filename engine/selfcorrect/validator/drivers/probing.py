"""How hard the tests try an edited function, and what it does with arguments near theirs.

Two edits that pass the same tests and also agree on these are, as far as anyone can tell, the same edit.
"""

from __future__ import annotations

import copy
import dis
import inspect
import random
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import FrameType, FunctionType
from typing import Any

from .forks import Say
from .patching import codes_in

_MOST_CALLS = 12
_PROBES = 150
_MOST_EVENTS = 100_000
_PROBE_SECONDS = 0.02
_MOST_HANGS = 5


class _Hang(BaseException):
    pass


def examine(function: FunctionType, run_tests: Callable[[], object], say: Say) -> None:
    watch = _Watch(function)
    sys.settrace(watch.on_call)
    run_tests()
    sys.settrace(None)
    say({"calls": watch.distinct, "missed": sorted(watch.missed) if watch.events < _MOST_EVENTS else []})
    signal.signal(signal.SIGVTALRM, _give_up)
    answers: dict[str, str] = {}
    for arguments in _near(list(watch.calls.values())):
        if (shown := _shown(arguments)) and (call := f"{function.__name__}({shown[1:-1]})") not in answers:
            answers[call] = _answer(function, arguments)
            if sum(answer == "no answer" for answer in answers.values()) >= _MOST_HANGS:
                break
    say({"answers": {call: answer for call, answer in answers.items() if answer}})


class _Watch:
    def __init__(self, function: FunctionType) -> None:
        self._code = code = function.__code__
        self._codes = set(codes_in(code))
        self._names = code.co_varnames[: code.co_argcount]
        self.missed = {line for each in self._codes for _, line in dis.findlinestarts(each) if line}
        self.missed -= {each.co_firstlineno for each in self._codes}
        self.calls: dict[str, list[Any]] = {}
        self.events = self._opaque = 0

    @property
    def distinct(self) -> int:
        return len(self.calls) + self._opaque

    def on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code is self._code and self.distinct < _MOST_CALLS and not self._is_recursive(frame):
            arguments = [frame.f_locals.get(name) for name in self._names]
            if shown := _shown(arguments):
                self.calls.setdefault(shown, copy.deepcopy(arguments))
            else:
                self._opaque += 1
        return self._on_line if frame.f_code in self._codes and self.events < _MOST_EVENTS else None

    def _is_recursive(self, frame: FrameType | None) -> bool:
        while frame := frame and frame.f_back:
            if frame.f_code is self._code:
                return True
        return False

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        self.missed.discard(frame.f_lineno)
        self.events += 1
        if self.events >= _MOST_EVENTS:
            frame.f_trace_lines = False
        return self._on_line


def _give_up(*_: object) -> None:
    raise _Hang


def _answer(function: FunctionType, arguments: list[Any]) -> str:
    """Empty where it cannot be compared."""
    given = copy.deepcopy(arguments)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _PROBE_SECONDS, _PROBE_SECONDS)
        try:
            result = function(*given)
            result = list(islice(result, 50)) if inspect.isgenerator(result) else result
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except (_Hang, MemoryError):
        return "no answer"
    except BaseException as error:
        return type(error).__name__
    return _shown(given if result is None and given != arguments else result)


def _shown(value: object) -> str:
    """Empty unless it is small, plain data."""
    with suppress(RecursionError, ValueError):
        if _is_plain(value) and len(text := repr(value)) < 1000:
            return text
    return ""


def _is_plain(value: Any) -> bool:
    if type(value) in (list, tuple, set, frozenset, dict):
        return len(value) < 200 and all(map(_is_plain, value.items() if type(value) is dict else value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _near(calls: list[list[Any]]) -> Iterator[list[Any]]:
    """The same for every edit that is called with the same arguments."""
    chance = random.Random(0)
    for _ in range(_PROBES if calls and calls[0] else 0):
        arguments = list(chance.choice(calls))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(arguments))
            arguments[at] = _varied(arguments[at], [each[at] for each in calls], chance)
        yield arguments


def _varied(value: Any, kin: list[Any], chance: random.Random) -> Any:
    """`kin` are the values that the tests put in the same place. It keeps to their kind, and to their sign."""
    kin = [each for each in kin if type(each) is type(value)] or [value]
    if type(value) is bool:
        return not value
    if type(value) in (int, float):
        other = chance.choice((value + 1, value - 1, value + 2, value * 2, value // 2, chance.choice(kin)))
        return other if other > 0 or min(kin) < 0 or other in kin else value
    if type(value) is dict and value:
        key = chance.choice(list(value))
        return {**value, key: _varied(value[key], list(value.values()), chance)}
    if type(value) not in (str, list, tuple) or not (pool := [item for each in kin for item in each]):
        return chance.choice(kin)
    items, at = list(value), chance.randrange(len(value) + 1)
    other = chance.choice(pool) if type(value) is str else _varied(chance.choice(pool), pool, chance)
    items[at : at + chance.randint(0, 1)] = chance.choice(([other], [other], []))
    return "".join(items) if type(value) is str else type(value)(items)
