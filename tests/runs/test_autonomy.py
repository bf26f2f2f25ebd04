import os
import subprocess
import sys
from pathlib import Path

import pytest

from selfcorrect import UsageError
from selfcorrect.core.events import Judged, Notice
from selfcorrect.core.interaction import Decision
from tests.support.model_server import ModelServer
from tests.support.project import Script, block, prompt_of
from tests.support.samples import BROKEN, PROMPT, RIGHT, WRONG, returning


class Answers:
    def __init__(self, *decisions, hints=()):
        self.decisions, self.hints = list(decisions), list(hints)

    def confirm(self):
        return self.decisions.pop(0)

    def hint(self, reason):
        return self.hints.pop(0) if self.hints else None


def heeding(request):
    return block(RIGHT if "Use a plus" in prompt_of(request) else WRONG)


def test_a_rejected_change_neither_runs_nor_lands(project):
    decider = Answers(Decision("reject", "Use a plus"), Decision("accept"))
    result = project.write(BROKEN).fix(
        Script([returning("sum((a, b))"), block(RIGHT)]), autonomy="confirm", decider=decider
    )
    assert (result.status, result.attempts, project.read("calc.py")) == ("passed", 2, RIGHT)
    assert [event.attempt for event in project.events if isinstance(event, Judged)] == [0, 2]
    assert "Use a plus" in project.prompts("repair")[1]


def test_the_models_tests_are_confirmed_too(project):
    tests = block("from calc import add\ndef test_add():\n    assert add(1, 1) == 2")
    decider = Answers(Decision("reject"), Decision("reject"), Decision("accept"))
    result = project.develop("Write calc.py.", Script(block(RIGHT), tests=tests), autonomy="confirm", decider=decider)
    assert (result.status, result.evidence, "test_calc.py" in project.files()) == ("unverified", "ran-only", False)
    assert "test_calc.py" not in Path(result.patch).read_text()


def test_stopping_writes_nothing_and_the_question_comes_again(project):
    result = project.develop(PROMPT, Script(block(RIGHT)), autonomy="confirm", decider=Answers(Decision("stop")))
    assert (result.status, list(project.files())) == ("interrupted", ["prompt.md"])
    assert (project.resume(Script(), decider=Answers(Decision("accept"))).status, project.requests) == ("passed", [])


@pytest.mark.no_search
def test_confirm_without_a_terminal_refuses_at_once(project):
    with pytest.raises(UsageError, match="needs a terminal"):
        project.write(BROKEN).fix(Script(), autonomy="confirm")
    assert not (project.root / ".selfcorrect").exists()
    assert project.cli("fix", "--autonomy", "confirm").code == 2


@pytest.mark.no_search
def test_report_suggests_a_patch_and_changes_nothing(project):
    before = project.write(BROKEN).files()
    result = project.fix(Script(block(RIGHT), analyze="It subtracts."), autonomy="report", keep_best=True)
    assert (result.status, result.diagnosis, project.files()) == ("failed", "It subtracts.", before)
    project.git("apply", result.patch)
    assert project.validate().passed


@pytest.mark.no_search
def test_a_stuck_loop_asks_for_a_hint_before_it_gives_up(project):
    assert project.write(BROKEN).fix(heeding, decider=Answers()).status == "stuck"
    result = project.fix(heeding, decider=Answers(hints=["Use a plus"]))
    assert (result.status, result.attempts) == ("passed", 4)


@pytest.mark.no_search
def test_the_first_run_says_what_confines_the_code_and_risks_are_said_every_time(project):
    def notices():
        project.events.clear()
        project.write(BROKEN).fix(Script(block(RIGHT)), sandbox="unconfined", network=True)
        return [event for event in project.events if isinstance(event, Notice)]

    first, second = notices(), notices()
    assert [any("about to run" in each.text for each in said) for said in (first, second)] == [True, False]
    warnings = " ".join(each.text for each in second if each.warning)
    assert all(word in warnings for word in ("--network", "unconfined"))


@pytest.mark.no_search
def test_the_questions_at_a_real_terminal(project):
    leader, follower = os.openpty()
    with ModelServer(Script([returning("a * b"), block(RIGHT)], analyze="It subtracts.")) as server:
        options = [
            "--autonomy",
            "confirm",
            "--sandbox",
            project.sandbox,
            "--model",
            "openai/scripted",
            "--api-base",
            server.url,
        ]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), follower)
        with subprocess.Popen(
            [sys.executable, "-m", "selfcorrect", "fix", *options], cwd=project.write(BROKEN).root, **streams
        ) as run:
            os.close(follower)
            seen = []
            for question, answer in [
                ("[s]top", "what?"),
                ("[s]top", "h"),
                ("instead?", "Use a plus"),
                ("[s]top", "A"),
                ("Written", ""),
            ]:
                screen = b""
                while question.encode() not in screen:
                    screen += os.read(leader, 4096)
                seen.append(screen.decode())
                os.write(leader, f"{answer}\n".encode())
    os.close(leader)
    assert all(part in seen[0] for part in ("It subtracts.", "+    return a * b"))
    assert (run.returncode, project.read("calc.py")) == (0, RIGHT)
    assert "Use a plus" in prompt_of(server.requests[-1])
