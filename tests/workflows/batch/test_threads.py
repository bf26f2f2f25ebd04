import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from selfcorrect.llm.embedded import server as built_in
from selfcorrect.llm.local_servers import probe_server
from tests.support.model_server import ModelServer, Scripted
from tests.support.project import Script, prompt_of
from tests.support.samples import BROKEN, PROMPT, RIGHT, TESTS, WORKING, WRONG, returning

FIXES = Script(returning("a + b"))


@pytest.mark.no_search
def test_prompts_and_projects_run_side_by_side(desk):
    old, new = desk.project("old"), desk.project("new [b]", {"prompt.md": PROMPT})
    both = threading.Barrier(2, timeout=120)

    def answer(request):
        both.wait()
        return returning("a + b")

    done = desk.batch(answer, "old", "new [b]/prompt.md", "./old/", "--jobs", 2, "--json")
    assert (done.code, done.json["status"], done.json["counts"]) == (0, "passed", {"passed": 2})
    assert done.json["evidence"] == "prompt-examples"  # the weaker of the two
    assert old.read("calc.py") == new.read("calc.py") == RIGHT
    assert "new [b]/prompt.md" in done.stderr
    assert desk.cli("undo", "--dir", "old").code == 0
    assert old.read("calc.py") == WRONG


@pytest.mark.no_search
def test_a_bad_job_costs_no_other(desk):
    desk.project("good", WORKING)
    desk.project("unsound", {**BROKEN, "selfcorrect.toml": "model = 'elsewhere'"})
    wrong = desk.project("wrong")
    done = desk.batch(Script(returning("0")), "unsound", "wrong", "good", "--max-attempts", 1)
    assert done.code == 2
    assert "1 of 3 jobs passed, 1 error, 1 failed" in done.stdout
    assert "A project may not set `model`" in done.stdout
    assert wrong.read("calc.py") == WRONG


@pytest.mark.no_search
def test_a_result_stands_until_something_changes(desk):
    project, wrong, once = desk.project("one"), Script(returning("0")), ("--max-attempts", 1)

    def run(script, *flags):
        job = desk.jobs(script, "one", *flags)["one"]
        return job["status"], job["recalled"], len(desk.requests)

    assert run(wrong, *once) == ("failed", False, 1)
    assert run(FIXES, *once) == ("failed", True, 0)
    assert run(wrong, *once, "--again") == ("failed", False, 1)
    assert run(FIXES) == ("passed", False, 1)
    assert run(wrong) == ("passed", True, 0)
    project.write({"calc.py": WRONG})
    assert run(FIXES) == ("passed", False, 1)


@pytest.mark.no_search
def test_a_pass_is_not_kept_for_files_that_were_edited_meanwhile(desk):
    project = desk.project("one")

    def answer(request):
        project.write({"test_calc.py": TESTS.replace("== 5", "== 6")})
        return returning("a + b")

    desk.batch(answer, "one", "--max-attempts", 1)
    assert desk.jobs(FIXES, "one", "--max-attempts", 1)["one"]["status"] == "failed"


@pytest.mark.no_search
def test_a_pass_is_not_repeated_for_files_that_were_put_back(desk):
    project = desk.project("one")

    def answer(request):
        project.write({"notes.txt": "mine"})
        return returning("a + b")

    assert desk.batch(answer, "one").code == 0
    (project.write(BROKEN).root / "notes.txt").unlink()
    assert (desk.batch(FIXES, "one").code, project.read("calc.py")) == (0, RIGHT)


def test_a_failure_that_is_not_the_codes_is_tried_again(desk):
    desk.project("one", {**WORKING, "selfcorrect.toml": "lint = 'no-such-linter'"})
    jobs = [desk.jobs([], "one")["one"] for _ in range(2)]
    assert [(job["status"], job["recalled"]) for job in jobs] == [("failed", False)] * 2


def test_a_copy_of_a_project_brings_no_result_along(desk):
    desk.project("one", WORKING)
    desk.batch([], "one")
    shutil.copytree(desk.root / "one", desk.root / "two")
    jobs = desk.jobs([], "one", "two")
    assert (jobs["one"]["recalled"], jobs["two"]["recalled"]) == (True, False)


def test_prompts_in_one_folder_take_turns_or_get_a_folder_each(desk):
    desk.project("asks", {"first.md": PROMPT, "second.md": PROMPT})
    assert desk.batch(FIXES, "asks/first.md", "asks/second.md", "--into", "out", "-j2").code == 0
    assert [path.parent.name for path in sorted(desk.root.rglob("calc.py"))] == ["first", "second"]
    assert desk.batch(FIXES, "asks/first.md", "asks/second.md", "-j2").code == 0
    assert len(desk.requests) == 1  # the second found the work done


@pytest.mark.no_search
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_batch_goes_on_without_asking_anything_again(desk, stop):
    projects, waiting = [desk.project(name) for name in "abc"], threading.Event()
    replies = [returning("a + b"), returning("a * b")]

    def answer(request):
        if replies:
            return replies.pop(0)
        waiting.set()
        return Scripted("", hold=True)

    with ModelServer(answer) as server:
        command = [sys.executable, "-m", "selfcorrect", "batch", "a", "b", "c", "-j1", *desk.flags(server)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            was_reached = waiting.wait(120)
            process.send_signal(stop)
            said = process.communicate(timeout=60)[0]
    assert was_reached
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert "1 of 3 jobs passed, 2 interrupted" in said
    assert [project.read("calc.py") for project in projects] == [RIGHT, WRONG, WRONG]
    jobs = desk.jobs(FIXES, "a", "b", "c").values()
    assert [(job["status"], job["attempts"]) for job in jobs] == [("passed", 1), ("passed", 2), ("passed", 1)]
    assert len(desk.requests) == 2


@pytest.mark.no_search
def test_all_jobs_share_one_built_in_server(desk, monkeypatch):
    (desk.root / "model.gguf").write_bytes(b"GGUF")
    life = []

    @contextmanager
    def serve(*_):
        with ModelServer(lambda request: returning("a + b") if "add" in prompt_of(request) else "") as server:
            life.append("started")
            yield SimpleNamespace(endpoint=lambda *_: probe_server(server.url).endpoint("scripted"))
            life.append("stopped")

    monkeypatch.setattr(built_in, "_running", serve)
    names = [desk.project(name).root.name for name in "abc"]
    done = desk.cli("batch", *names, "-j2", "--model", "model.gguf", "--sandbox", desk.sandbox, "--analyze", "never")
    assert (done.code, life) == (0, ["started", "stopped"])


@pytest.mark.no_search
@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["one", "absent"], "absent is neither a file nor a folder"),
        (["one", "--jobs", "0"], "--jobs"),
        (["one", "--jobs", "2", "--cluster", "tcp://127.0.0.1:0"], "not both"),
        (["one", "--cluster", " "], "--cluster is empty"),
        (["one", "--autonomy", "confirm"], "cannot ask"),
        (["one", "--memory", "lots"], "memory"),
        (["one/a.md", "one/a.txt", "--into", "out"], "would both be built in"),
    ],
)
def test_bad_input_is_refused_before_any_job_starts(desk, arguments, advice):
    desk.project("one", {**BROKEN, "a.md": PROMPT, "a.txt": PROMPT})
    done = desk.batch([], *arguments, "--json")
    assert (done.code, done.json["status"]) == (2, "error")
    assert advice in done.json["message"]
    assert not list(desk.root.rglob(".selfcorrect"))
