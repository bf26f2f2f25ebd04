"""Every use that the drivers make of pytest's private API.

These internals are known for pytest 5 to 9. A project brings its own pytest, so each function checks what it needs
and says what happens without it. No fallback can turn a failing test into a passing one.
"""

from __future__ import annotations

import importlib

import pytest

_KNOWN_MAJOR_VERSIONS = range(5, 10)


def pytest_major_version() -> int:
    """Return the major version of the pytest that is running."""
    return int(pytest.__version__.partition(".")[0])


def force_junit_report(config: pytest.Config) -> None:
    """Start the JUnit plugin that the project blocks with `-p no:junitxml`, which no later `-p` can undo.

    It is tried on every version, because the host cannot judge a run without the report.

    Raises:
        pytest.UsageError: The plugin cannot be started this way. No test runs, and the message names the remedy.
    """
    try:
        importlib.import_module("_pytest.junitxml").pytest_configure(config)
    except (ImportError, AttributeError, TypeError) as error:
        message = f"pytest {pytest.__version__} cannot write its report: remove `-p no:junitxml` from its settings"
        raise pytest.UsageError(message) from error


def tear_down_unrelated_fixtures(item: pytest.Item) -> bool:
    """Tear down the classes and modules that an earlier test left set up and that do not contain `item`.

    Returns:
        False if this pytest gives no known way to do so. The caller must then leave nothing set up after a test,
        which is slower but needs only the public API.
    """
    if pytest_major_version() not in _KNOWN_MAJOR_VERSIONS:
        return False
    state = getattr(item.session, "_setupstate", None)
    if state is None:
        return False
    if hasattr(state, "_teardown_towards"):  # before pytest 7
        state._teardown_towards(item.listchain())
        return True
    if hasattr(state, "teardown_exact"):
        state.teardown_exact(item)
        return True
    return False


def skip_failure_formatting(item: pytest.Item) -> None:
    """Make pytest report a failure of `item` without a traceback, which takes longer to format than most tests run.

    Without these internals pytest formats the failure as usual, and the outcome is the same.
    """
    if pytest_major_version() not in _KNOWN_MAJOR_VERSIONS:
        return
    for method in ("repr_failure", "_repr_failure_py"):  # for the test itself, and for its set-up and teardown
        if hasattr(item, method):
            vars(item)[method] = _placeholder_failure_text


def _placeholder_failure_text(*arguments: object, **options: object) -> str:
    return "failed"
