"""The driver that runs pytest, and logs how far it got."""

from __future__ import annotations

import os
import sys
import tempfile
import unittest
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

import pytest

from .frame_variables import format_parameters, log_frame_variables
from .line_coverage import LineTracer
from .progress_log import ProgressLog, artifact_path, clip, put_project_on_path
from .pytest_internals import force_junit_report, pytest_major_version


def main(args: dict[str, Any]) -> int:
    """Run the project's tests, or those in `args["only"]`, write a JUnit report, and return pytest's exit code."""
    reporter = ReporterPlugin(args["only"], args["trace"])
    report = [f"--junitxml={artifact_path('junit.xml')}", "--junit-prefix="]
    put_project_on_path(args["roots"])
    return int(pytest.main([*report, *pytest_arguments(), *args["arguments"]], plugins=[reporter]))


def _selectors(test: str) -> set[str]:
    """Return the ids that select a case: its own, its file's, and its test's without the parameters."""
    path, separator, name = test.partition("::")
    return {test, path, path + separator + name.partition("[")[0]}


def pytest_arguments() -> list[str]:
    """Return the options that override the project's own in every pytest run."""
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


class LoadTestsPlugin:
    """A pytest plugin that collects the tests that a module adds through unittest's `load_tests`, such as doctests."""

    def pytest_pycollect_makeitem(self, collector: Any, name: str, obj: Any) -> list[pytest.Item] | None:
        if name != "load_tests" or not isinstance(collector, pytest.Module) or not callable(obj):
            return None
        loader = unittest.TestLoader()
        found = {test.id() for test in _flatten(loader.loadTestsFromModule(_without_hook(collector.obj)))}
        tests = _flatten(obj(loader, unittest.TestSuite(), None) or ())
        # pytest collects the classes of other test modules itself.
        added = (test for test in tests if not type(test).__module__.rpartition(".")[2].startswith("test"))
        return [
            pytest.Function.from_parent(collector, name=f"load_tests[{test.id()}]", callobj=_as_function(test))
            for test in added
            if test.id() not in found
        ]


def _without_hook(module: ModuleType) -> ModuleType:
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module), load_tests=None)
    return copy


def _flatten(suite: Any) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from [test] if isinstance(test, unittest.TestCase) else _flatten(test)


def _as_function(test: unittest.TestCase) -> Callable[[], None]:
    def run() -> None:
        result = unittest.TestSuite([test]).run(unittest.TestResult())
        for _, report in (*result.errors, *result.failures):
            pytest.fail(report, pytrace=False)
        for _, reason in result.skipped:
            pytest.skip(reason)

    return run


class SingleProcessPlugin:
    """A pytest plugin that turns off the debugger, stepwise mode and xdist, so that every test runs in this process.

    xdist's workers would bypass our plugins, and may not fit the sandbox's limits.
    """

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        vars(config.option).update(usepdb=False, stepwise=False, stepwise_skip=False)
        if hasattr(config.option, "numprocesses"):
            vars(config.option).update(numprocesses=0, dist="no", tx=[])
        if os.environ.get("SELFCORRECT_LOAD_TESTS"):
            config.pluginmanager.register(LoadTestsPlugin())


class ReporterPlugin(SingleProcessPlugin):
    """A pytest plugin that selects the tests to run, and writes each step and outcome to the progress log."""

    def __init__(self, only: list[str] | None, trace: bool) -> None:
        self._progress = ProgressLog()
        self._only = None if only is None else set(only)
        self._parameters: dict[str, str] = {}
        self._tracer = LineTracer() if trace else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        super().pytest_configure(config)
        if config.pluginmanager.is_blocked("junitxml"):
            force_junit_report(config)

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.File):
            self._progress.write("start", collector.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        _shorten_failure(report)
        if not report.passed:
            self._progress.write("outcome", report.nodeid, "skipped" if report.skipped else "error")
        self._progress.write("next")

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # `from unittest import *` brings a class that pytest takes for a test, and unittest itself does not.
        items[:] = [item for item in items if getattr(item, "cls", None) is not unittest.FunctionTestCase]
        if self._only is not None:
            items[:] = [item for item in items if self._only & _selectors(item.nodeid)]
        for item in items:
            self._progress.write("found", item.nodeid)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        for item in items:
            self._progress.write("deselected", item.nodeid)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._parameters = format_parameters(item)

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._progress.write("start", nodeid)
        if self._tracer:
            self._tracer.start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        _shorten_failure(report)
        if report.when == "call" or not report.passed:
            self._progress.write("outcome", report.nodeid, report.outcome)

    def pytest_exception_interact(self, node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]) -> None:
        error = call.excinfo.value if call.excinfo else None
        if hasattr(node, "dtest"):  # a doctest wraps what its examples raise
            error = getattr(getattr(error, "failures", [error])[0], "exc_info", (None, None))[1]
        if error is not None:
            log_frame_variables(self._progress, node.nodeid, error, self._parameters)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        if self._tracer:
            self._progress.write("ran", nodeid, self._tracer.stop())
        self._progress.write("next")

    def pytest_sessionfinish(self) -> None:
        self._progress.write_imported_files()

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        sys.stderr.write(clip(str(excinfo.getrepr(style="native"))))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.pytest_keyboard_interrupt(excinfo)


def _shorten_failure(report: pytest.TestReport | pytest.CollectReport) -> None:
    """Shorten a failure's text before it is serialised, because cutting the XML afterwards would break it."""
    if report.failed and (short := clip(report.longreprtext)) != report.longreprtext:
        report.longrepr = short
