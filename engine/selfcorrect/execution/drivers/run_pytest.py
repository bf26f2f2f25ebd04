"""Runs pytest, keeping a journal of how far it got."""

from __future__ import annotations

import os
import sys
import tempfile
import unittest
from collections.abc import Sequence
from typing import Any

import pytest

from .frame_variables import log_frame_variables
from .line_coverage import LineTracer
from .progress_log import ProgressLog, artifact_path, clip, put_project_on_path
from .pytest_internals import force_junit_report, pytest_major_version


class SingleProcessPlugin:
    """Every test runs, in this process: xdist's workers are out of our sight, and may not fit the sandbox."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        vars(config.option).update(usepdb=False, stepwise=False, stepwise_skip=False)
        if hasattr(config.option, "numprocesses"):
            vars(config.option).update(numprocesses=0, dist="no", tx=[])


class ReporterPlugin(SingleProcessPlugin):
    def __init__(self, only: list[str] | None, trace: bool) -> None:
        self._journal = ProgressLog()
        self._only = None if only is None else set(only)
        self._tracer = LineTracer() if trace else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        super().pytest_configure(config)
        if config.pluginmanager.is_blocked("junitxml"):
            force_junit_report(config)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._journal.write("start", collector.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        _shorten(report)
        if not report.passed:
            self._journal.write("outcome", report.nodeid, "skipped" if report.skipped else "error")
        self._journal.write("next")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # `from unittest import *` brings a class that pytest takes for a test, and unittest itself does not.
        items[:] = [item for item in items if getattr(item, "cls", None) is not unittest.FunctionTestCase]
        if self._only is not None:
            items[:] = [item for item in items if self._only & {item.nodeid, item.nodeid.partition("::")[0]}]
        for item in items:
            self._journal.write("found", item.nodeid)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        for item in items:
            self._journal.write("deselected", item.nodeid)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._journal.write("start", nodeid)
        if self._tracer:
            self._tracer.start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        _shorten(report)
        if report.when == "call" or not report.passed:
            self._journal.write("outcome", report.nodeid, report.outcome)

    def pytest_exception_interact(self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]) -> None:
        error = call.excinfo.value if call.excinfo else None
        if hasattr(node, "dtest"):  # a doctest wraps what its examples raise
            error = getattr(getattr(error, "failures", [error])[0], "exc_info", (None, None))[1]
        if error is not None:
            log_frame_variables(self._journal, node.nodeid, error)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if self._tracer:
            self._journal.write("ran", nodeid, self._tracer.stop())
        self._journal.write("next")

    def pytest_sessionfinish(self) -> None:
        self._journal.write_imported_files()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        sys.stderr.write(clip(str(excinfo.getrepr(style="native"))))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.pytest_keyboard_interrupt(excinfo)


def _shorten(report: pytest.TestReport | pytest.CollectReport) -> None:
    """Before it is serialised: cutting the XML afterwards would break it."""
    if report.failed and (short := clip(report.longreprtext)) != report.longreprtext:
        report.longrepr = short


def main(args: dict[str, Any]) -> int:
    witness = ReporterPlugin(args["only"], args["trace"])
    report = [f"--junitxml={artifact_path('junit.xml')}", "--junit-prefix="]
    put_project_on_path(args["roots"])
    return int(pytest.main([*report, *pytest_arguments(), *args["arguments"]], plugins=[witness]))


def pytest_arguments() -> list[str]:
    return [
        f"--rootdir={os.getcwd()}",
        "--capture=no",  # the runner bounds output; pytest would hold all of it
        "--tb=short",
        "--color=no",
        "--maxfail=0",
        "--continue-on-collection-errors",
        *(["--no-summary"] if pytest_major_version() >= 6 else []),
        *("-o", f"cache_dir={tempfile.gettempdir()}/pytest-cache"),
        *("-o", "verbosity_assertions=2"),
    ]
