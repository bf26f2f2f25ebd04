"""The driver that has pytest collect some tests once, and then tries many edits against them."""

from __future__ import annotations

import os
from typing import Any

import pytest

from .mutants import MutantTester
from .progress_log import put_project_on_path
from .pytest_internals import skip_failure_formatting, tear_down_unrelated_fixtures
from .run_pytest import SingleProcessPlugin, pytest_arguments


def main(args: dict[str, Any]) -> int:
    """Try the edits in `args["mutants"]`, and write each outcome to the progress log."""
    put_project_on_path(args["roots"])
    arguments = [*pytest_arguments(), "--assert=plain", *args["arguments"]]
    return int(pytest.main(arguments, plugins=[_MutantPlugin(args["mutants"])]))


def run_item(item: pytest.Item, *, alone: bool) -> None:
    """Run one collected test, in any order and any number of times.

    The next test is not known yet, so the test's class or module stays set up until a test outside it is run.
    With `alone`, everything is torn down afterwards.
    """
    skip_failure_formatting(item)
    can_keep_fixtures = tear_down_unrelated_fixtures(item)
    next_item = item.parent if can_keep_fixtures and not alone else None
    item.ihook.pytest_runtest_protocol(item=item, nextitem=next_item)


class _MutantPlugin(SingleProcessPlugin):
    """A pytest plugin that replaces the usual test loop with a `MutantTester`."""

    def __init__(self, args: dict[str, Any]) -> None:
        self._args = args
        self._outcomes: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._outcomes.append(report.outcome)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        items = {item.nodeid: item for item in session.items}

        def passes(test: str, *, alone: bool = False) -> bool:
            self._outcomes = []
            run_item(items[test], alone=alone)
            return set(self._outcomes) == {"passed"}

        parameters = {test: getattr(getattr(item, "callspec", None), "params", None) for test, item in items.items()}
        MutantTester(self._args, passes, parameters).run()
        os._exit(0)
