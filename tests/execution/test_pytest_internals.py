"""The drivers' uses of pytest's private API work on this pytest, and fall back safely without it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest

from selfcorrect.execution.drivers import pytest_internals

RUN_OUT_OF_ORDER = """
from selfcorrect.execution.drivers.pytest_mutants import run_item

def pytest_runtestloop(session):
    first, second = session.items
    for item in (first, first, second):
        run_item(item, alone=False)
    return True

def pytest_runtest_logreport(report):
    if report.when == "call" or report.failed:
        print("\\nEVENT", report.outcome, "with a traceback" if "assert" in report.longreprtext else "")
"""
MODULE = """
import pytest

@pytest.fixture(scope="module")
def resource():
    print("\\nEVENT up", __name__)
    yield
    print("\\nEVENT down", __name__)

def test_it(resource):
    assert __name__ == "test_a"
"""
FORCE_REPORT = """
from selfcorrect.execution.drivers.pytest_internals import force_junit_report

def pytest_configure(config):
    force_junit_report(config)
"""


@pytest.fixture
def run_pytest(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(conftest, addopts=""):
        (tmp_path / "pytest.ini").write_text(f"[pytest]\naddopts = {addopts}")
        (tmp_path / "conftest.py").write_text(conftest)
        for name in ("test_a.py", "test_b.py"):
            (tmp_path / name).write_text(MODULE)
        command = [sys.executable, "-m", "pytest", "-s", "--junitxml=report.xml"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


def events(result):
    return [line.removeprefix("EVENT").strip() for line in result.stdout.splitlines() if line.startswith("EVENT")]


def test_a_module_stays_set_up_until_another_is_needed_and_failures_are_not_formatted(run_pytest):
    assert events(run_pytest(RUN_OUT_OF_ORDER)) == [
        *("up test_a", "passed", "passed", "down test_a"),
        *("up test_b", "failed", "down test_b"),
    ]


def test_an_unknown_version_gives_the_same_outcomes_by_the_public_api(run_pytest):
    assert events(run_pytest(f"import pytest\npytest.__version__ = '99.0'\n{RUN_OUT_OF_ORDER}")) == [
        *("up test_a", "passed", "down test_a") * 2,
        *("up test_b", "failed with a traceback", "down test_b"),
    ]


@pytest.mark.parametrize("session", [SimpleNamespace(), SimpleNamespace(_setupstate=object())])
def test_a_missing_internal_is_left_alone(session):
    item = SimpleNamespace(session=session)
    pytest_internals.skip_failure_formatting(item)
    assert vars(item) == {"session": session}
    assert not pytest_internals.tear_down_unrelated_fixtures(item)


def test_a_blocked_junit_plugin_still_writes_its_report(run_pytest, tmp_path):
    run_pytest(FORCE_REPORT, "-p no:junitxml")
    assert (tmp_path / "report.xml").read_text().count("<testcase ") == 2


def test_without_the_junit_plugin_no_test_runs_and_the_remedy_is_named(run_pytest):
    result = run_pytest(f"import sys\nsys.modules['_pytest.junitxml'] = None\n{FORCE_REPORT}", "-p no:junitxml")
    assert (result.returncode, events(result)) == (pytest.ExitCode.USAGE_ERROR, [])
    assert "remove `-p no:junitxml`" in result.stderr
