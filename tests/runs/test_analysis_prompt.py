import pytest

from tests.support.project import Script, block
from tests.support.samples import PROMPT, RIGHT


@pytest.mark.no_search
def test_the_analyser_gets_the_prompt_the_code_the_error_and_its_place(project):
    crashing = "def add(a, b):\n    return a / 0\n"
    assert project.develop(PROMPT, Script([block(crashing), block(RIGHT)])).passed
    [asked] = project.prompts("analyze")
    parts = "Write calc.py with add(a, b).", crashing, "ZeroDivisionError", "line 2"
    assert [part for part in parts if part not in asked] == []
