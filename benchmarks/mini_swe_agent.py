"""Runs mini-swe-agent on a Python project. Its commands run in a container that has the project's packages."""

import json
import os
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks import native
from benchmarks.tools import install_tool
from selfcorrect.core.tree import Tree

VERSION = "2.4.6"
_REPLY_TOKENS = 2048
_COMMANDS = native.NativeCommands(
    image="python:3.13",
    # The extras are those in which projects list what their tests need. uv ignores one that does not exist.
    install="python -m venv ../tools && ../tools/bin/pip install -q uv && ../tools/bin/uv venv ../venv && "
    "SETUPTOOLS_SCM_PRETEND_VERSION=0.0.0 UV_NATIVE_TLS=1 "
    "../tools/bin/uv pip install --python ../venv -e '.[test,tests,cli]' pytest pytest-cov",
    test="pytest",
)

# Commands are written as text, because some servers leave a small model's tool calls in the text of its reply.
_LAUNCHER = """
import json, sys
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.docker import DockerEnvironment
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

options, config = json.loads(sys.argv[1]), get_config_from_spec("mini_textbased.yaml")

class RunningContainer(DockerEnvironment):
    def _start_container(self):
        self.container_id = options["container"]

    def cleanup(self):
        pass

config["model"]["model_kwargs"] |= options["request"]
config["environment"]["env"]["PATH"] = "/tmp/home/venv/bin:/usr/local/bin:/usr/bin:/bin"
model = LitellmTextbasedModel(model_name=options["model"], cost_tracking="ignore_errors", **config["model"])
shell = RunningContainer(image="", cwd=options["folder"], interpreter=["bash", "-c"], **config["environment"])
agent = DefaultAgent(model, shell, output_path=options["trajectory"], **config["agent"])
print("ready", flush=True)
agent.run(options["task"])
"""


@dataclass(frozen=True)
class AgentRun:
    """What the agent left in the project, and how it ended."""

    tree: Tree
    ending: str
    requests: int
    seconds: float


def run_agent(tree: Tree, checkout: Path, task: str, model: str, api_base: str, max_time: float) -> AgentRun:
    """Let the agent work on a copy of `checkout`, which holds `tree`. Its start-up does not count as its time.

    Only its changes to existing Python files are returned, so that its scratch files cannot count against it.
    """
    python, tag = install_tool("mini-swe-agent", VERSION, ">=3.10"), native.image_tag(_COMMANDS, tree.digest)
    native.install(_COMMANDS, checkout, tag)
    with tempfile.TemporaryDirectory() as home, native.container(tag, "--network=none") as container:
        trajectory = Path(home, "trajectory.json")
        no_thinking = {"chat_template_kwargs": {"enable_thinking": False}}
        request = {"api_base": api_base, "api_key": "none", "max_tokens": _REPLY_TOKENS, "extra_body": no_thinking}
        options = {"container": container, "folder": native.PROJECT, "trajectory": str(trajectory), "task": task}
        command = [str(python), "-I", "-c", _LAUNCHER, json.dumps(options | {"model": model, "request": request})]
        environment = {name: value for name, value in os.environ.items() if name.startswith(("DOCKER_", "PATH"))}
        environment |= {"HOME": home, "LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_SILENT_STARTUP": "1"}
        with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as agent:
            if not (agent.stdout and agent.stdout.readline()):
                raise SystemExit("mini-swe-agent did not start. Its error is above.")
            started = time.monotonic()
            with suppress(subprocess.TimeoutExpired):
                agent.communicate(timeout=max_time)
            agent.kill()
        seconds = time.monotonic() - started
        info = json.loads(trajectory.read_bytes())["info"] if trajectory.exists() else {}
        requests = info.get("model_stats", {}).get("api_calls", 0)
        return AgentRun(_read_changes(tree, container), info.get("exit_status") or "budget", requests, seconds)


def _read_changes(tree: Tree, container: str) -> Tree:
    script = "import json, os, sys; print(json.dumps({p: open(p).read() for p in sys.argv[1:] if os.path.isfile(p)}))"
    paths = tree.matching(["*.py"])
    output = native.docker("exec", f"--workdir={native.PROJECT}", container, "python", "-I", "-c", script, *paths)
    for path, text in json.loads(output.stdout).items():
        if text != tree.text(path):
            tree = tree.with_text(path, text)
    return tree
