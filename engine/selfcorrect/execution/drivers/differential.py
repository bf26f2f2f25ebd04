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

_MAX_CALLS_PER_SOURCE = 40
_MAX_CALLERS = 20
_MAX_EXAMPLES = 100
_NEARBY_CALLS = 200
_SECONDS = {"failing": 0.3, "passing": 0.3, "doctest": 0.1, "default": 0.02, "nearby": 0.02, "unusual": 0.02}
"""Processor time for one call, by its source."""
_MAX_HANGS = 5
HANGS = "never returns"
_SIDE_EFFECT_EVENTS = (
    "socket.", "subprocess.", "shutil.", "sqlite3.connect", "os.system", "os.exec", "os.fork", "os.posix_spawn",
    "os.kill", "os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.chmod", "os.chown", "os.link", "os.symlink",
    "os.truncate",
)  # fmt: skip


class _Hang(BaseException):
    """Raised in a call that has used up its processor time."""


class _SideEffect(BaseException):
    """Raised in a call that tries to write a file, start a program or open a connection."""


class _Probe(NamedTuple):
    """A call to make on both versions, and where its inputs come from, as a key of `_SECONDS`."""

    source: str
    call: RecordedCall


class _Example(NamedTuple):
    example: dict[str, str]
    namespace: dict[str, Any]
    """Shared by the examples of one docstring. They only ever run in a fork."""


