"""Stand-ins for a coding CLI, and a project for the operator."""

import json
import shlex
import sys
import time
from pathlib import Path

import selfcorrect
from tests.support.project import dedent

_SCRIPTED = """\
import json, os, pathlib, subprocess, sys, time
here = pathlib.Path(__file__).parent
with open(here / "calls.jsonl", "a") as calls:
    calls.write(json.dumps({"prompt": sys.argv[1], "time": time.time(), "folder": os.getcwd()}) + "\\n")
steps = json.loads((here / "steps.json").read_text())
step = steps[min(len((here / "calls.jsonl").read_text().splitlines()), len(steps)) - 1]
if isinstance(step, str):
    exec(step)
    sys.exit()
for name, text in step.items():
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    os.remove(name) if text is None else pathlib.Path(name).write_text(text)
print("Done. All tests pass.")
"""


def goal(kind="bugfix", description="add() subtracts", **more):
    fields = {"type": kind, "description": description, **more}
    return "[[goal]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items())


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def program(folder, source):
    """A command for the Python program `source`."""
    (path := Path(folder, "agent.py")).write_text(dedent(source), encoding="utf-8")
    return shlex.join([sys.executable, "-S", str(path)])


class Operator:
    """Its agent takes one step a call, and the last again. A step is files to write, or Python to run."""

    def __init__(self, project, folder):
        self.project, self.folder = project, folder
        folder.mkdir()
        self.command = f"{program(folder, _SCRIPTED)} {{prompt}}"

    def set_up(self, files, *goals):
        self.project.write({**files, "GOALS.toml": "\n".join(goals or [goal()])})
        for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "The user's own history"]):
            self.project.git(*command)
        return self

    def script(self, *steps):
        (self.folder / "steps.json").write_text(json.dumps(steps))

    def run(self, *steps, **settings):
        self.script(*steps)
        own = {} if "agent" in settings else {"agent_command": self.command}
        place = {} if "agent_image" in settings else {"agent_on_host": True}
        usual = {"agent_interval": 0, "sandbox": self.project.sandbox, "on_event": self.project.events.append}
        return selfcorrect.operate(self.project.root / "GOALS.toml", **{**own, **place, **usual, **settings})

    @property
    def calls(self):
        path = self.folder / "calls.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    @property
    def prompts(self):
        return [call["prompt"] for call in self.calls]

    @property
    def branches(self):
        return self.project.git("for-each-ref", "--format=%(refname:short)", "refs/heads/selfcorrect").split()

    def committed(self, result, path):
        return self.project.git("show", f"{result.branch}:{path}") + "\n"
