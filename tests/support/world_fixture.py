import pytest

from tests.support.world import CREDENTIALS, World


@pytest.fixture
def world(project, tmp_path, monkeypatch):
    for name, value in CREDENTIALS.items():
        monkeypatch.setenv(name, value)
    with World(tmp_path, project.sandbox) as world:
        yield world
