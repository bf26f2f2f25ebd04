"""Several goals in a row, what an agent can see and do, and resuming, showing and undoing the runs."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import selfcorrect
from selfcorrect.core.events import Proposed, Started
from selfcorrect.report.progress import UsageMeter
from selfcorrect.runs.history import list_runs, load_run_report
from selfcorrect.runs.undo import undo_run
from tests.support.coding_agents import eventually, goal
from tests.support.model_server import ModelServer
from tests.support.project import Script
from tests.support.samples import BROKEN, RIGHT, TESTS, WRONG, returning

HALF = "def half(a):\n    return a / 2\n"
TWO_BUGS = {
    **BROKEN,
    "part.py": HALF.replace("2", "3"),
    "test_part.py": "from part import half\n\n\ndef test_half():\n    assert half(4) == 2\n",
}
ADD = goal(acceptance=["$ python -c 'import calc; assert calc.add(2, 3) == 5'"])
HALVE = goal("bugfix", "half() is off", max_attempts=1)
FIX = f"open('calc.py', 'w').write({RIGHT!r})"


def test_a_failed_goal_stops_the_run_and_resume_goes_on_from_it(operator, project):
    operator.set_up(TWO_BUGS, ADD, HALVE, goal("refactor", "Tidy"))
    steps = (
        {"calc.py": RIGHT},
        {"part.py": HALF.replace("2", "5")},
        {"part.py": HALF},
        {"part.py": f"# Halves.\n{HALF}"},
    )
    failed = operator.run(*steps)
    assert (failed.status, [each.status for each in failed.goals]) == ("failed", ["passed", "failed", "pending"])
    assert operator.branches == [failed.goals[0].branch]

    result = selfcorrect.resume(failed.goals[0].run, project.root, max_attempts=2)
    assert (result.status, result.attempts, len(operator.calls)) == ("passed", 4, 4)
    assert result.changed == ("calc.py", "part.py")
    assert operator.branches == [each.branch for each in result.goals]
    assert project.git("log", "--format=%H", f"main..{result.branch}").split()[::-1] == [g.commit for g in result.goals]
    assert selfcorrect.resume(dir=project.root).goals == result.goals

    listed = [(each.command, each.title, each.outcome) for each in list_runs(project.root)]
    assert listed == [("operate", title, "passed") for title in ("Tidy", "half() is off", "add() subtracts")]
    [call] = load_run_report(result.goals[0].run, project.root).steps[1].calls
    assert (call.prompt, call.reply) == (operator.prompts[0], "Done. All tests pass.")

    project.git("branch", "mine", result.goals[0].branch)
    assert undo_run(None, project.root).status == "conflict"
    project.git("branch", "-D", "mine")
    assert len(undo_run(None, project.root).branches) == 3
    assert (operator.branches, [each.undone for each in list_runs(project.root)]) == ([], [True] * 3)


@pytest.mark.parametrize("first", [ADD, goal(description="Fix it.\n>>> add(2, 3)\n5")], ids=["command", "example"])
def test_a_later_goal_may_not_undo_an_earlier_one(operator, first):
    second = goal(description="Fix it too.\n>>> half(4)\n2.0")
    operator.set_up({"calc.py": WRONG, "part.py": TWO_BUGS["part.py"]}, first, second)
    result = operator.run({"calc.py": RIGHT}, {"part.py": HALF, "calc.py": WRONG}, {"part.py": HALF, "calc.py": RIGHT})
    assert (result.status, [each.attempts for each in result.goals]) == ("passed", [1, 2])
    assert "add(2, 3)" in operator.prompts[2]
    assert operator.committed(result, "calc.py") == RIGHT


def test_a_kill_takes_the_agent_along_and_resume_repeats_nothing(operator, project):
    operator.set_up(TWO_BUGS, ADD, HALVE)
    mark = operator.folder / "pid"
    hanging = f"pathlib.Path({str(mark)!r}).write_text(str(os.getpid())); time.sleep(200)"
    operator.script({"calc.py": RIGHT}, hanging, {"part.py": HALF})
    options = [
        "--agent-command",
        operator.command,
        "--agent-on-host",
        "--agent-interval=0",
        "--sandbox",
        project.sandbox,
    ]
    command = [sys.executable, "-m", "selfcorrect", "operate", "GOALS.toml", *options]
    with subprocess.Popen(command, cwd=project.root, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as victim:
        try:
            eventually(lambda: mark.exists() and mark.read_text())
            agent = psutil.Process(int(mark.read_text()))
        finally:
            victim.kill()
    eventually(lambda: not agent.is_running() and not os.path.exists(operator.calls[1]["folder"]))
    finished = project.cli("resume", "--json")
    assert (finished.code, [each["status"] for each in finished.json["goals"]]) == (0, ["passed", "passed"])
    assert len(operator.calls) == 3
    assert "Nothing confines it" in finished.stderr


def test_the_screen_counts_the_attempts_of_each_goal_anew():
    meter, started = UsageMeter(), Started("run", "auto", 3, None, None, None)
    for event in (started, Proposed(1, "agent", "", None, ""), started):
        meter.update(event)
    assert "0 of 3 attempts" in str(meter)


def test_the_agent_gets_a_copy_without_holdout_secrets_or_history(operator, project, monkeypatch):
    hidden = "from calc import add\n\n\ndef test_hidden():\n    assert add(4, 4) == 8\n"
    operator.set_up({**BROKEN, "test_hidden.py": hidden, ".gitignore": "build/\n"})
    project.write({".env": "KEY=1"})
    monkeypatch.setenv("GIT_INDEX_FILE", str(project.root / ".git/index"))
    index = (project.root / ".git/index").read_bytes()
    look = (
        "log = subprocess.run('git rm -q --cached *.py; git log --format=%s', shell=True, capture_output=True)\n"
        "(here / 'seen').write_text(repr([sorted(os.listdir()), log.stdout]))\n"
        "os.mkdir('build'); open('build/x', 'w'); open('calc.py', 'w').write('def add(a, b): return 5 if b else a')"
    )
    result = operator.run(look, holdout="test_hidden.py")
    names = [".git", ".gitignore", "GOALS.toml", "calc.py", "test_calc.py"]
    assert (operator.folder / "seen").read_text() == repr([names, b"The project\n"])
    assert (result.status, len(operator.calls), operator.branches) == ("failed", 1, [])
    assert "holdout" in result.message
    assert "build/x" not in Path(result.patch).read_text()
    assert (project.root / ".git/index").read_bytes() == index
    assert not os.path.exists(operator.calls[0]["folder"])


def test_a_file_that_was_withheld_cannot_be_replaced(operator, project):
    operator.set_up({**BROKEN, "data.txt": "hidden"}, goal(max_attempts=1))
    result = operator.run({"calc.py": RIGHT, "data.txt": "mine"}, holdout="data.txt")
    assert (result.status, operator.branches) == ("failed", [])
    assert "data.txt may not be written" in result.message


@pytest.mark.parametrize(
    ("report", "rules"),
    [("$ cd . && git push origin", []), ('{"type": "tool_call", "input": {"command": "make deploy"}}', ["deploy"])],
)
def test_a_denied_command_stops_the_agent_for_good(operator, report, rules):
    result = operator.set_up(BROKEN).run(f"{FIX}; print({report!r}); time.sleep(200)", agent_deny=rules)
    assert (result.status, [each.kind for each in result.violations]) == ("rejected", ["denied-command"])
    assert (len(operator.calls), operator.branches) == (1, [])


@pytest.mark.parametrize("lead", ["Error:", "$ sudo"])
def test_a_secret_is_not_cut_in_two_before_it_is_redacted(operator, project, monkeypatch, lead):
    monkeypatch.setenv("SOME_API_KEY", secret := "hunter2-" * 8)
    line = f"{lead} {'x' * 60} {secret} {'x' * 80} {secret} {'x' * 420} {secret} {'x' * 2000}"
    result = operator.set_up(BROKEN, goal(max_attempts=1)).run(f"print({line!r}); sys.exit(1)")
    assert "[redacted]" in str(result)
    assert "hunter2" not in f"{result} {project.events}"


def test_a_question_is_shown_and_the_change_dropped(operator):
    result = operator.set_up(BROKEN).run(f"{FIX}; print('Overwrite? [y/n] ', end=''); time.sleep(200)")
    assert (result.status, operator.branches) == ("stuck", [])
    assert "Overwrite? [y/n]" in result.message


def test_prompts_are_spaced_and_a_failing_agent_is_tried_again_on_resume(operator, project, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2-hunter2")
    refused = "sys.exit('Error: bad key ' + os.environ['SOME_API_KEY'])"
    operator.set_up(BROKEN, goal(max_attempts=2))
    asked = []

    def note(event):
        if "is running" in getattr(event, "text", ""):
            asked.append(time.time())

    result = operator.run(refused, refused, {"calc.py": RIGHT}, agent_interval=1.5, on_event=note)
    assert "exit code 1: Error: bad key [redacted]" in result.message
    assert operator.calls[1]["time"] - asked[0] >= 1.5
    assert not any(b"hunter2" in path.read_bytes() for path in (project.root / ".selfcorrect").glob("runs.db*"))
    assert selfcorrect.resume(dir=project.root).passed


def test_an_agent_that_overstays_is_stopped(operator):
    result = operator.set_up(BROKEN, goal(max_attempts=1)).run("time.sleep(200)", agent_timeout=0.2)
    assert result.status == "failed"
    assert "--agent-timeout" in result.message


def test_report_only_leaves_a_patch_and_no_branch(operator, project):
    result = operator.set_up(BROKEN).run({"calc.py": RIGHT}, autonomy="report")
    assert (result.status, operator.branches, project.read("calc.py")) == ("failed", [], WRONG)
    assert "+    return a + b" in Path(result.patch).read_text()


def test_selfcorrect_is_an_agent_too(operator):
    with ModelServer(Script(returning("a + b"))) as server:
        files = {"calc.py": WRONG, "test_hidden.py": TESTS, "selfcorrect.toml": "holdout = 'test_hidden.py'"}
        result = operator.set_up(files, ADD).run(agent="selfcorrect", model="openai/scripted", api_base=server.url)
    assert (result.status, operator.committed(result, "calc.py")) == ("passed", RIGHT)
