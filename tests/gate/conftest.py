import pytest

import selfcorrect
from selfcorrect.core.result import Result
from selfcorrect.gate import pull_request
from tests.support.github_server import REPO
from tests.support.world_fixture import world  # noqa: F401

CALC = "def total(numbers):\n    return sum(numbers)\n\n\ndef half(number):\n    return number / 2\n"
TESTS = """\
from calc import half, total


def test_total():
    assert total([2, 3]) == 5


def test_half():
    assert half(4) == 2
"""


class Repository:
    """A change is a file's new text, an (old, new) replacement in it, or None to delete it."""

    def __init__(self, project):
        self.project, self.root, self.git = project, project.root, project.git
        self.git("init")
        self.commit({"calc.py": CALC, "tests/test_calc.py": TESTS})

    def commit(self, changes):
        for name, change in changes.items():
            if change is None:
                (self.root / name).unlink()
            elif isinstance(change, tuple):
                assert change[0] in self.project.read(name)
                self.project.write({name: self.project.read(name).replace(*change)})
            else:
                self.project.write({name: change})
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", "Change")
        return self

    def branch(self, changes):
        self.git("switch", "-c", "work")
        self.commit(changes)
        self.git("switch", "main")
        return self

    def validate(self, **settings):
        return self.project.validate(base="main", head="work", **settings)

    def cli(self, *arguments, **options):
        return self.project.cli("validate", "--base", "main", "--head", "work", *arguments, **options)


@pytest.fixture
def repo(project):
    return Repository(project)


@pytest.fixture
def validate(world, monkeypatch):  # noqa: F811
    monkeypatch.setattr(pull_request, "Clock", lambda: world.clock)
    where = {"repo": REPO, "pr": 1, "github_url": world.github.root, "git_url": str(world.origin.path)}
    return lambda **options: selfcorrect.validate(**{**where, "sandbox": world.sandbox, **options})


@pytest.fixture
def validator(monkeypatch):
    """Replace validation with a fake that records its `merges`. Each passes, unless `verdicts` says otherwise."""

    def fake_validate(merge, *_):
        fake_validate.merges.append(merge)
        return Result(**{"status": "passed", "message": "", "head": merge.head, **next(fake_validate.verdicts, {})})

    fake_validate.merges, fake_validate.verdicts = [], iter(())
    monkeypatch.setattr("selfcorrect.runs.validation.validate_merge_in_sandbox", fake_validate)
    return fake_validate
