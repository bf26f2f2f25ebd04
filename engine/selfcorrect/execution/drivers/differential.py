"""Runs an edited function and the original on the same inputs, and reports what each of them gives.

The inputs come from the tests, from doctests, from default arguments, and from small changes to all of those.
"""

from __future__ import annotations

import contextlib
import doctest
import inspect
import io
import os
import pickle
import random
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple

from .calls import (
    CallRecorder,
    RecordedCall,
    edge_case_calls,
    format_call,
    format_value,
    is_default,
    nearby_calls,
    signature,
)
from .code_patches import Patch, apply_patch, walk_code_objects
from .forks import ReportValue, TimeLimit, run_in_fork
from .run_examples import run_example

_MOST_CALLS = 40
"""Of each source."""
_MOST_CALLERS = 20
_MOST_EXAMPLES = 100
_NEARBY = 200
_SECONDS = {"failing": 0.3, "passing": 0.3, "doctest": 0.1, "default": 0.02, "nearby": 0.02, "unusual": 0.02}
"""Processor time for one call, by its source."""
_MOST_HANGS = 5
_HANGS = "never returns"
_EFFECTS = (
    "socket.", "subprocess.", "shutil.", "sqlite3.connect", "os.system", "os.exec", "os.fork", "os.posix_spawn",
    "os.kill", "os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.chmod", "os.chown", "os.link", "os.symlink",
    "os.truncate",
)  # fmt: skip


class _Hang(BaseException):
    pass


class _Effect(BaseException):
    pass


class _Probe(NamedTuple):
    source: str
    call: RecordedCall


