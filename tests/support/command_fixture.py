import pytest

from selfcorrect.cli.app import execute
from tests.support.project import Finished


@pytest.fixture
def command(capsys):
    """The command line in this process, which spares the start-up."""

    def run(project, *arguments):
        capsys.readouterr()
        code = execute([*map(str, arguments), "--dir", str(project.root)])
        return Finished(code, *capsys.readouterr())

    return run