class DifferentialTester:
    """Compares the behaviour of an edited function with that of the original.

    Args:
        functions: The project's functions, without those of its tests.
        run: Runs one test, given its id.
        memory: The bytes that each fork may allocate.
    """

    def __init__(self, functions: Sequence[FunctionType], run: Callable[[str], object], memory: int) -> None:
        self._functions, self._run, self._memory = functions, run, memory
        self._original: dict[str, list[Any]] = {}

    def compare(self, patch: Patch, tests: Mapping[str, str], limit: TimeLimit) -> dict[str, Any]:
        """Return how the patched code differs from the original, as the JSON of a `Comparison`, or {} if unknown.

        `tests` maps each test to run to "failing" or "passing", which is how it did before the edit.
        """
        target = patch[0][0]
        callers = self._callers(target)
        examples = _find_doctests([target, *callers])
        reports = run_in_fork(partial(self._record, patch, tests, examples), limit, self._memory).reports
        if not reports:
            return {}
        recorded = [call for part in reports for call in part["calls"]]
        probes, opaque = self._build_probes(recorded, target, callers)
        after = self._run_probes(probes, patch)
        new_probes = {text: probes[text] for text in after if text not in self._original}
        self._original |= self._run_probes(new_probes, patch=[])
        # Run the original again: if it differs from itself, as when it reads the clock, no comparison holds.
        changed = [text for text in after if text in self._original and self._original[text][0] != after[text][0]]
        to_repeat = {text: probes[text] for text in changed[:10] if self._original[text][0] != HANGS}
        again = self._run_probes(to_repeat, patch=[])
        if any(answer not in (HANGS, self._original[text][0]) for text, (answer, _) in again.items()):
            after, opaque = {}, len(probes)
        outcomes = []
        for text, (answer, _) in after.items():
            before, seconds = self._original.get(text, ("", 0))
            source, call = probes[text]
            is_just_slow = answer == HANGS and seconds > _SECONDS[source] / 20
            if answer and not is_just_slow:
                outcomes.append(
                    {"call": text, "source": source, "before": before, "after": answer, "traits": self._traits(call)}
                )
            elif source in ("failing", "passing"):
                opaque += 1
        results = zip(examples, self._passes(examples, []), self._passes(examples, patch))
        reaching = {number for part in reports for number in part.get("examples", ())}
        return {
            "outcomes": outcomes,
            "doctests": [
                {"source": example["source"], "before": before, "after": now}
                for number, ((example, _), before, now) in enumerate(results)
                if number in reaching or before != now
            ],
            "opaque": opaque,
            "missed": reports[0]["missed"],
        }

    def _callers(self, target: FunctionType) -> list[FunctionType]:
        """Return the functions that refer to the target by name, and those that refer to one of them."""
        callers = [target]
        for _ in range(2):
            names = {function.__name__ for function in callers}
            callers += [
                function
                for function in self._functions
                if function not in callers
                and any(names.intersection(code.co_names) for code in walk_code_objects(function.__code__))
            ]
        return callers[1 : _MAX_CALLERS + 1]

    def _record(
        self, patch: Patch, tests: Mapping[str, str], examples: Sequence[_Example], report: ReportValue
    ) -> None:
        apply_patch(patch)
        recorder, calls = CallRecorder(patch[0][0], self._functions), list[tuple[str, str]]()

        def record(source: str, run: Callable[[], object]) -> bool:
            random.seed(0)  # tests with random inputs must give every edit the same ones
            outer, inner = recorder.record(run)
            calls.extend((source, pickled.hex()) for pickled in outer)
            calls.extend(("inner", pickled.hex()) for pickled in inner)
            return bool(outer)

        for test, source in tests.items():
            record(source, partial(self._run, test))
        report({"calls": calls, "missed": recorder.missed})
        calls.clear()
        forbid_side_effects()
        reaching = [index for index, example in enumerate(examples) if record("doctest", partial(_passes, *example))]
        report({"calls": calls, "examples": reaching})

    def _build_probes(
        self, recorded: Sequence[tuple[str, str]], target: FunctionType, callers: Sequence[FunctionType]
    ) -> tuple[dict[str, _Probe], int]:
        """Return the calls to make, by their text, and the number of the tests' calls that cannot be repeated."""
        probes: dict[str, _Probe] = {}
        counts = dict.fromkeys(("inner", *_SECONDS), 0)
        inner, opaque = [], 0

        def add(source: str, call: RecordedCall | None) -> bool:
            text = format_call(self._functions[call.function], call.arguments) if call else ""
            if call and text and text not in probes and (source == "nearby" or counts[source] < _MAX_CALLS_PER_SOURCE):
                probes[text] = _Probe(source, call)
                counts[source] += 1
            return bool(text)

        for source, pickled in dict.fromkeys(map(tuple, recorded)):
            call = _unpickle_call(pickled)
            if source == "inner":
                if call:
                    inner.append(call)
            elif not add(source, call) and source != "doctest":
                opaque += 1
        seeds = [probe.call for probe in probes.values()]
        for call in self._with_defaults([*seeds, *inner], target, callers):
            add("default", call)
        for call in nearby_calls(seeds, _NEARBY_CALLS):
            add("nearby", call)
        for call in edge_case_calls(seeds):
            add("unusual", call)
        return probes, opaque

    def _with_defaults(
        self, calls: Sequence[RecordedCall], target: FunctionType, callers: Sequence[FunctionType]
    ) -> Iterator[RecordedCall]:
        """Yield extra calls that use default arguments: to untested callers of `target`, then variants of `calls`."""
        known = {call.function for call in calls}
        direct = [call for call in calls if self._functions[call.function] is target]
        for caller in callers:
            if (number := self._functions.index(caller)) not in known:
                filled = (_arguments_for_caller(caller, call.arguments) for call in direct[:3])
                yield from (RecordedCall(number, arguments) for arguments in filled if arguments is not None)
        for is_single in (False, True):
            for number, arguments in calls:
                parameters = signature(self._functions[number]).parameters.values()
                defaults = {param.name: param.default for param in parameters if param.default is not param.empty}
                changes = [{name: value} for name, value in defaults.items()] if is_single else [defaults]
                yield from (RecordedCall(number, {**arguments, **change}) for change in changes if change)

    def _traits(self, call: RecordedCall) -> list[str]:
        """Return phrases that say which function is called, and with which options."""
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

    def _run_probes(self, probes: Mapping[str, _Probe], patch: Patch) -> dict[str, list[Any]]:
        """Return the behaviour of each call under `patch`, and the seconds that it took. Stop early if many hang."""

        def work(report: ReportValue) -> None:
            apply_patch(patch)
            effects, hangs = forbid_side_effects(), 0
            for text, (source, call) in probes.items():
                if hangs >= _MAX_HANGS and source in ("default", "nearby", "unusual"):
                    return
                effects.clear()
                started = time.process_time()
                # An original that hangs on the tests' inputs is not waited for each time.
                seconds = _SECONDS["nearby" if hangs and not patch and source == "failing" else source]
                answer = describe_behaviour(self._functions[call.function], call.arguments, seconds)
                hangs += answer == HANGS
                report([text, "" if effects else answer, time.process_time() - started])

        reports = run_in_fork(work, TimeLimit(1, 0), self._memory).reports if probes else []
        return {text: rest for text, *rest in reports}

    def _passes(self, examples: Sequence[_Example], patch: Patch) -> list[bool]:
        def work(report: ReportValue) -> None:
            apply_patch(patch)
            forbid_side_effects()
            for example in examples:
                report(_passes(*example))

        reports = run_in_fork(work, TimeLimit(1, 0), self._memory).reports if examples else []
        return reports + [False] * (len(examples) - len(reports))