class DifferentialTester:
    def __init__(self, functions: Sequence[FunctionType], run: Callable[[str], object], memory: int) -> None:
        """`functions` are those of the project, without its tests. `run` runs one test."""
        self._functions, self._run, self._memory = functions, run, memory
        self._original: dict[str, list[Any]] = {}

    def compare(self, patch: Patch, tests: Mapping[str, str], limit: TimeLimit) -> dict[str, Any]:
        """`tests` says of each test whether it is "failing" or "passing". The result is a `Comparison` as JSON."""
        target = patch[0][0]
        callers = self._callers(target)
        examples = _examples([target, *callers])
        said = run_in_fork(partial(self._record, patch, tests, examples), limit, self._memory).reports
        if not said:
            return {}
        recorded = [each for part in said for each in part["calls"]]
        probes, opaque = self._probes(recorded, target, callers)
        after = self._answers(probes, patch)
        self._original |= self._answers({text: probes[text] for text in after if text not in self._original}, [])
        # A function that reads the clock differs from itself.
        changed = [text for text in after if text in self._original and self._original[text][0] != after[text][0]]
        again = self._answers({text: probes[text] for text in changed[:10] if self._original[text][0] != _HANGS}, [])
        if any(answer not in (_HANGS, self._original[text][0]) for text, (answer, _) in again.items()):
            after, opaque = {}, len(probes)
        outcomes = []
        for text, (answer, _) in after.items():
            before, took = self._original.get(text, ("", 0))
            source, call = probes[text]
            is_just_slow = answer == _HANGS and took > _SECONDS[source] / 20
            if answer and not is_just_slow:
                outcomes.append(
                    {"call": text, "source": source, "before": before, "after": answer, "traits": self._traits(call)}
                )
            elif source in ("failing", "passing"):
                opaque += 1
        results = zip(examples, self._passes(examples, []), self._passes(examples, patch))
        reaching = {number for part in said for number in part.get("examples", ())}
        return {
            "outcomes": outcomes,
            "doctests": [
                {"source": example["source"], "before": before, "after": now}
                for number, ((example, _), before, now) in enumerate(results)
                if number in reaching or before != now
            ],
            "opaque": opaque,
            "missed": said[0]["missed"],
        }

    def _callers(self, target: FunctionType) -> list[FunctionType]:
        """The functions that name the target, and those that name one of them."""
        found = [target]
        for _ in range(2):
            names = {each.__name__ for each in found}
            found += [
                each
                for each in self._functions
                if each not in found
                and any(names.intersection(code.co_names) for code in walk_code_objects(each.__code__))
            ]
        return found[1 : _MOST_CALLERS + 1]

    def _record(self, patch: Patch, tests: Mapping[str, str], examples: Sequence[_Example], say: ReportValue) -> None:
        apply_patch(patch)
        recorder, calls = CallRecorder(patch[0][0], self._functions), list[tuple[str, str]]()

        def record(source: str, run: Callable[[], object]) -> bool:
            random.seed(0)  # tests with random inputs must give every edit the same ones
            outer, inner = recorder.record(run)
            calls.extend([(source, each.hex()) for each in outer] + [("inner", each.hex()) for each in inner])
            return bool(outer)

        for test, source in tests.items():
            record(source, partial(self._run, test))
        say({"calls": calls, "missed": recorder.missed})
        calls.clear()
        _forbid_effects()
        reaching = [number for number, each in enumerate(examples) if record("doctest", partial(_passes, *each))]
        say({"calls": calls, "examples": reaching})

    def _probes(
        self, recorded: Sequence[tuple[str, str]], target: FunctionType, callers: Sequence[FunctionType]
    ) -> tuple[dict[str, _Probe], int]:
        """The calls to make, by their text, and how many of the tests' calls cannot be made again."""
        probes: dict[str, _Probe] = {}
        counts = dict.fromkeys(("inner", *_SECONDS), 0)
        inner, opaque = [], 0

        def add(source: str, call: RecordedCall | None) -> bool:
            text = format_call(self._functions[call.function], call.arguments) if call else ""
            if call and text and text not in probes and (source == "nearby" or counts[source] < _MOST_CALLS):
                probes[text] = _Probe(source, call)
                counts[source] += 1
            return bool(text)

        for source, pickled in dict.fromkeys(map(tuple, recorded)):
            call = _unpickled(pickled)
            if source == "inner":
                inner += [call] if call else []
            elif not add(source, call) and source != "doctest":
                opaque += 1
        seeds = [probe.call for probe in probes.values()]
        for call in self._with_defaults([*seeds, *inner], target, callers):
            add("default", call)
        for call in nearby_calls(seeds, _NEARBY):
            add("nearby", call)
        for call in edge_case_calls(seeds):
            add("unusual", call)
        return probes, opaque

    def _with_defaults(
        self, calls: Sequence[RecordedCall], target: FunctionType, callers: Sequence[FunctionType]
    ) -> Iterator[RecordedCall]:
        """Calls of the callers with only their required arguments; then each call with optional ones left out."""
        known = {call.function for call in calls}
        direct = [call for call in calls if self._functions[call.function] is target]
        for caller in callers:
            if (number := self._functions.index(caller)) not in known:
                filled = (_borrowing(caller, call.arguments) for call in direct[:3])
                yield from (RecordedCall(number, arguments) for arguments in filled if arguments is not None)
        for is_single in (False, True):
            for number, arguments in calls:
                parameters = signature(self._functions[number]).parameters.values()
                defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
                changes = [{name: value} for name, value in defaults.items()] if is_single else [defaults]
                yield from (RecordedCall(number, {**arguments, **change}) for change in changes if change)

    def _traits(self, call: RecordedCall) -> list[str]:
        """What kind of call it is: of which function, and with which options."""
        function = self._functions[call.function]
        traits = [f"of {function.__name__}()"]
        for name, parameter in signature(function).parameters.items():
            value = call.arguments[name]
            if is_default(parameter, value):
                traits.append(f"with the default `{name}`")
            elif value is None or isinstance(value, bool):
                traits.append(f"with `{name}={value}`")
            elif parameter.default is not parameter.empty:
                traits.append(f"with a value for `{name}`")
        return traits

    def _answers(self, probes: Mapping[str, _Probe], patch: Patch) -> dict[str, list[Any]]:
        """What each call gives, and the seconds that it takes. It stops early if many calls hang."""

        def work(say: ReportValue) -> None:
            apply_patch(patch)
            effects, hangs = _forbid_effects(), 0
            for text, (source, call) in probes.items():
                if hangs >= _MOST_HANGS and source in ("default", "nearby", "unusual"):
                    return
                effects.clear()
                started = time.process_time()
                # An original that hangs on the tests' inputs is not waited for each time.
                seconds = _SECONDS["nearby" if hangs and not patch and source == "failing" else source]
                answer = _answer(self._functions[call.function], call.arguments, seconds)
                hangs += answer == _HANGS
                say([text, "" if effects else answer, time.process_time() - started])

        said = run_in_fork(work, TimeLimit(1, 0), self._memory).reports if probes else []
        return {text: rest for text, *rest in said}

    def _passes(self, examples: Sequence[_Example], patch: Patch) -> list[bool]:
        def work(say: ReportValue) -> None:
            apply_patch(patch)
            _forbid_effects()
            for example in examples:
                say(_passes(*example))

        said = run_in_fork(work, TimeLimit(1, 0), self._memory).reports if examples else []
        return said + [False] * (len(examples) - len(said))


