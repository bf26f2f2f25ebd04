"""Tries many edits against a few tests that are loaded once. It only sifts: no outcome here is a verdict."""

from __future__ import annotations

import gc
import signal
import time
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any, Protocol

from .forks import Ended, Limit, Say, forked
from .patching import Patch, Patcher, apply
from .probing import Prober
from .state import fingerprint
from .witness import Journal

_SLACK = 4
_RUNS_IN_ONE_FORK = 100


class RunTest(Protocol):
    def __call__(self, test: str, *, alone: bool = False) -> bool:
        """Whether it passes. `alone` shares no set-up with the runs before and after."""


class _Late(BaseException):
    pass


class Trials:
    def __init__(self, orders: dict[str, Any], run: RunTest, known: Mapping[str, object]) -> None:
        """`known` has each test in order, with the values that it is given."""
        self._orders, self._run, self._known, self._journal = orders, run, known, Journal()
        self._patcher = Patcher(orders["sources"], orders["frozen"])
        self._prober = Prober(self._patcher.functions, run, orders["memory"])
        gc.freeze()  # or every fork would copy the pages that its collections touch
        self._limits: dict[str, Limit] = {}
        self._stateless: set[str] = set()
        self._failing = [test for test in orders["failing"] if test in known and self._fails_unedited(test)]
        self._deadline: float = time.monotonic() + max(orders["seconds"], 0.5)

    def run(self) -> None:
        edits, number, found = self._orders["edits"], 0, 0
        while self._failing and found < self._orders["enough"]:
            if self._failing[0] in self._stateless:
                ended = forked(partial(self._skim, number), self._limits[self._failing[0]], self._orders["memory"])
                number += len(ended.said)
            if number >= len(edits) or time.monotonic() > self._deadline:
                return
            self._journal.note("start", str(number))
            self._journal.note("trial", str(number), outcome := self._outcome(edits[number]))
            number += 1
            if outcome["outcome"] == "passed":
                found += 1
                self._deadline = min(self._deadline, time.monotonic() + self._orders["grace"])

    def _skim(self, first: int, say: Say) -> None:
        """A fork costs more than most tests, so edits share one until an edit deserves a closer look."""
        test, alarms = self._failing[0], list[int]()

        def interrupt(*_: object) -> None:
            alarms.append(1)
            signal.signal(signal.SIGVTALRM, interrupt if len(alarms) < 3 else signal.SIG_DFL)  # it may be caught
            self._limits[test].start()
            raise _Late

        for number, edit in enumerate(self._orders["edits"][first : first + _RUNS_IN_ONE_FORK], first):
            if (patch := self._patch(edit)) == [] or time.monotonic() > self._deadline:
                return
            self._journal.note("start", str(number))
            alarms.clear()
            if patch:
                undo = apply(patch)
                signal.signal(signal.SIGVTALRM, interrupt)
                self._limits[test].start()
                if self._run(test, alone=True):
                    return
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
                apply(undo)
            self._journal.note("trial", str(number), {"outcome": "late" if alarms else "failed"})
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
        if not any(ended.said):
            return {"outcome": "late" if ended.is_late else "failed"}
        if sum(self._tests(patch, self._guards).said) < len(self._guards):
            return {"outcome": "failed"}
        mended = [test for test, passed in zip(self._failing, ended.said) if passed]
        if len(mended) == len(self._failing):
            return {"outcome": "passed", "comparison": self._compared(patch, mended)}
        outcome = {"outcome": "late" if ended.is_late else "partial", "mended": len(mended)}
        return {**outcome, "comparison": self._compared(patch, mended)} if self._orders["compare_partial"] else outcome

    def _compared(self, patch: Patch, mended: Sequence[str]) -> dict[str, Any] | None:
        tests = {**dict.fromkeys(mended, "failing"), **dict.fromkeys(self._guards, "passing")}
        limit = Limit(2 + 5 * sum(self._limits[test].processor for test in mended), 10)
        return self._prober.compare(patch, tests, limit) or None

    def _tests(self, patch: Patch, tests: Sequence[str]) -> Ended:
        """Whether each passes. A failure ends it, unless it is one of the failing tests after the first."""

        def work(say: Say) -> None:
            apply(patch)
            for test in tests:
                self._limits[test].start()
                say(passed := self._run(test))
                if not passed and test not in self._failing[1:]:
                    return

        if not tests:
            return Ended([], is_late=False)
        return forked(work, self._limits[tests[0]], self._orders["memory"])

    def _fails_unedited(self, test: str) -> bool:
        def work(say: Say) -> None:
            before = fingerprint(self._known[test])
            Limit(self._orders["longest"], 0).start()
            say(self._timed(test))
            Limit(1, 0).start()
            say(before == fingerprint(self._known[test]))

        ended = forked(work, Limit(1, 0), self._orders["memory"])
        passed, *took = ended.said[0] if ended.said else (False, 0, 0)
        self._limits[test] = self._allowing(Limit(*took))
        self._stateless |= {test} if ended.said[1:] == [True] or ended.is_late else set()
        return not passed

    @cached_property
    def _guards(self) -> list[str]:
        """Those that pass here with no edit. One may need a test that is not run, or a process of its own."""
        wanted = {*self._orders["guards"], *self._orders["failing"]} - set(self._failing)
        tests = [test for test in self._known if test in wanted]

        def work(say: Say) -> None:
            for test in tests:
                say([test, *self._timed(test)])

        said = forked(work, Limit(self._orders["seconds"] / 20 + 0.5, 0), self._orders["memory"]).said if tests else []
        self._limits |= {test: self._allowing(Limit(*took)) for test, _, *took in said}
        return [test for test, passed, *_ in said if passed]

    def _timed(self, test: str) -> tuple[bool, float, float]:
        before = Limit.used()
        passed, after = self._run(test), Limit.used()
        return passed, after.processor - before.processor, after.clock - before.clock

    def _allowing(self, took: Limit) -> Limit:
        return Limit(self._orders["patience"] + _SLACK * took.processor, _SLACK * took.clock)
