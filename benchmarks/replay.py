"""Runs in the sandbox, on the project's Python: records the calls that tests make to some functions, and replays them.

`python replay.py record` runs the tests, and saves the recorded calls and variations of them in `calls.pickle`.
`python replay.py replay` makes those calls, and saves what each did in `outcomes.json`.
Both read `functions.json`, which gives each function's name, file, first line and the lines that are of interest.
"""

from __future__ import annotations

import gc
import importlib
import inspect
import json
import os
import pickle
import random
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

OPAQUE = "<opaque>"
"""Stands for a value that cannot be compared, such as a function."""

_RECORDED_CALLS = 40
_VARIED_CALLS = 1000
_CALL_SECONDS = 0.5
_EDGE_VALUES: tuple[object, ...] = (None, 0, 1, -1, 2, 0.5, True, False, "", "a", " ", [], ())


class _Timeout(BaseException):
    pass


class Function:
    """A function under comparison, with the calls that were seen."""

    def __init__(self, name: str, code_name: str, path: str, first_line: int, lines: list[int]) -> None:
        self.name, self.lines = name, set(lines)
        self.place = (os.path.realpath(path), first_line, code_name)
        self.module = ""
        self.calls: dict[bytes, set[int]] = {}
        """Pickled arguments, and which of `lines` the call ran."""

    def has_code(self, code: CodeType) -> bool:
        path, line, name = self.place
        return code.co_firstlineno == line and code.co_name == name and os.path.realpath(code.co_filename) == path


