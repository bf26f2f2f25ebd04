import pytest

from selfcorrect.cli.app import execute
from tests.support.project import Finished


@pytest.fixture
def command(project, monkeypatch, capsys):
    """Run the command line in this process, in the project's folder."""
    monkeypatch.chdir(project.root)

    def run(*arguments):
        capsys.readouterr()
        return Finished(execute(list(map(str, arguments))), *capsys.readouterr())

    return run
