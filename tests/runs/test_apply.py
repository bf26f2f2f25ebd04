import pytest

from selfcorrect import UsageError
from selfcorrect.runs.apply import apply_run
from selfcorrect.runs.undo import undo_run
from tests.support.project import Script, block
from tests.support.samples import BROKEN, RIGHT, WORKING, returning


def unverified(project, **settings):
    result = project.write(WORKING).fix(Script(returning("b + a")), "Make add() faster", **settings)
    assert result.status == "unverified"
    return project.files()


def test_apply_writes_the_patch_and_undo_takes_it_back(project):
    before = unverified(project)
    done = project.cli("apply", "--json")
    assert (done.code, done.json["changed"], "b + a" in project.read("calc.py")) == (0, ["calc.py"], True)
    assert "already" in apply_run(None, project.root).message
    assert (undo_run(None, project.root).restored, project.files()) == (("calc.py",), before)
    assert apply_run(None, project.root).changed == undo_run(None, project.root).restored == ("calc.py",)


def test_apply_never_overwrites_an_edit(project):
    unverified(project)
    edited = project.write({"calc.py": f"{RIGHT}# mine\n"}).files()
    done = project.cli("apply", "--json")
    assert (done.code, done.json["conflicts"], project.files()) == (1, ["calc.py"], edited)


def test_apply_writes_empty_files_and_leaves_holdout_tests(project):
    project.write({"hidden/__init__.py": "", "hidden/test_it.py": "def test_it():\n    assert 1\n"})
    prompt = "Write pkg/__init__.py and pkg/calc.py.\n\n>>> add(2, 3)\n5\n"
    project.develop(prompt, Script(block(RIGHT)), autonomy="report", holdout="hidden/")
    assert apply_run(None, project.root).changed == ("pkg/__init__.py", "pkg/calc.py")


@pytest.mark.no_search
def test_a_run_with_no_patch_has_nothing_to_apply(project):
    project.write(BROKEN).fix(Script(block(RIGHT)))
    with pytest.raises(UsageError, match="saved no patch"):
        apply_run(None, project.root)
