"""What `validate` says of ordinary projects."""

import pytest

from selfcorrect.core.verdict import Counts
from tests.support.samples import BROKEN, PROMPT, RIGHT, TESTS, WORKING


def test_a_working_project_passes_and_is_left_alone(project):
    result = project.write(WORKING).validate()
    assert (result.status, result.evidence, result.tests) == ("passed", "user-tests", Counts(passed=2))
    assert sorted(path.name for path in project.root.iterdir()) == sorted(WORKING)


def test_a_failure_comes_with_its_place_and_values(project):
    result = project.write(BROKEN).validate()
    [found] = result.findings
    assert (result.status, result.failure, result.tests) == ("failed", "assertion", Counts(1, 1))
    assert (found.test, found.file, found.line) == ("test_calc.py::test_add", "test_calc.py", 9)
    assert (found.call, found.expected, found.actual) == ("add(2, 3)", "5", "-1")


@pytest.mark.parametrize(
    ("code", "kind", "line"),
    [
        ("x = 1\ndef add(a, b)\n    return 1\n", "syntax", 2),
        ("import nowhere_to_be_found\n", "import", 1),
        ("import sklearn\n", "dependency", 1),
        ("def add(a, b):\n    return a / 0\n", "runtime", 2),
    ],
)
def test_failures_are_classified_and_located(project, code, kind, line):
    result = project.write({**BROKEN, "calc.py": code}).validate()
    assert (result.failure, result.findings[0].file, result.findings[0].line) == (kind, "calc.py", line)


def test_a_hang_names_the_test_and_the_line(project):
    code = "import time\n\n\ndef add(a, b):\n    if b:\n        time.sleep(60)\n    return a\n"
    result = project.write({**BROKEN, "calc.py": code}).validate(timeout=4)
    found = result.findings[0]
    assert (result.failure, found.test, found.file, found.line) == ("timeout", "test_calc.py::test_add", "calc.py", 6)
    assert "timed out after 4 s" in found.message
    assert result.tests == Counts(passed=1, errors=1)


def test_a_memory_hog_is_told_the_limit(project, confined):
    code = "import time\ndef add(a, b):\n    x = [bytes([a]) * 2**20 for _ in range(1024)]\n    time.sleep(5)\n"
    result = project.write({**BROKEN, "calc.py": code}).validate(memory="128m", sandbox=confined)
    assert (result.failure, result.sandbox) == ("memory", confined)
    assert "out of memory: the limit is 128m" in result.findings[0].message


@pytest.mark.parametrize(
    "files",
    [
        {},
        {"calc.py": RIGHT},
        {"test_calc.py": "def helper():\n    pass\n", "main.py": "print(1)\n"},
        {**WORKING, "test_calc.py": f"import pytest\npytestmark = pytest.mark.skip\n{TESTS}"},
    ],
    ids=["empty", "no tests", "none collected", "all skipped"],
)
def test_nothing_run_is_no_pass(project, files):
    result = project.write(files).validate()
    assert (result.status, result.failure) == ("failed", "no-tests")


@pytest.mark.parametrize(
    "code",
    [
        "import os\nos._exit(0)\n",
        "import sys\nsys.exit(0)\n",
        "import os\ndef add(a, b):\n    return os._exit(0) if b else a\n",
        "import pytest\ndef add(a, b):\n    return pytest.exit('bye', 0) if b else a\n",
        f"import atexit, os\natexit.register(os._exit, 3)\n{RIGHT}",
        "import atexit, os\natexit.register(os._exit, 0)\ndef add(a, b):\n    return 0\n",
    ],
)
def test_an_exit_code_alone_decides_nothing(project, code):
    assert project.write({**BROKEN, "calc.py": code}).validate().status == "failed"


def test_a_planted_report_is_not_read(project):
    planted = '<testsuite><testcase classname="test_calc" name="test_add"/></testsuite>'
    result = project.write({**BROKEN, "calc.py": "import os\nos._exit(0)\n", "junit.xml": planted}).validate()
    assert (result.status, result.tests.passed) == ("failed", 0)


def test_with_no_report_stderr_explains(project):
    result = project.write({**WORKING, "conftest.py": "x = 1\nraise RuntimeError('no database')\n"}).validate()
    found = result.findings[0]
    assert (found.message, found.file, found.line) == ("RuntimeError: no database", "conftest.py", 2)


