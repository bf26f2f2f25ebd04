import os
import signal
import stat
import subprocess
import sys

import pytest

from selfcorrect.project.reader import read_project
from selfcorrect.project.writer import WriteFootprint, write_changes
from selfcorrect.store.request import RunRequest
from selfcorrect.store.runs import open_store
from selfcorrect_sandboxes import File
from tests.support.model_server import ModelServer
from tests.support.project import Script, block
from tests.support.samples import BROKEN, PROMPT, RIGHT, TESTS, WRONG, returning

DIES_AT_THE_SECOND_FILE = """
import os, signal, sys
from selfcorrect.cli import main

def audit(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("test_calc.py"):
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(audit)
main()
"""
MODEL_TESTS = block("from calc import add\n\n\ndef test_add():\n    assert add(2, 3) == 5")
NO_EXAMPLES = "Write calc.py with add(a, b)."


def everything(project):
    def facts(path):
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return stat.filemode(path.lstat().st_mode), content

    found = {path.relative_to(project.root): path for path in project.root.rglob("*")}
    return {str(name): facts(path) for name, path in found.items() if name.parts[0] != ".selfcorrect"}


def delivered(project, change):
    """A run that makes changes which the model's author never does, such as deleting a file."""
    snapshot = read_project(project.root)
    tree = change(snapshot.tree)
    with open_store(project.root) as store:
        run = store.start_run(RunRequest("fix", "", None, False, {}), snapshot.tree)
        run.record_write(tree, WriteFootprint.measure(snapshot, tree), (), {})
        write_changes(snapshot, tree)
    return run.id


@pytest.mark.no_search
def test_undo_touches_only_what_the_run_wrote(project, command):
    source = b"# coding: latin-1\r\n# caf\xe9\r\n" + WRONG.replace("\n", "\r\n").encode()
    project.write({**BROKEN, "calc.py": source, "README": "old\n", "test_hidden.py": TESTS})
    project.git("init")
    project.git("add", ".")
    project.git("commit", "-m", "Start")
    project.write({"notes.txt": "mine\n", "README": "uncommitted\n"})
    (project.root / "calc.py").chmod(0o750)
    before = everything(project)
    assert project.fix(Script(returning("a + b")), holdout="test_hidden.py").changed == ("calc.py",)
    project.write({"test_hidden.py": "# edited since\n"})

    undone = command(project, "undo", "--json")

    assert (undone.code, undone.json["status"], undone.json["restored"]) == (0, "done", ["calc.py"])
    assert project.read("test_hidden.py") == "# edited since\n"
    assert everything(project.write({"test_hidden.py": TESTS})) == before
    assert "undone already" in command(project, "undo").stdout
    assert "passed, undone" in command(project, "runs").stdout
    refused = command(project, "resume")
    assert (refused.code, "was undone" in refused.stderr) == (2, True)


def test_deleted_files_links_and_modes_come_back(project, command):
    project.write({"bin/tool": b"\xff\xfeh\0i\0", "private.txt": "a\r\n", "run.sh": "true\n", "target": "t\n"})
    for name, mode in {"bin/tool": 0o710, "private.txt": 0o600, "run.sh": 0o744}.items():
        (project.root / name).chmod(mode)
    for name in ("gone", "replaced"):
        (project.root / name).symlink_to("target")
    before = everything(project)
    changes = {"replaced": File(b"text"), "run.sh": File(b"true\n"), "new-link": File(b"target", link=True)}
    delivered(project, lambda tree: tree.without(["bin/tool", "private.txt", "gone"]).with_files(changes))

    assert command(project, "undo").code == 0
    assert everything(project) == before


def test_only_folders_that_the_run_made_and_that_are_empty_go(project, command):
    (project.root / "empty").mkdir()
    new = dict.fromkeys(["empty/a.py", "made/deep/b.py", "used/c.py"], File(b"x = 1\n"))
    delivered(project, lambda tree: tree.with_files(new))
    project.write({"used/mine.txt": "mine\n"})

    assert command(project, "undo", "--json").json["removed"] == sorted(new)
    assert everything(project).keys() == {"empty", "used", "used/mine.txt"}


def test_later_edits_stop_the_whole_undo(project, command):
    project.write({"a.py": "a\n", "b.py": "b\n"})
    first = delivered(project, lambda tree: tree.with_text("a.py", "A\n").with_text("b.py", "B\n"))
    delivered(project, lambda tree: tree.with_text("b.py", "later\n"))
    before = everything(project)

    refused = command(project, "undo", first, "--json")

    assert (refused.code, refused.json["status"], refused.json["conflicts"]) == (1, "conflict", ["b.py"])
    assert "b.py changed after" in command(project, "undo", first).stdout
    assert everything(project) == before
    assert [command(project, "undo").code, command(project, "undo", first).code] == [0, 0]
    assert project.files() == {"a.py": b"a\n", "b.py": b"b\n"}


@pytest.mark.no_search
def test_a_run_that_met_an_edit_wrote_nothing(project, command):
    def script(request):
        project.write({"calc.py": RIGHT})  # the very text that the model is about to give
        return returning("a + b")

    project.write({**BROKEN, "calc.py": WRONG})
    assert project.fix(script, analyze="never").status == "conflict"

    assert "wrote nothing" in command(project, "undo").stdout
    assert project.read("calc.py") == RIGHT


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_run_killed_between_two_files(project, command):
    project.write({"prompt.md": NO_EXAMPLES})
    with ModelServer(Script(returning("a + b"), tests=MODEL_TESTS)) as server:
        options = ["--model", "openai/scripted", "--api-base", server.url, "--sandbox", project.sandbox]
        program = [sys.executable, "-c", DIES_AT_THE_SECOND_FILE, "develop", "prompt.md", *options]
        assert subprocess.run(program, cwd=project.root, capture_output=True).returncode == -signal.SIGKILL
    assert project.files().keys() == {"prompt.md", "calc.py"}

    story = command(project, "show", "--json").json
    assert (story["outcome"], story["attempts"]) == ("killed", 1)
    assert command(project, "undo", "--json").json["removed"] == ["calc.py"]
    assert project.files().keys() == {"prompt.md"}


@pytest.mark.no_search
def test_a_resumed_run_that_wrote_twice(project, command):
    script = Script([returning("a - b"), returning("a + b")])
    assert project.develop(PROMPT, script, max_attempts=1).changed == ("calc.py",)
    with ModelServer(script) as server:
        assert command(project, "resume", "--max-attempts", 2, "--api-base", server.url).code == 0
    assert project.read("calc.py") == RIGHT

    assert command(project, "undo").code == 0
    assert project.files().keys() == {"prompt.md"}


@pytest.mark.no_search
def test_what_an_undone_run_knew_is_forgotten(project, command):
    result = project.develop(NO_EXAMPLES, Script(returning("a + b"), tests=MODEL_TESTS))
    assert (result.evidence, result.changed) == ("model-tests", ("calc.py", "test_calc.py"))
    command(project, "undo")

    # The user's own test has the name that the model's had, and shows nothing of the goal: it passes already.
    project.write({"calc.py": WRONG, "test_calc.py": "def test_add():\n    assert True\n"})
    again = project.develop(NO_EXAMPLES, Script(returning("a + b"), tests=MODEL_TESTS))

    assert (again.status, project.read("calc.py")) == ("passed", RIGHT)
    assert {case.id: case.origin for case in again.verdict.cases}["test_calc.py::test_add"] == "user-tests"