class _Example(NamedTuple):
    example: dict[str, str]
    namespace: dict[str, Any]
    """Shared by the examples of one docstring. They only ever run in a fork."""


def _examples(functions: Sequence[FunctionType]) -> list[_Example]:
    """The doctests of these functions, of their classes and of their modules."""
    found, seen = list[_Example](), set()
    for function in functions:
        names = function.__globals__
        owner = names.get(function.__qualname__.partition(".")[0])
        for text in (function.__doc__, owner.__doc__ if isinstance(owner, type) else None, names.get("__doc__")):
            if isinstance(text, str) and text not in seen:
                seen.add(text)
                namespace = dict(names)
                with contextlib.suppress(ValueError):  # badly indented
                    for each in doctest.DocTestParser().get_examples(text):
                        if not each.options.get(doctest.SKIP):
                            example = {"source": each.source.strip(), "want": each.want.strip(), "imports": ""}
                            found.append(_Example(example, namespace))
    return found[:_MOST_EXAMPLES]


def _passes(example: dict[str, str], namespace: dict[str, Any]) -> bool:
    try:
        with _within(5 * _SECONDS["doctest"]):
            return run_example(example, namespace) is None
    except _Hang:
        return False


def _unpickled(pickled: str) -> RecordedCall | None:
    try:
        return RecordedCall(*pickle.loads(bytes.fromhex(pickled)))
    except Exception:
        return None


def _borrowing(caller: FunctionType, given: Mapping[str, Any]) -> dict[str, Any] | None:
    """Arguments for a caller: its defaults, and for the rest those given to its callee under the same name."""
    arguments: dict[str, Any] = {}
    for name, parameter in signature(caller).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            arguments[name] = () if parameter.kind == parameter.VAR_POSITIONAL else {}
        elif parameter.default is not parameter.empty:
            arguments[name] = parameter.default
        elif name in given:
            arguments[name] = given[name]
        else:
            return None
    return arguments


def _forbid_effects() -> list[str]:
    """Stop code that writes a file, starts a program or opens a connection. The list gets each attempt.

    No test asked for these calls, and a return value says too little about such code.
    """
    attempts: list[str] = []

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith(_EFFECTS) or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            attempts.append(event)
            raise _Effect

    sys.dont_write_bytecode = True
    sys.addaudithook(audit)
    return attempts


@contextlib.contextmanager
def _within(seconds: float) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise _Hang

    signal.signal(signal.SIGVTALRM, give_up)
    TimeLimit(seconds, 2).start()  # its clock ends the fork if the exception is swallowed
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _answer(function: FunctionType, arguments: Mapping[str, Any], seconds: float) -> str:
    """What the call returns or raises, prints, and does to its arguments. Empty if that cannot be shown."""
    printed = io.StringIO()
    try:
        bound = inspect.BoundArguments(signature(function), pickle.loads(pickle.dumps(arguments)))
        given = format_value(list(bound.arguments.values()))
    except Exception:
        return ""
    random.seed(0)
    try:
        with _within(seconds), contextlib.redirect_stdout(printed):
            result = function(*bound.args, **bound.kwargs)
            result = list(islice(result, 200)) if isinstance(result, Iterator) else result
    except (_Hang, MemoryError, RecursionError):
        return _HANGS
    except BaseException as error:
        return f"raises {type(error).__name__}"
    try:
        left = format_value(list(bound.arguments.values()))
        answer = f"returns {format_value(result)}"
    except Exception:
        return ""
    answer += f" and prints {printed.getvalue()!r}" if printed.tell() else ""
    return (answer + (f" and leaves its arguments as {left[1:-1]}" if left != given else ""))[:20_000]
