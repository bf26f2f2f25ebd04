"""Projects with a store, each kept as one JSON file.

`python -m tests.promises.stores FOLDER` records them with today's code. That is for a new format: the files of a
format that was released are never recorded again.
"""

import base64
import hashlib
import json
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

from selfcorrect.cli.app import execute
from selfcorrect.config.load import user_config_file, user_state_dir
from selfcorrect.core.interaction import Decision
from tests.support.coding_agents import Operator, goal
from tests.support.model_server import ModelServer, Scripted
from tests.support.project import Project, Script, block
from tests.support.samples import RIGHT, TESTS, WRONG, returning

FORMAT_1 = Path(__file__).with_name("format-1")
SANDBOX = "unconfined"  # a batch checkpoint records the sandbox, and every machine has this one
HALF = "def half(a):\n    return a / 2\n"
_SIGNING_KEY = b"made up"
_KEPT = ("[!.]*", ".selfcorrect/*.patch", ".selfcorrect/attempts.git/**/*", ".git/objects/??/*", ".git/refs/**/*")


def batch_options(server):
    return ["--model", "openai/scripted", "--api-base", server.url, "--sandbox", SANDBOX, "--search"]


def install_agent(operator):
    """Install the agent under a name, so that the stored run holds no path."""
    (folder := user_config_file().with_name("agents")).mkdir(parents=True, exist_ok=True)
    (folder / "scripted.toml").write_text(f"command = {json.dumps(operator.command)}")


def unpack(name, project):
    stored = json.loads((FORMAT_1 / f"{name}.json").read_bytes())
    if any(path.startswith(".git/") for path in stored["base64"]):
        project.git("init", "-q", "--object-format=sha1")
    project.write({path: text.encode() for path, text in stored["text"].items()})
    project.write({path: base64.b64decode(data) for path, data in stored["base64"].items()})
    with closing(sqlite3.connect(project.root / ".selfcorrect/runs.db")) as database:
        database.executescript("\n".join(stored["database"]))
    _set_signing_key()
    if checkpoint := stored["bookmark"]:
        job = [str(project.root), str(project.root / stored["prompt"] if stored["prompt"] else None)]
        (folder := user_state_dir() / "batch").mkdir(exist_ok=True)
        (folder / f"{hashlib.sha256(json.dumps(job).encode()).hexdigest()}.json").write_text(json.dumps(checkpoint))
    return project


def _set_signing_key():
    user_state_dir().mkdir(parents=True, exist_ok=True)
    (user_state_dir() / "signing-key").write_bytes(_SIGNING_KEY)


def _packed(project, prompt):
    paths = sorted(path for glob in _KEPT for path in project.root.glob(glob) if path.is_file())
    files = {path.relative_to(project.root).as_posix(): path.read_bytes() for path in paths}
    with closing(sqlite3.connect(project.root / ".selfcorrect/runs.db")) as database:
        [version] = database.execute("PRAGMA user_version").fetchone()
        statements = [*database.iterdump(), f"PRAGMA user_version = {version};"]
    stored = {
        "prompt": prompt,
        "bookmark": next((json.loads(path.read_bytes()) for path in user_state_dir().glob("batch/*")), None),
        "text": {path: data.decode() for path, data in files.items() if "/objects/" not in path},
        "base64": {path: base64.b64encode(data).decode() for path, data in files.items() if "/objects/" in path},
        "database": statements,
    }
    return json.dumps(stored, indent=1).replace(str(project.root), "/project") + "\n"


def _finished(project):
    """A job that changed one file, and added the model's tests."""
    project.write({"prompt.md": "Write calc.py with add(a, b).\n", "calc.py": '"""Sums."""\n'})
    with ModelServer(Script([returning("0"), returning("a + b")], tests=block(TESTS))) as server:
        assert execute(["batch", str(project.root / "prompt.md"), *batch_options(server), "--search-time=1"]) == 0
    return "prompt.md"


def _interrupted(project):
    """A job whose server failed after a search, an analysis and one attempt."""
    project.write({"prompt.md": ">>> add(20, 3)\n23\n>>> add(7, 9)\n16\n", "calc.py": "def add(a, b):\n    return 0\n"})
    with ModelServer(["It is constant.", returning("23"), Scripted("no such key", status=401)]) as server:
        assert execute(["batch", str(project.root), *batch_options(server)]) == 3


def _operated(project):
    """The first goal is on its branch, and the second has failed once."""
    operator = Operator(project, project.root.with_name("agent"))
    install_agent(operator)
    goals = goal(description="Mend add()\n>>> add(2, 3)\n5"), goal(description="Mend half()\n>>> half(4)\n2.0")
    decider = SimpleNamespace(confirm=lambda: Decision("accept"), hint=lambda reason: None)
    steps = {"calc.py": RIGHT}, {"part.py": HALF.replace("2", "3")}
    result = operator.set_up({"calc.py": WRONG, "part.py": HALF.replace("2", "5")}, *goals).run(
        *steps, agent="scripted", max_attempts=1, autonomy="confirm", decider=decider
    )
    assert [each.status for each in result.goals] == ["passed", "failed"]


def record(target):
    for make in (_finished, _interrupted, _operated):
        with tempfile.TemporaryDirectory() as folder:
            os.environ |= {"XDG_STATE_HOME": f"{folder}/state", "XDG_CONFIG_HOME": f"{folder}/config"}
            os.environ.pop("SELFCORRECT_BUILD_NETWORK", None)
            _set_signing_key()
            project = Project(Path(folder).resolve() / "project", SANDBOX)
            text = _packed(project, make(project))
        assert not any(path in text for path in (tempfile.gettempdir(), sys.prefix, sys.base_prefix + "/"))
        (target / f"{make.__name__[1:]}.json").write_text(text)


if __name__ == "__main__":
    record(Path(sys.argv[1]))
