import json

import pytest

from selfcorrect.cli.app import execute
from tests.workflows.maintenance.stand_in_daemon import StandInDaemon


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    """Use a temporary cache, so that no test touches the real models and environments."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/selfcorrect"


@pytest.fixture
def command(project, capfd):
    """Return a function that runs a command on the project and returns its JSON."""

    def run(*arguments, code=0):
        capfd.readouterr()
        exit_code = execute([*map(str, arguments), "--dir", str(project.root), "--json"])
        stdout, stderr = capfd.readouterr()
        assert exit_code == code, stdout + stderr
        return json.loads(stdout)

    return run


@pytest.fixture
def daemon(monkeypatch):
    with StandInDaemon() as stand_in:
        monkeypatch.setenv("DOCKER_HOST", stand_in.host)
        monkeypatch.delenv("DOCKER_TLS_VERIFY", raising=False)
        monkeypatch.delenv("DOCKER_CERT_PATH", raising=False)
        yield stand_in