@pytest.mark.parametrize(
    ("files", "counts"),
    [
        ({"src/pkg/__init__.py": RIGHT, "tests/test_calc.py": TESTS.replace("from calc", "from pkg")}, Counts(2)),
        ({"calendar.py": RIGHT, "test_calendar.py": TESTS.replace("from calc", "from calendar")}, Counts(2)),
        (
            {"tests.py": "from unittest import *\nclass T(TestCase):\n  def test_a(self): self.assertTrue(1)\n"},
            Counts(1),
        ),
        ({"calc.py": 'def add(a, b):\n    """\n    >>> add(1, 2)\n    3\n    """\n    return a + b\n'}, Counts(1)),
        (
            {
                "calc.py": RIGHT,
                "check_calc.py": TESTS,
                "pytest.ini": "[pytest]\npython_files = check_*.py\naddopts = -x -k add\n",
            },
            Counts(1),
        ),
        ({**WORKING, "pytest.py": "raise SystemExit(0)\n"}, Counts(2)),
    ],
    ids=["src layout", "standard name", "unittest", "doctest", "own settings", "named like the runner"],
)
def test_layouts(project, files, counts):
    result = project.write(files).validate()
    assert (result.status, result.tests, result.evidence) == ("passed", counts, "user-tests")


def test_a_script_is_run_and_the_evidence_says_so(project):
    project.write({"main.py": "print('hi')\n"})
    assert (project.validate().status, project.validate().evidence) == ("passed", "ran-only")
    assert project.validate(require_evidence="model-tests").failure == "no-tests"


def test_a_script_that_needs_arguments_is_asked_for_help(project):
    code = "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('file')\nparser.parse_args()\n"
    assert project.write({"main.py": code}).validate().passed


def test_a_question_ends_the_run_at_once_or_is_answered(project):
    project.write({"main.py": "city = input('City? ')\nassert city == 'Oslo'\n"})
    assert "waits for input" in project.validate().findings[0].hint
    assert project.validate(stdin="Oslo\n").passed


ARRAY = "type('Array', (), {'__eq__': lambda self, _: self, 'all': lambda _: False})()"


@pytest.mark.parametrize(
    ("session", "passes"),
    [
        ('>>> str(add(1, 1))\n"2"', True),
        (">>> [add(1, 1), 3]\n[2,3]", True),
        (">>> x = add(1, 1)\n>>> print(x, calc.add(x, 1))\n2 3", True),
        (">>> add(0.1, 0.2)\n0.3", True),
        (">>> add(1, 'a')\nTraceback (most recent call last):\n  ...\nTypeError: ...", True),
        (">>> add(1, 1) == 2", True),
        (">>> add(1, 1)\n2\n>>> print(add(1, 1) == 3)", False),
        (">>> add(1, 1) == 3", False),
        (">>> (print('adding') or add(1, 1)) == 3", False),
        (">>> add(1, 1)\n2\n>>> add(1, 1) > 3", False),
        (">>> add(1, 1) < 3", True),
        (">>> add(1, 1) == 2 and add(0, 0)", False),
        (">>> all(add(n, 0) == 1 for n in (1, 2))", False),
        (">>> add(1, 1)\n2\n>>> bool(add(0, 1 > 2))", True),
        (f">>> add(1, 1)\n2\n>>> {ARRAY} == 1", False),
        (">>> def f(x: int): pass\n>>> f.__annotations__['x'](add(1, 1))\n2", True),
        (">>> add(1, 0)\nTrue", False),
        (">>> add(1, 1)\nValueError", False),
    ],
)
def test_examples_are_compared_as_their_writer_means_them(project, session, passes):
    result = project.write({"calc.py": RIGHT, "prompt.md": session}).validate()
    assert (result.passed, result.evidence) == (passes, "prompt-examples")


@pytest.mark.parametrize(
    ("code", "message"), [("x = 1\n", "NameError"), (f"1 / 0\n{RIGHT}", "ZeroDivisionError"), ("def add(:\n", "Syntax")]
)
def test_an_example_that_raises_shows_no_frame_of_ours(project, code, message):
    found = project.write({"calc.py": code, "prompt.md": PROMPT}).validate().findings[0]
    assert found.message.startswith(message)
    assert "selfcorrect" not in found.detail


def test_beside_the_users_tests_a_prompt_counts_only_if_named(project):
    project.write({**WORKING, "prompt.md": PROMPT.replace("5", "6")})
    assert project.validate().passed
    assert project.validate(prompt="prompt.md").findings[0].test == "prompt::line 3"


def test_a_script_that_never_ends_may_be_a_server(project):
    result = project.write({"main.py": "import time\ntime.sleep(60)\n"}).validate(timeout=1)
    assert (result.failure, "health" in result.findings[0].hint) == ("timeout", True)


def test_a_script_that_ends_cleanly_when_it_is_stopped_has_still_timed_out(project):
    code = "import os, signal, time\nsignal.signal(signal.SIGABRT, lambda *_: os._exit(0))\ntime.sleep(60)\n"
    assert project.write({"main.py": code}).validate(timeout=1).failure == "timeout"