def _find_doctests(functions: Sequence[FunctionType]) -> list[_Example]:
    """Return the doctests of these functions, of their classes and of their modules."""
    examples, docstrings = list[_Example](), set()
    for function in functions:
        names = function.__globals__
        owner = names.get(function.__qualname__.partition(".")[0])
        for text in (function.__doc__, owner.__doc__ if isinstance(owner, type) else None, names.get("__doc__")):
            if isinstance(text, str) and text not in docstrings:
                docstrings.add(text)
                namespace = dict(names)
                with contextlib.suppress(ValueError):  # badly indented
                    for parsed in doctest.DocTestParser().get_examples(text):
                        if not parsed.options.get(doctest.SKIP):
                            example = {"source": parsed.source.strip(), "want": parsed.want.strip(), "imports": ""}
                            examples.append(_Example(example, namespace))
    return examples[:_MAX_EXAMPLES]


def _passes(example: dict[str, str], namespace: dict[str, Any]) -> bool:
    try:
        with _cpu_time_limit(5 * _SECONDS["doctest"]):
            return run_example(example, namespace) is None
    except _Hang:
        return False


def _unpickle_call(pickled: str) -> RecordedCall | None:
    try:
        return RecordedCall(*pickle.loads(bytes.fromhex(pickled)))
    except Exception:
        return None


def _arguments_for_caller(caller: FunctionType, callee_arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the caller's defaults, and for its other parameters the callee's arguments of the same name."""
    arguments: dict[str, Any] = {}
    for name, parameter in signature(caller).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            arguments[name] = () if parameter.kind == parameter.VAR_POSITIONAL else {}
        elif parameter.default is not parameter.empty:
            arguments[name] = parameter.default
        elif name in callee_arguments:
            arguments[name] = callee_arguments[name]
        else:
            return None
    return arguments


def forbid_side_effects() -> list[str]:
    """Stop code that writes a file, starts a program or opens a connection. Return a list of the attempts.

    No test asked for these calls, and a return value says too little about such code.
    """
    attempts: list[str] = []

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event.startswith(_SIDE_EFFECT_EVENTS) or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            attempts.append(event)
            raise _SideEffect

    sys.dont_write_bytecode = True
    sys.addaudithook(audit)
    return attempts


@contextlib.contextmanager
def _cpu_time_limit(seconds: float) -> Iterator[None]:
    def on_timeout(*_: object) -> None:
        raise _Hang

    signal.signal(signal.SIGVTALRM, on_timeout)
    TimeLimit(seconds, 2).start()  # its wall-clock limit ends the fork if the exception is swallowed
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def describe_behaviour(function: FunctionType, arguments: Mapping[str, Any], seconds: float) -> str:
    """Describe what the call returns or raises, prints, and does to its arguments, or return "" if that fails."""
    printed = io.StringIO()
    try:
        bound = inspect.BoundArguments(signature(function), pickle.loads(pickle.dumps(arguments)))
        arguments_before = format_value(list(bound.arguments.values()))
    except Exception:
        return ""
    random.seed(0)
    try:
        with _cpu_time_limit(seconds), contextlib.redirect_stdout(printed):
            result = function(*bound.args, **bound.kwargs)
            result = list(islice(result, 200)) if isinstance(result, Iterator) else result
    except (_Hang, MemoryError, RecursionError):
        return HANGS
    except BaseException as error:
        return f"raises {type(error).__name__}"
    try:
        arguments_after = format_value(list(bound.arguments.values()))
        answer = f"returns {format_value(result)}"
    except Exception:
        return ""
    if printed.tell():
        answer += f" and prints {printed.getvalue()!r}"
    if arguments_after != arguments_before:
        answer += f" and leaves its arguments as {arguments_after[1:-1]}"
    return answer[:20_000]