def _parameters(code: CodeType) -> tuple[str, ...]:
    starred = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def _record(functions: list[Function]) -> bytes:
    import pytest

    by_line = {function.place[1] for function in functions}

    def on_call(frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code.co_firstlineno not in by_line:
            return None
        for function in (each for each in functions if each.has_code(frame.f_code)):
            with suppress(Exception):  # arguments that cannot be pickled are not compared
                call = pickle.dumps({name: frame.f_locals[name] for name in _parameters(frame.f_code)})
                function.module = frame.f_globals["__name__"]
                function.calls.setdefault(call, set())
                return _line_tracer(function, call)
        return None

    sys.settrace(on_call)
    pytest.main(["-q", "--maxfail=0", "--continue-on-collection-errors", "-p", "no:cacheprovider"])
    sys.settrace(None)
    return pickle.dumps({each.name: (each.module, list(_with_variations(each.calls))) for each in functions})


def _line_tracer(function: Function, call: bytes) -> Any:
    def on_line(frame: FrameType, event: str, _: object) -> Any:
        if event == "line" and frame.f_lineno in function.lines:
            function.calls.setdefault(call, set()).add(frame.f_lineno)
        return on_line

    return on_line


def _with_variations(calls: dict[bytes, set[int]]) -> Iterator[bytes]:
    """Yield samples of the calls that did and did not run the lines of interest, then random variations."""
    rng = random.Random(0)
    groups = [[call for call in calls if bool(calls[call]) is reached] for reached in (True, False)]
    groups = [rng.sample(group, min(len(group), _RECORDED_CALLS)) for group in groups if group]
    recorded = [call for group in groups for call in group]
    yield from recorded
    for _ in range(_VARIED_CALLS if recorded else 0):
        with suppress(Exception):  # some objects do not survive pickling
            arguments, other = pickle.loads(rng.choice(rng.choice(groups))), pickle.loads(rng.choice(recorded))
            for name in rng.choices(list(arguments), k=rng.randint(1, 2)):
                keeps_type = name in ("self", "cls") or rng.random() < 0.2
                arguments[name] = other[name] if keeps_type else _varied(arguments[name], rng)
            yield pickle.dumps(arguments)


def _varied(value: Any, rng: random.Random) -> Any:
    if rng.random() < 0.15:
        return rng.choice(_EDGE_VALUES)
    if type(value) is bool:
        return not value
    if type(value) in (int, float):
        scale = 10 ** rng.randint(1, 9)
        return rng.choice((value + 1, value - 1, -value, value * 2, value // 2, value * scale, value / scale))
    if type(value) is dict and value:
        key = rng.choice(list(value))
        return {**value, key: _varied(value[key], rng)}
    if type(value) in (str, bytes, list, tuple) and value:
        at = rng.randrange(len(value))
        item = value[at : at + 1]
        if type(value) is str:
            other = rng.choice(" \n-_.,:/0a9Zé")
        else:
            other = item if type(value) is bytes else type(value)([_varied(value[at], rng)])
        middle = rng.choice((item[:0], item * 2, other, other + item, item + other))
        return rng.choice((value[:at], value[at:], *[value[:at] + middle + value[at + 1 :]] * 4))
    return rng.choice(_EDGE_VALUES)


def _replay(function: Function, module: str, calls: list[bytes]) -> Iterator[tuple[str, str, bool, list[int]]]:
    """Yield for each call: its arguments, its outcome, whether it returned, and the lines of interest that it ran."""
    importlib.import_module(module)
    found = [each for each in gc.get_objects() if type(each) is FunctionType and function.has_code(each.__code__)]
    if len(found) != 1:  # a closure, which cannot be called on its own
        return

    def on_call(frame: FrameType, event: str, _: object) -> Any:
        return _line_tracer(function, call) if frame.f_code is found[0].__code__ else None

    for call in dict.fromkeys(calls):
        shown, returned = "", False
        signal.setitimer(signal.ITIMER_VIRTUAL, _CALL_SECONDS)
        try:
            arguments = pickle.loads(call)
            shown = _describe(pickle.loads(call))  # a copy, because describing an iterator consumes it
            sys.settrace(on_call)
            outcome, returned = _describe(_call(found[0], arguments)), True
            if (after := _describe(arguments)) != shown:
                outcome += f", leaving {after}"
        except BaseException as error:
            outcome = f"raises {type(error).__name__}"
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            sys.settrace(None)
        yield shown, outcome, returned, sorted(function.calls.get(call, ()))


def _call(function: FunctionType, arguments: dict[str, Any]) -> object:
    signature = inspect.signature(function, follow_wrapped=False)
    bound = signature.bind_partial()
    bound.arguments.update(arguments)
    return function(*bound.args, **bound.kwargs)


def _describe(value: Any, depth: int = 0) -> str:
    """Return a value's type and state as text, without memory addresses. Iterators are consumed."""
    if isinstance(value, type):
        return value.__qualname__
    if depth > 8 or inspect.isroutine(value):
        return OPAQUE
    if isinstance(value, Iterator):
        return f"iter({_describe(list(islice(value, 100)), depth + 1)})"
    if type(value) is dict:
        return "{" + ", ".join(f"{key!r}: {_describe(item, depth + 1)}" for key, item in value.items()) + "}"
    if type(value) in (list, tuple):
        items = ", ".join(_describe(item, depth + 1) for item in value)
        return f"[{items}]" if type(value) is list else f"({items})"
    state = getattr(value, "__dict__", None)
    if state is None and " at 0x" in repr(value):
        return OPAQUE
    return re.sub(r" at 0x\w+", "", repr(value)) + (_describe(state, depth + 4) if state else "")


def _time_out(*_: object) -> None:
    raise _Timeout


def main() -> None:
    tools, out = Path(os.environ["SANDBOX_TOOLS"]), Path(os.environ["SANDBOX_OUT"])
    sys.path[:1] = [os.path.abspath("."), os.path.abspath("src")]
    functions = [Function(**each) for each in json.loads((tools / "functions.json").read_text())]
    if sys.argv[1] == "record":
        (out / "calls.pickle").write_bytes(_record(functions))
        return
    signal.signal(signal.SIGVTALRM, _time_out)
    calls = pickle.loads((tools / "calls.pickle").read_bytes())
    outcomes = {each.name: list(_replay(each, *calls[each.name])) for each in functions if calls[each.name][1]}
    (out / "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main()
