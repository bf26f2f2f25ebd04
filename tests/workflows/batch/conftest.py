import json

import pytest

from selfcorrect.cli.app import execute
from tests.support.model_server import ModelServer
from tests.support.project import Finished, Project
from tests.support.samples import BROKEN


class Desk:
    """The working folder, with several projects in it."""

    def __init__(self, root, sandbox, capsys):
        self.root, self.sandbox, self._capsys = root, sandbox, capsys
        self.requests = []

    def project(self, name, files=BROKEN):
        return Project(self.root / name, self.sandbox).write(files)

    def flags(self, server):
        self.requests = server.requests
        return ["--model", "openai/scripted", "--api-base", server.url, "--sandbox", self.sandbox, "--analyze", "never"]

    def batch(self, script, *arguments, **serving):
        with ModelServer(script, **serving) as server:
            return self.cli("batch", *self.flags(server), *arguments)

    def cli(self, *arguments):
        code = execute(list(map(str, arguments)))
        return Finished(code, *self._capsys.readouterr())

    def jobs(self, script, *arguments, **serving):
        return {
            job["path"]: job for job in json.loads(self.batch(script, *arguments, "--json", **serving).stdout)["jobs"]
        }


@pytest.fixture
def desk(project, monkeypatch, capsys):
    monkeypatch.chdir(project.root)
    return Desk(project.root, project.sandbox, capsys)
