"""`[[checks]]`, `lint` and `typecheck`."""

import sys
from pathlib import Path

import pytest

from tests.support.project import Script, block

LINTER = """
    import glob, sys
    found = [
        f"{path}:{number}:1: X100 no shouting"
        for path in glob.glob("*.py") for number, line in enumerate(open(path), 1) if "LOUD" in line
    ]
    print(*found, sep="\\n")
    sys.exit(bool(found))
"""
LINTED = {"tools/lint.py": LINTER, "selfcorrect.toml": 'lint = "python tools/lint.py"'}
TESTED = {"test_calc.py": "from calc import one\n\ndef test_one():\n    assert one() == 1\n"}
LOUD, QUIET = "def one():\n    LOUD = 1\n    return 1\n", "def one():\n    return 1\n"
DOUBLE = """
    [[checks]]
    name = "doubles"
    command = "double --loud"
    stdin = "4\\n"
    output = "8"
"""


@pytest.mark.no_search
def test_a_script_is_fixed_against_its_input_and_output(project):
    project.write({"double.py": "def main():\n    print(int(input()) + 2)\n\nmain()\n", "selfcorrect.toml": DOUBLE})
    (finding,) = project.validate().findings
    assert (finding.test, finding.expected, finding.actual) == ("checks::doubles", "8", "6")
    result = project.fix(Script(block("def main():\n    print(int(input()) * 2)")))
    assert (result.status, result.evidence) == ("passed", "user-tests")


def test_a_tool_that_is_not_written_yet_is_no_missing_dependency(project):
    project.write({"selfcorrect.toml": DOUBLE})
    result = project.develop("Write `double.py`.", Script(block("print(int(input()) * 2)")))
    assert (result.status, result.evidence) == ("passed", "user-tests")


def test_a_command_that_expects_nothing_shows_only_a_clean_run(project):
    project.write({"selfcorrect.toml": '[[checks]]\ncommand = "python hello.py"'})
    script = Script(block("print('hello')"))
    for _ in range(2):  # the second run recalls the first
        result = project.develop("Write `hello.py`.", script)
        assert (result.status, result.evidence) == ("passed", "ran-only")


def test_lint_findings_are_located_and_repaired(project):
    project.write({**LINTED, **TESTED, "calc.py": LOUD})
    (finding,) = project.validate().findings
    assert (finding.test, finding.location, finding.message) == ("lint", "calc.py:2", "X100 no shouting")
    result = project.fix(Script(block(QUIET)))
    assert (result.status, result.evidence, result.tests.passed) == ("passed", "user-tests", 1)


@pytest.mark.parametrize("settings", ['lint = "true"', 'typecheck = "true"'])
def test_a_green_lint_alone_is_no_pass(project, settings):
    result = project.write({"calc.py": QUIET, "selfcorrect.toml": settings}).validate()
    assert (result.status, result.failure) == ("failed", "no-tests")


def test_ruff_and_mypy_themselves(project):
    tools = Path(sys.executable).parent  # which only the unconfined sandbox can see
    project.write({"calc.py": "import os\n\nONE: int = ''\n"})
    commands = {"lint": f"'{tools}/ruff' check --select F", "typecheck": f"'{tools}/mypy' calc.py"}
    result = project.validate(sandbox="unconfined", **commands)
    assert [(found.test, found.location) for found in result.findings] == [
        ("lint", "calc.py:1"),
        ("typecheck", "calc.py:3"),
    ]


def test_lint_can_be_fixed_in_a_project_without_tests(project):
    result = project.write({**LINTED, "calc.py": LOUD}).fix(Script(block(QUIET)))
    assert (result.status, result.evidence) == ("passed", "ran-only")


def test_lint_does_not_hold_a_models_tests_against_the_code(project):
    tests = block("from calc import one\n\ndef test_one():\n    LOUD = 1\n    assert one() == LOUD")
    result = project.write(LINTED).develop("Write `calc.py` with `one()`.", Script(block(QUIET), tests=tests))
    assert (result.status, result.evidence) == ("passed", "model-tests")


@pytest.mark.parametrize(
    "settings",
    [
        {"lint": "absent_tool ."},
        {"typecheck": "python -m absent_tool ."},
        {"checks": [{"command": "absent_tool"}]},
        {"test_command": "absent_tool {junit}"},
        {"server": {"command": "absent_tool app"}},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_command_that_is_not_installed_never_goes_to_the_model(project, settings):
    result = project.write({**TESTED, "calc.py": QUIET}).fix(Script(block(QUIET)), **settings)
    assert (result.failure, project.requests) == ("dependency", [])
    assert "`absent_tool`" in result.findings[0].message
    assert "`packages`" in result.findings[0].hint
