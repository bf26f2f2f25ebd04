"""Tries many edits against a few tests that are loaded once. It only sifts: no outcome here is a verdict."""

from __future__ import annotations

import gc
import signal
import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

from .code_patches import CodePatcher, Patch, apply_patch
from .differential import DifferentialTester
from .forks import ForkResult, ReportValue, TimeLimit, run_in_fork
from .module_state import snapshot_module_state
from .progress_log import ProgressLog

_SLACK = 4
_RUNS_IN_ONE_FORK = 100


class RunTest(Protocol):
    def __call__(self, test: str, *, alone: bool = False) -> bool:
        """Whether it passes. `alone` shares no set-up with the runs before and after."""


class _Late(BaseException):
    pass


class MutantTester:
    def __init__(self, args: dict[str, Any], run: RunTest, known: Mapping[str, object]) -> None:
        """`known` has each test in order, with the values that it is given."""
        self._args, self._run, self._known, self._journal = args, run, known, ProgressLog()
        self._patcher = CodePatcher(args["sources"], args["frozen"])
        self._prober = DifferentialTester(self._patcher.functions, run, args["memory"])
        gc.freeze()  # or every fork would copy the pages that its collections touch
        self._limits: dict[str, TimeLimit] = {}
        self._stateless: set[str] = set()
        self._failing = [test for test in args["failing"] if test in known and self._fails_unedited(test)]
        self._deadline: float = time.monotonic() + max(args["seconds"], 0.5)

    def run(self) -> None:
        edits, number, found = self._args["edits"], 0, 0
        while self._failing and found < self._args["enough"]:
            if self._failing[0] in self._stateless:
                ended = run_in_fork(partial(self._skim, number), self._limits[self._failing[0]], self._args["memory"])
                number += len(ended.reports)
            if number >= len(edits) or time.monotonic() > self._deadline:
                return
            self._journal.write("start", str(number))
            self._journal.write("trial", str(number), outcome := self._outcome(edits[number]))
            number += 1
            if outcome["outcome"] == "passed":
                found += 1
                self._deadline = min(self._deadline, time.monotonic() + self._args["grace"])

    def _skim(self, first: int, say: ReportValue) -> None:
        """A fork costs more than most tests, so edits share one until an edit deserves a closer look."""
        test, alarms = self._failing[0], list[int]()

        def interrupt(*_: object) -> None:
            alarms.append(1)
            signal.signal(signal.SIGVTALRM, interrupt if len(alarms) < 3 else signal.SIG_DFL)  # it may be caught
            self._limits[test].start()
            raise _Late

        for number, edit in enumerate(self._args["edits"][first : first + _RUNS_IN_ONE_FORK], first):
            if (patch := self._patch(edit)) == [] or time.monotonic() > self._deadline:
                return
            self._journal.write("start", str(number))
            alarms.clear()
            if patch:
                undo = apply_patch(patch)
                signal.signal(signal.SIGVTALRM, interrupt)
                self._limits[test].start()
                if self._run(test, alone=True):
                    return
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                apply_patch(undo)
            self._journal.write("trial", str(number), {"outcome": "late" if alarms else "failed"})
            say(number)

    def _patch(self, edit: dict[str, Any]) -> Patch | None:
        try:
            return self._patcher.patch(edit)
        except (SyntaxError, ValueError):
            return None

    def _outcome(self, edit: dict[str, Any]) -> dict[str, Any]:
        if not (patch := self._patch(edit)):
            return {"outcome": "failed" if patch is None else "unfit"}
        ended = self._tests(patch, self._failing)
        if not any(ended.reports):
            return {"outcome": "late" if ended.timed_out else "failed"}
        if sum(self._tests(patch, self._guards).reports) < len(self._guards):
            return {"outcome": "failed"}
        mended = [test for test, passed in zip(self._failing, ended.reports) if passed]
        if len(mended) == len(self._failing):
            return {"outcome": "passed", "comparison": self._compared(patch, mended)}
        outcome = {"outcome": "late" if ended.timed_out else "partial", "mended": len(mended)}
        return {**outcome, "comparison": self._compared(patch, mended)} if self._args["compare_partial"] else outcome

    def _compared(self, patch: Patch, mended: Sequence[str]) -> dict[str, Any] | None:
        tests = {**dict.fromkeys(mended, "failing"), **dict.fromkeys(self._guards, "passing")}
        limit = TimeLimit(2 + 5 * sum(self._limits[test].processor for test in mended), 10)
        return self._prober.compare(patch, tests, limit) or None

    def _tests(self, patch: Patch, tests: Sequence[str]) -> ForkResult:
        """Whether each passes. A failure ends it, unless it is one of the failing tests after the first."""

        def work(say: ReportValue) -> None:
            apply_patch(patch)
            for test in tests:
                self._limits[test].start()
                say(passed := self._run(test))
                if not passed and test not in self._failing[1:]:
                    return

        if not tests:
            return ForkResult([], timed_out=False)
        return run_in_fork(work, self._limits[tests[0]], self._args["memory"])

    def _fails_unedited(self, test: str) -> bool:
        def work(say: ReportValue) -> None:
            before = snapshot_module_state(self._known[test])
            TimeLimit(self._args["longest"], 0).start()
            say(self._timed(test))
            TimeLimit(1, 0).start()
            say(before == snapshot_module_state(self._known[test]))

        ended = run_in_fork(work, TimeLimit(1, 0), self._args["memory"])
        passed, *took = ended.reports[0] if ended.reports else (False, 0, 0)
        self._limits[test] = self._allowing(TimeLimit(*took))
        self._stateless |= {test} if ended.reports[1:] == [True] or ended.timed_out else set()
        return not passed

    @cached_property
    def _guards(self) -> list[str]:
        """Those that pass here with no edit. One may need a test that is not run, or a process of its own."""
        wanted = {*self._args["guards"], *self._args["failing"]} - set(self._failing)
        tests = [test for test in self._known if test in wanted]

        def work(say: ReportValue) -> None:
            for test in tests:
                say([test, *self._timed(test)])

        said = (
            run_in_fork(work, TimeLimit(self._args["seconds"] / 20 + 0.5, 0), self._args["memory"]).reports
            if tests
            else []
        )
        self._limits |= {test: self._allowing(TimeLimit(*took)) for test, _, *took in said}
        return [test for test, passed, *_ in said if passed]

    def _timed(self, test: str) -> tuple[bool, float, float]:
        before = TimeLimit.used()
        passed, after = self._run(test), TimeLimit.used()
        return passed, after.processor - before.processor, after.clock - before.clock

    def _allowing(self, took: TimeLimit) -> TimeLimit:
        return TimeLimit(self._args["patience"] + _SLACK * took.processor, _SLACK * took.clock)
