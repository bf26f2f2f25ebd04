"""A pass must hold for the folder as it is when the result is written."""

from dataclasses import replace

import pytest

from selfcorrect import EnvironmentFailure
from selfcorrect.authors.stepwise.prompts import PromptBuilder
from selfcorrect.core.events import Proposed
from selfcorrect.runs.undo import undo_run
from tests.support.model_server import Scripted
from tests.support.project import Script, block
from tests.support.samples import BROKEN, PROMPT, RIGHT, TESTS, WRONG

pytestmark = pytest.mark.no_search

OTHER_TESTS = {"test_calc.py": TESTS.replace("== 5", "== 6")}


def interrupted(project):
    with pytest.raises(EnvironmentFailure):
        project.write(BROKEN).fix(["It subtracts.", Scripted("no such key", status=401)])
    return project


def test_resume_judges_the_tests_that_are_there_now(project):
    before = interrupted(project).write(OTHER_TESTS).files()
    assert (project.resume(Script(block(RIGHT)), max_attempts=2).passed, project.files()) == (False, before)


def test_resume_keeps_its_replies_and_an_unrelated_edit(project):
    before = interrupted(project).write({"notes.txt": "mine"}).files()
    result = project.resume(Script(block(RIGHT)))
    assert (result.status, result.changed, project.purposes) == ("passed", ("calc.py",), ["repair"])
    undo_run(None, project.root)
    assert project.files() == before


def test_resume_keeps_its_replies_when_a_step_is_reworded(project, monkeypatch):
    interrupted(project)
    original = PromptBuilder.for_diagnosis
    monkeypatch.setattr(
        PromptBuilder, "for_diagnosis", lambda *given: replace(original(*given), description="Thinking")
    )
    assert (project.resume(Script(block(RIGHT))).status, project.purposes) == ("passed", ["repair"])


def test_resume_asks_again_about_code_that_was_edited(project):
    interrupted(project).write({"calc.py": WRONG.replace("-", "*")})
    assert (project.resume(Script(block(RIGHT))).status, project.purposes) == ("conflict", ["analyze", "repair"])


def test_resume_does_not_repeat_a_pass_that_no_longer_holds(project):
    assert project.write(BROKEN).fix(Script(block(RIGHT))).passed
    assert not project.write(OTHER_TESTS).resume(Script(block(RIGHT)), max_attempts=1).passed


def test_resume_follows_a_prompt_that_was_edited(project):
    with pytest.raises(EnvironmentFailure):
        project.develop(PROMPT, [Scripted("no such key", status=401)])
    project.write({"prompt.md": f"{PROMPT}>>> add(1, 1)\n3\n"})
    assert not project.resume(Script(block(RIGHT)), max_attempts=1).passed


@pytest.mark.parametrize(
    ("edit", "status", "code"), [(OTHER_TESTS, "conflict", WRONG), ({"notes.txt": "mine"}, "passed", RIGHT)]
)
def test_a_file_saved_during_the_run_is_checked_too(project, edit, status, code):
    def save(event):
        if isinstance(event, Proposed):
            project.write(edit)

    result = project.write(BROKEN).fix(Script(block(RIGHT)), on_event=save)
    assert (result.status, project.read("calc.py")) == (status, code)
