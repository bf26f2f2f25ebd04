"""Sifts many edits quickly. Nothing here is a verdict: an edit that comes through must still be validated."""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Literal, Protocol, runtime_checkable

from pydantic import TypeAdapter

from selfcorrect.authors.search.edit import Edit
from selfcorrect.core.tree import Tree
from selfcorrect.execution.check import CheckOptions
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.validator.contract import Contract
from selfcorrect_sandboxes import Job

_MAX_PASSING_EDITS = 6
_LOAD_SECONDS = 30
_HANG_TIMEOUT = 3


@dataclass(frozen=True)
class CallOutcome:
    """What one call does with the original code and with the edit."""

    call: str
    source: Literal["failing", "passing", "doctest", "default", "nearby", "unusual"]
    """`failing` and `passing` calls are made by tests with that outcome before the edit.

    `unusual` ones may well be invalid, so they only serve to tell two edits apart.
    """
    before: str
    """Such as "returns 5", "raises KeyError" or "never returns". Empty if it is not known."""
    after: str
    traits: tuple[str, ...] = ()
    """What kind of call it is, such as "with the default `width`"."""

    @property
    def is_changed(self) -> bool:
        return self.before not in ("", self.after)


@dataclass(frozen=True)
class DoctestOutcome:
    source: str
    before: bool
    """Whether it passes with the original code."""
    after: bool


@dataclass(frozen=True)
class BehaviorComparison:
    """How an edited function behaves beside the original."""

    outcomes: tuple[CallOutcome, ...] = ()
    doctests: tuple[DoctestOutcome, ...] = ()
    opaque: int = 0
    """How many of the tests' calls could not be repeated or compared."""
    missed: tuple[int, ...] = ()
    """The lines of the edited function that the tests do not run."""


@dataclass(frozen=True)
class MutantResult:
    outcome: Literal["passed", "partial", "failed", "late", "unfit"]
    """`partial` mends the first failing test but not all. `unfit` cannot be tried in a batch."""
    mended: int = 0
    comparison: BehaviorComparison | None = None
    """Only for an edit that was tried in a batch and passed."""


@runtime_checkable
class BatchableCheck(Protocol):
    """A check that can load its tests once, and try each edit in a fork."""

    def batch(
        self, tree: Tree, sandboxes: SandboxManager, tests: Sequence[str], trials: Mapping[str, object]
    ) -> Job | None:
        """None if the first of the tests is not its own."""


@dataclass
class MutantRunner:
    tree: Tree
    contract: Contract
    sandboxes: SandboxManager
    failing: Sequence[str]
    regression_tests: Sequence[str]
    """Tests that pass, and that an edit may well break."""
    hangs: bool

    def run_batch(
        self, edits: Sequence[Edit], seconds: float, grace: float, patience: float, *, compare_partial: bool = False
    ) -> dict[Edit, MutantResult]:
        """As many as fit in `seconds`, and in `grace` after one passes. A test may take `patience` more than it did."""
        orders = {
            "sources": {path: self.tree.text(path) for path in {edit.path for edit in edits}},
            "edits": [asdict(edit) for edit in edits],
            "frozen": list(self.contract.frozen_files),
            "compare_partial": compare_partial,
            "failing": list(self.failing),
            "guards": list(self.regression_tests),
            "seconds": seconds,
            "grace": grace,
            "patience": patience,
            "longest": patience if self.hangs else max(1, seconds / 4),
            "enough": _MAX_PASSING_EDITS,
            "memory": self.sandboxes.limits.memory // 3,
        }
        if not (job := self._job(orders)):
            return dict.fromkeys(edits, MutantResult("unfit"))
        with self._with_timeout(seconds + _LOAD_SECONDS):
            journal = self.sandboxes.run(job).artifacts.get("journal.jsonl", b"")
        trials = {edits[number]: trial for number, trial in _read(journal) if number < len(edits)}
        return trials or dict.fromkeys(edits, MutantResult("unfit"))

    @cached_property
    def can_batch(self) -> bool:
        return self._job({}) is not None

    def run_single(self, edit: Edit) -> MutantResult:
        """The slow way, which works for every check and language."""
        try:
            tree = edit.apply_to_tree(self.tree)
        except UnicodeEncodeError:
            return MutantResult("failed")
        green, is_clean = self._run(tree, min(self._test_timeout, self.sandboxes.timeout))
        mended = len(green.intersection(self.failing))
        return MutantResult("passed" if is_clean else "partial" if 0 < mended < len(self.failing) else "failed", mended)

    @cached_property
    def _test_timeout(self) -> float:
        if self.hangs:
            return _HANG_TIMEOUT
        started = time.monotonic()
        self._run(self.tree, self.sandboxes.timeout)
        return 1 + 3 * (time.monotonic() - started)

    def _run(self, tree: Tree, seconds: float) -> tuple[set[str], bool]:
        """The tests that pass, and whether nothing fails."""
        green = set[str]()
        with self._with_timeout(seconds):
            for check in self.contract.checks:
                seen = check.run(tree, self.sandboxes, CheckOptions(only=self.failing))
                green |= {case.id for case in seen.cases if case.outcome == "passed"}
                if seen.findings:
                    return green, False
        return green, True

    def _job(self, orders: Mapping[str, object]) -> Job | None:
        checks = (check for check in self.contract.checks if isinstance(check, BatchableCheck) and self.failing)
        jobs = (
            check.batch(self.tree, self.sandboxes, [*self.failing, *self.regression_tests], orders) for check in checks
        )
        return next(filter(None, jobs), None)

    @contextmanager
    def _with_timeout(self, seconds: float) -> Iterator[None]:
        usual, self.sandboxes.timeout = self.sandboxes.timeout, seconds
        try:
            with self.sandboxes.warm_mode():
                yield
        finally:
            self.sandboxes.timeout = usual


def _read(journal: bytes) -> Iterator[tuple[int, MutantResult]]:
    """An edit that was begun and has no outcome took the whole batch with it."""
    reader = TypeAdapter(MutantResult)
    for line in journal.splitlines():
        with suppress(ValueError, RecursionError):  # the last line may have been cut short
            match json.loads(line):
                case ["start", str(number), _] if number.isdecimal():
                    yield int(number), MutantResult("failed")
                case ["trial", str(number), dict(trial)] if number.isdecimal():
                    yield int(number), reader.validate_python(trial)
