"""Runs pytest, keeping a journal of how far it got."""

from __future__ import annotations

import os
import sys
import tempfile
import unittest
from collections.abc import Sequence
from typing import Any

import pytest
from _pytest import junitxml

from .tracer import Tracer
from .variables import note_variables
from .witness import Journal, clip, enter_project, out


class Unattended:
    """Every test runs, in this process: xdist's workers are out of our sight, and may not fit the sandbox."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        vars(config.option).update(usepdb=False, stepwise=False, stepwise_skip=False)
        if hasattr(config.option, "numprocesses"):
            vars(config.option).update(numprocesses=0, dist="no", tx=[])


class _Witness(Unattended):
    def __init__(self, only: list[str] | None, trace: bool) -> None:
        self._journal = Journal()
        self._only = None if only is None else set(only)
        self._tracer = Tracer() if trace else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        super().pytest_configure(config)
        if config.pluginmanager.is_blocked("junitxml"):  # by `-p no:junitxml`, which no later `-p` can undo
            junitxml.pytest_configure(config)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._journal.note("start", collector.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        _shorten(report)
        if not report.passed:
            self._journal.note("outcome", report.nodeid, "skipped" if report.skipped else "error")
        self._journal.note("next")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # `from unittest import *` brings a class that pytest takes for a test, and unittest itself does not.
        items[:] = [item for item in items if getattr(item, "cls", None) is not unittest.FunctionTestCase]
        if self._only is not None:
            items[:] = [item for item in items if self._only & {item.nodeid, item.nodeid.partition("::")[0]}]
        for item in items:
            self._journal.note("found", item.nodeid)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        for item in items:
            self._journal.note("deselected", item.nodeid)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._journal.note("start", nodeid)
        if self._tracer:
            self._tracer.start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        _shorten(report)
        if report.when == "call" or not report.passed:
            self._journal.note("outcome", report.nodeid, report.outcome)

    def pytest_exception_interact(self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]) -> None:
        error = call.excinfo.value if call.excinfo else None
        if hasattr(node, "dtest"):  # a doctest wraps what its examples raise
            error = getattr(getattr(error, "failures", [error])[0], "exc_info", (None, None))[1]
        if error is not None:
            note_variables(self._journal, node.nodeid, error)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if self._tracer:
            self._journal.note("ran", nodeid, self._tracer.stop())
        self._journal.note("next")

    def pytest_sessionfinish(self) -> None:
        self._journal.note_loaded()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        sys.stderr.write(clip(str(excinfo.getrepr(style="native"))))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.pytest_keyboard_interrupt(excinfo)


def _shorten(report: pytest.TestReport | pytest.CollectReport) -> None:
    """Before it is serialised: cutting the XML afterwards would break it."""
    if report.failed and (short := clip(report.longreprtext)) != report.longreprtext:
        report.longrepr = short


def main(orders: dict[str, Any]) -> int:
    witness = _Witness(orders["only"], orders["trace"])
    report = [f"--junitxml={out('junit.xml')}", "--junit-prefix="]
    enter_project(orders["roots"])
    return int(pytest.main([*report, *arguments(), *orders["arguments"]], plugins=[witness]))


def arguments() -> list[str]:
    return [
        f"--rootdir={os.getcwd()}",
        "--capture=no",  # the runner bounds output; pytest would hold all of it
        "--tb=short",
        "--color=no",
        "--maxfail=0",
        "--continue-on-collection-errors",
        *(["--no-summary"] if int(pytest.__version__.partition(".")[0]) >= 6 else []),
        *("-o", f"cache_dir={tempfile.gettempdir()}/pytest-cache"),
        *("-o", "verbosity_assertions=2"),
    ]
