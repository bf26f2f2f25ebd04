import json
import os
import shlex
import subprocess
import sys

import pytest

from selfcorrect import UsageError
from selfcorrect.authors.external import HeadlessClient, Profile
from selfcorrect.authors.external.project_copy import temporary_copy
from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Replied, ignore_event
from selfcorrect.core.tree import Tree
from tests.support.coding_agents import eventually, goal
from tests.support.docker import require_docker
from tests.support.samples import BROKEN, RIGHT

pytestmark = pytest.mark.docker

INSPECTING_AGENT = f"""
import json, os, socket, sys
print(json.dumps([sorted(name for name in os.environ if "MINE" in name), socket.if_nameindex(), os.getuid(),
    os.path.exists(sys.argv[1]), open(sys.argv[2]).read().split("\\n")[0]]))
open("calc.py", "w").write({RIGHT!r})
os.remove("old.txt")
"""


@pytest.fixture
def docker():
    return require_docker()


def agents_containers(docker, pid):
    return docker.daemon.api.containers(
        all=True, filters={"name": "selfcorrect-agent-", "label": f"selfcorrect.pid={pid}"}
    )


def test_it_has_only_what_the_user_names_and_its_change_comes_back(docker, operator, project, monkeypatch):
    monkeypatch.setenv("MINE_NAMED", "1")
    monkeypatch.setenv("MINE_OTHER", "1")
    operator.set_up({**BROKEN, "old.txt": "x"}, goal(max_attempts=1))
    command = shlex.join(["python", "-c", INSPECTING_AGENT, str(project.root), "{prompt_file}"])
    result = operator.run(agent_command=command, agent_image=docker.image, agent_env="MINE_NAMED")
    [reply] = [event.reply for event in project.events if isinstance(event, Replied)]
    assert json.loads(reply) == [["MINE_NAMED"], [[1, "lo"]], 65534, False, "Fix this bug:"]
    assert (result.status, result.changed) == ("passed", ("calc.py", "old.txt"))
    assert agents_containers(docker, os.getpid()) == []


def test_it_ends_when_we_are_killed(docker):
    source = (
        "from selfcorrect_sandboxes import Limits; from selfcorrect_sandboxes.interactive import ProcessSpec\n"
        "from selfcorrect_sandboxes.docker.interactive import InteractiveContainer; import os\n"
        f"box = InteractiveContainer({docker.image!r}, 'none', Limits(), True, print)\n"
        "child = box.start(ProcessSpec(['sleep', '300'], '/', {}))\n"
        "print(os.getpid(), flush=True); os.kill(os.getpid(), 9)"
    )
    pid = int(subprocess.run([sys.executable, "-c", source], capture_output=True).stdout)
    eventually(lambda: not agents_containers(docker, pid))


@pytest.mark.parametrize("pty", [False, True])
def test_it_can_be_typed_to(docker, pty):
    source = "import os\nwhile True: print(os.isatty(0), len(input('> ')))"
    profile = Profile(command=["python", "-c", source], idle="> ", pty=pty, settle=0.05)
    with temporary_copy(Tree(), Settings(agent_image=docker.image), (), ignore_event) as (environment, _):
        with HeadlessClient(profile, environment, timeout=60) as client:
            assert [output.content for output in client.send("x" * 5000)] == [f"{pty} 5000"]
        piped = HeadlessClient(Profile(command="wc -c"), environment, timeout=60)
        assert ([output.content for output in piped.send("four")], piped.exit_code) == (["5"], 0)
        with pytest.raises(UsageError, match="image has no `aider`"):
            HeadlessClient("aider", environment).send("go")
