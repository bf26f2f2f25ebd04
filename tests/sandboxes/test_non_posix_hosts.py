"""With Docker, the host needs nothing that only Linux or POSIX has."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.docker import require_docker
from tests.support.model_server import ModelServer
from tests.support.project import Script, block
from tests.support.samples import BROKEN, PROMPT, RIGHT

WITHOUT_POSIX = Path(__file__).parents[1] / "support/without_posix.py"


@pytest.mark.no_search
@pytest.mark.docker
def test_the_docker_path_needs_nothing_of_posix(project):
    require_docker()
    project.write({"new/prompt.md": PROMPT, **{f"old/{path}": text for path, text in BROKEN.items()}})
    with ModelServer(Script(block(RIGHT))) as server:
        model = ["--model", "openai/scripted", "--api-base", server.url]
        commands = [["validate", "old"], ["fix", "old", *model], ["develop", "new/prompt.md", *model]]
        given = json.dumps([[*command, "--sandbox", "docker"] for command in commands])
        done = subprocess.run([sys.executable, WITHOUT_POSIX, given], cwd=project.root, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["[1, 0, 0]"], done.stderr
    assert project.read("old/calc.py") == project.read("new/calc.py") == RIGHT
