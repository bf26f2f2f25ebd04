"""The drivers run on the project's Python, which may be older than ours."""

import subprocess

import pytest

from selfcorrect.core.tree import Tree
from selfcorrect.validator import drivers
from selfcorrect.validator.parsers.tracebacks import parse_traceback
from selfcorrect.validator.surroundings import blame_surroundings
from selfcorrect_sandboxes import find_program
from tests.support.project import Script
from tests.support.samples import BROKEN, PROMPT, RIGHT, WRONG


def python(version):
    return find_program(f"python{version}") or pytest.skip(f"this machine has no Python {version}")


@pytest.mark.parametrize("files", [BROKEN, {"calc.py": WRONG, "prompt.md": PROMPT}], ids=["tests", "examples"])
def test_a_project_for_the_oldest_python_is_checked_and_searched(project, files):
    python("3.9")
    project.write({**files, "pyproject.toml": "project.requires-python = '==3.9.*'"})
    result = project.fix(Script(), search=True)
    assert (result.passed, result.fixed_by, project.read("calc.py")) == (True, "search", RIGHT)


def test_a_still_older_one_is_not_the_fault_of_the_code():
    command = [python("3.8").path, "-B", f"{drivers.__path__[0]}/launch.py", "suite"]
    said = subprocess.run(command, capture_output=True, text=True).stderr
    finding = blame_surroundings(parse_traceback(said, Tree()), Tree(), Tree())
    assert (finding.kind, "--image" in finding.hint) == ("environment", True)
