import os
import signal
import subprocess
import sys
import threading

import pytest

from tests.support.model_server import ModelServer, Scripted
from tests.support.project import Script, block
from tests.support.samples import BROKEN, PROMPT, RIGHT, WORKING, WRONG

KEYS = {"schema", "status", "evidence", "sandbox", "failure", "tests", "violations", "attempts", "changed", "run"}


def using(server):
    return "--model", "openai/scripted", "--api-base", server.url


@pytest.mark.parametrize("command", [("develop", "prompt.md"), ("prompt.md", "--self-correct")])
def test_develop_shows_its_work_and_prints_one_object(project, command):
    with ModelServer(Script([block(WRONG), block(RIGHT)], analyze="It [bold]subtracts\x1b[2J.")) as server:
        done = project.write({"prompt.md": PROMPT}).cli(*command, "--json", *using(server))
    assert done.code == 0
    assert {key: done.json[key] for key in KEYS - {"run"}} == {
        "schema": 1,
        "status": "passed",
        "evidence": "prompt-examples",
        "sandbox": project.sandbox,
        "failure": None,
        "tests": {"passed": 1, "failed": 0, "errors": 0, "skipped": 0},
        "violations": [],
        "attempts": 2,
        "changed": ["calc.py"],
    }
    story = [
        "Plan: calc.py",
        "Attempt 1: draft",
        "expected 5, got -1",
        "Analysis: It [bold]subtracts.",
        "+    return a + b",
        "PASSED",
        "prompt-examples",
    ]
    places = [done.stderr.index(part) for part in story]
    assert places == sorted(places)


@pytest.mark.no_search
def test_a_run_that_fails_exits_1_and_says_what_was_written(project):
    with ModelServer(Script(block(WRONG))) as server:
        done = project.write({"prompt.md": PROMPT}).cli("develop", "prompt.md", "--dir", "new/app", *using(server))
    assert done.code == 1
    assert "calc.py (the best attempt, which does not pass)" in done.stdout
    assert project.read("new/app/calc.py") == WRONG


@pytest.mark.parametrize(("files", "code"), [(WORKING, 0), (BROKEN, 1), ({}, 1)])
def test_validate_prints_what_the_python_function_returns(project, files, code):
    done = project.write(files).cli("validate", "--json")
    assert (done.code, done.json) == (code, project.validate().to_dict())
    assert done.json.keys() >= KEYS


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["develop", "--help"], ["validate"]])
def test_litellm_is_not_imported_without_need(project, arguments):
    done = project.write(WORKING).cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.code, "typer" in imported, "litellm" in imported) == (0, True, False)


@pytest.mark.parametrize("arguments", [["--help"], ["--version"], ["jules", "--help"]])
def test_listing_the_commands_does_not_load_the_schema(project, arguments):
    done = project.cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.code, "typer" in imported, "selfcorrect.config.schema" in imported) == (0, True, False)


def test_help_shows_the_defaults_of_the_schema(project):
    shown = project.cli("operate", "--help", env={"COLUMNS": "200"}).stdout
    assert "The container's memory. Default: 2g." in shown
    assert "The agent's time for one attempt. Default: 30m." in shown


@pytest.mark.no_search
@pytest.mark.parametrize("files", [WORKING, BROKEN])
def test_a_fix_that_needs_no_model_does_not_wait_for_litellm(project, tmp_path, files):
    (tmp_path / "litellm.py").write_text("import os, time\ntime.sleep(120)\nos._exit(9)\n")
    more = "from calc import add\n\n\ndef test_more():\n    assert [add(n, 7) for n in range(5)] == [7, 8, 9, 10, 11]\n"
    done = project.write({**files, "test_more.py": more}).cli("fix", "--search", env={"PYTHONPATH": str(tmp_path)})
    assert done.code == 0, done.stderr


@pytest.mark.no_search
def test_a_code_page_neither_garbles_files_nor_crashes_printing(project):
    text = "“naïve” → ✓"
    project.write({"prompt.md": f"Write calc.py. {text}\n\n>>> mark()\n'{text}'\n"})
    legacy = {"PYTHONIOENCODING": "cp1252", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "LC_ALL": "C"}
    code = f"def mark():\n    return '{text}'\n"
    with ModelServer(Script([block(code.replace("✓", "✗")), block(code)])) as server:
        done = project.cli("develop", "prompt.md", *using(server), env=legacy)
    assert (done.code, project.read("calc.py")) == (0, code)
    assert text in server.requests[0]["messages"][-1]["content"]
    assert "\\u2713" in done.stderr


@pytest.mark.no_search
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_exits_130_and_changes_nothing(project, number):
    asked = threading.Event()
    before = project.write(BROKEN).files()
    with ModelServer(lambda request: asked.set() or Scripted("Thinking", hold=True)) as server:
        command = [sys.executable, "-m", "selfcorrect", "fix", "--json", "--sandbox", project.sandbox, *using(server)]
        with subprocess.Popen(
            command, cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        ) as run:
            assert asked.wait(120)
            run.send_signal(number)
            stdout, stderr = run.communicate(timeout=60)
    assert (run.returncode, project.files()) == (130, before)
    assert '"status": "interrupted"' in stdout
    assert "Traceback" not in stderr


@pytest.mark.no_search
def test_a_terminal_sees_the_reply_as_it_streams(project):
    leader, follower = os.openpty()
    with ModelServer(lambda request: Scripted("half a thought\n", hold=True)) as server:
        command = [sys.executable, "-m", "selfcorrect", "fix", "--sandbox", project.sandbox, *using(server)]
        environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "SELFCORRECT_MODEL_TIMEOUT": "20"}
        with subprocess.Popen(
            command, cwd=project.write(BROKEN).root, stdout=follower, stderr=follower, env=environment
        ) as run:
            os.close(follower)
            screen = b""
            while b"half a thought" not in screen:
                screen += os.read(leader, 4096)
            run.kill()
    os.close(leader)
    assert b"Analysing the failure" in screen
    assert b"1 of 2 passing" in screen
