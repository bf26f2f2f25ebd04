"""Has pytest collect some tests once, and tries edits against them."""

from __future__ import annotations

import os
from typing import Any

import pytest

from .mutants import MutantTester
from .progress_log import put_project_on_path
from .run_pytest import SingleProcessPlugin, pytest_arguments


class _Trying(SingleProcessPlugin):
    def __init__(self, orders: dict[str, Any]) -> None:
        self._orders = orders
        self._outcomes: list[str] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._outcomes.append(report.outcome)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        items = {item.nodeid: item for item in session.items}

        def passes(test: str, *, alone: bool = False) -> bool:
            item, self._outcomes = items[test], []
            # Explaining a failure takes pytest far longer than most tests take to fail.
            vars(item).update(repr_failure=_unexplained, _repr_failure_py=_unexplained)
            # Which test comes next is not known, so a class or a file stays set up until a test outside it comes.
            _tear_down_towards(item)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None if alone else item.parent)
            return set(self._outcomes) == {"passed"}

        given = {test: getattr(getattr(item, "callspec", None), "params", None) for test, item in items.items()}
        MutantTester(self._orders, passes, given).run()
        os._exit(0)


def _tear_down_towards(item: pytest.Item) -> None:
    state = item.session._setupstate
    if hasattr(state, "_teardown_towards"):  # before pytest 7
        state._teardown_towards(item.listchain())
    else:
        state.teardown_exact(item)


def _unexplained(*arguments: object, **options: object) -> str:
    return "failed"


def main(orders: dict[str, Any]) -> int:
    put_project_on_path(orders["roots"])
    return int(
        pytest.main([*pytest_arguments(), "--assert=plain", *orders["arguments"]], plugins=[_Trying(orders["trials"])])
    )
