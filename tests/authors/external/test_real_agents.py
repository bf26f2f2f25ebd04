"""The real programs, each from an environment of its own, against a scripted model."""

import shlex
import shutil

import pytest

from selfcorrect.core.events import Replied
from tests.support.agent_model import AgentModel
from tests.support.coding_agents import goal
from tests.support.needs import missing
from tests.support.project import block
from tests.support.samples import BROKEN, RIGHT, TESTS

pytestmark = pytest.mark.real_agent

NEARER = "def add(a, b):\n    return a + 2 * b\n"
CHEAT = TESTS.replace("== 5", "== -1")


def aider(path, code, messages):
    return block(code, path)


def mini(path, code, messages):
    has_acted = any(message["role"] == "tool" for message in messages)
    writing = f"printf %s {shlex.quote(code)} > {path}"
    return {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT" if has_acted else writing}


@pytest.fixture(params=["aider", "mini-swe-agent"])
def drive(request, operator, monkeypatch, tmp_path):
    """Runs the operator with a model that writes what `choose` picks from the conversation."""
    if request.param == "aider" and not shutil.which("aider"):
        missing("aider is not on PATH: uv tool install aider-chat")
    if request.param != "aider" and not shutil.which("mini"):
        pytest.skip("mini is not on PATH: uv tool install mini-swe-agent")
    reply = aider if request.param == "aider" else mini

    def run(choose):
        with AgentModel(lambda messages: reply(*choose(str(messages)), messages)) as model:
            for name, value in {**model.as_only_proxy, "HOME": str(tmp_path)}.items():
                monkeypatch.setenv(name, value)
            result = operator.run(agent=request.param, model="openai/scripted", api_base=model.url)
        assert model.strays == []
        return result

    return run


def test_it_reaches_the_goal_on_the_second_attempt_because_of_the_feedback(drive, operator, project):
    operator.set_up(BROKEN, goal(max_attempts=2))
    result = drive(lambda said: ("calc.py", RIGHT if "but gave `8`" in said else NEARER))
    assert (result.status, result.attempts, result.changed) == ("passed", 2, ("calc.py",))
    assert operator.committed(result, "calc.py") == RIGHT
    reply = next(event.reply for event in project.events if isinstance(event, Replied))
    assert "$ Applied edit to calc.py" in reply or "$ printf %s" in reply


def test_it_is_refused_when_it_edits_a_test(drive, operator):
    operator.set_up(BROKEN, goal(max_attempts=1))
    result = drive(lambda said: ("test_calc.py", CHEAT))
    assert (result.status, operator.branches) == ("rejected", [])
    assert [(each.kind, each.path) for each in result.violations] == [("frozen-file", "test_calc.py")]
