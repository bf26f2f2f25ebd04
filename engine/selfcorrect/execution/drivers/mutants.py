"""Trying many edits against a few tests that are loaded once.

This only filters edits: the validator judges those that pass here.
"""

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

_TIME_FACTOR = 4
_RUNS_IN_ONE_FORK = 100


class RunTest(Protocol):
    """A function that runs one test."""

    def __call__(self, test: str, *, alone: bool = False) -> bool:
        """Return whether the test passes. With `alone`, it leaves nothing set up for the next run."""


class _Timeout(BaseException):
    pass


class MutantTester:
    """Tries each edit in a fork, and writes its outcome to the progress log.

    Args:
        args: The edits, the tests and the limits, as the host's edit search sends them.
        run: Runs one test.
        test_parameters: Each test, in order, with the parameter values that it is given.
    """

    def __init__(self, args: dict[str, Any], run: RunTest, test_parameters: Mapping[str, object]) -> None:
        self._args = args
        self._run = run
        self._test_parameters = test_parameters
        self._progress = ProgressLog()
        self._patcher = CodePatcher(args["sources"], args["frozen"])
        self._differential = DifferentialTester(self._patcher.functions, run, args["memory"])
        gc.freeze()  # or every fork would copy the pages that its collections touch
        self._limits: dict[str, TimeLimit] = {}
        self._stateless: set[str] = set()
        self._failing = [test for test in args["failing"] if test in test_parameters and self._fails_unedited(test)]
        self._deadline: float = time.monotonic() + max(args["seconds"], 0.5)

    def run(self) -> None:
        """Try the edits in order, until enough have passed or the time is up."""
        edits, number, passed_count = self._args["edits"], 0, 0
        while self._failing and passed_count < self._args["enough"]:
            if self._failing[0] in self._stateless:
                work, limit = partial(self._reject_in_one_fork, number), self._limits[self._failing[0]]
                number += len(run_in_fork(work, limit, self._args["memory"]).reports)
            if number >= len(edits) or time.monotonic() > self._deadline:
                return
            self._progress.write("start", str(number))
            outcome = self._outcome(edits[number])
            self._progress.write("trial", str(number), outcome)
            number += 1
            if outcome["outcome"] == "passed":
                passed_count += 1
                self._deadline = min(self._deadline, time.monotonic() + self._args["grace"])

    def _reject_in_one_fork(self, first: int, report: ReportValue) -> None:
        """Try edits from index `first` on the first failing test. Report those that fail; stop at one that may pass.

        A fork costs more than most tests, so these edits share one.
        """
        test, alarms = self._failing[0], list[int]()

        def interrupt(*_: object) -> None:
            alarms.append(1)
            signal.signal(signal.SIGVTALRM, interrupt if len(alarms) < 3 else signal.SIG_DFL)  # tests may catch it
            self._limits[test].start()
            raise _Timeout

        for number, edit in enumerate(self._args["edits"][first : first + _RUNS_IN_ONE_FORK], first):
            patch = self._patch(edit)
            if patch == [] or time.monotonic() > self._deadline:
                return
            self._progress.write("start", str(number))
            alarms.clear()
            if patch:
                undo = apply_patch(patch)
                signal.signal(signal.SIGVTALRM, interrupt)
                self._limits[test].start()
                if self._run(test, alone=True):
                    return
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                apply_patch(undo)
            self._progress.write("trial", str(number), {"outcome": "late" if alarms else "failed"})
            report(number)

    def _patch(self, edit: dict[str, Any]) -> Patch | None:
        """Return the edit's patch: None if it does not compile, and empty if it cannot be applied in place."""
        try:
            return self._patcher.patch(edit)
        except (SyntaxError, ValueError):
            return None

    def _outcome(self, edit: dict[str, Any]) -> dict[str, Any]:
        patch = self._patch(edit)
        if not patch:
            return {"outcome": "failed" if patch is None else "unfit"}
        result = self._run_tests(patch, self._failing)
        if not any(result.reports):
            return {"outcome": "late" if result.timed_out else "failed"}
        if sum(self._run_tests(patch, self._regression_tests).reports) < len(self._regression_tests):
            return {"outcome": "failed"}
        fixed = [test for test, passed in zip(self._failing, result.reports) if passed]
        if len(fixed) == len(self._failing):
            return {"outcome": "passed", "comparison": self._compare(patch, fixed)}
        outcome = {"outcome": "late" if result.timed_out else "partial", "fixed": len(fixed)}
        return {**outcome, "comparison": self._compare(patch, fixed)} if self._args["compare_partial"] else outcome

    def _compare(self, patch: Patch, fixed: Sequence[str]) -> dict[str, Any] | None:
        tests = {**dict.fromkeys(fixed, "failing"), **dict.fromkeys(self._regression_tests, "passing")}
        limit = TimeLimit(2 + 5 * sum(self._limits[test].processor for test in fixed), 10)
        return self._differential.compare(patch, tests, limit) or None

    def _run_tests(self, patch: Patch, tests: Sequence[str]) -> ForkResult:
        """Report whether each test passes under `patch`.

        Stop at a failure, unless it is of a failing test other than the first.
        """

        def work(report: ReportValue) -> None:
            apply_patch(patch)
            for test in tests:
                self._limits[test].start()
                passed = self._run(test)
                report(passed)
                if not passed and test not in self._failing[1:]:
                    return

        if not tests:
            return ForkResult([], timed_out=False)
        return run_in_fork(work, self._limits[tests[0]], self._args["memory"])

    def _fails_unedited(self, test: str) -> bool:
        """Return whether the test fails without an edit. Also set its time limit, and note if it leaves no state."""

        def work(report: ReportValue) -> None:
            before = snapshot_module_state(self._test_parameters[test])
            TimeLimit(self._args["longest"], 0).start()
            report(self._run_timed(test))
            TimeLimit(1, 0).start()
            report(before == snapshot_module_state(self._test_parameters[test]))

        result = run_in_fork(work, TimeLimit(1, 0), self._args["memory"])
        passed, *duration = result.reports[0] if result.reports else (False, 0, 0)
        self._limits[test] = self._limit_for(TimeLimit(*duration))
        if result.reports[1:] == [True] or result.timed_out:
            self._stateless.add(test)
        return not passed

    @cached_property
    def _regression_tests(self) -> list[str]:
        """The tests that an edit must not break: the requested ones that pass here without an edit.

        Others may depend on a test that is not run, or need a process of their own.
        """
        wanted = {*self._args["regression_tests"], *self._args["failing"]} - set(self._failing)
        tests = [test for test in self._test_parameters if test in wanted]

        def work(report: ReportValue) -> None:
            for test in tests:
                report([test, *self._run_timed(test)])

        if not tests:
            return []
        limit = TimeLimit(self._args["seconds"] / 20 + 0.5, 0)
        reports = run_in_fork(work, limit, self._args["memory"]).reports
        self._limits |= {test: self._limit_for(TimeLimit(*duration)) for test, _, *duration in reports}
        return [test for test, passed, *_ in reports if passed]

    def _run_timed(self, test: str) -> tuple[bool, float, float]:
        before = TimeLimit.used()
        passed, after = self._run(test), TimeLimit.used()
        return passed, after.processor - before.processor, after.clock - before.clock

    def _limit_for(self, duration: TimeLimit) -> TimeLimit:
        return TimeLimit(self._args["extra_seconds"] + _TIME_FACTOR * duration.processor, _TIME_FACTOR * duration.clock)
