"""A package that is missing is named, and never installed on a guess."""

from contextlib import closing

import pytest

from selfcorrect.core.events import Judged
from selfcorrect.dependencies.indexes import IndexConfig
from tests.support.environments import installing_backend
from tests.support.packages import Index
from tests.support.project import Script, block
from tests.support.samples import BROKEN, RIGHT


def absent(module):
    """The local sandbox has this interpreter's packages, which may include the missing one."""
    return f"import sys\nsys.path.clear()\nimport {module}\n"


@pytest.mark.parametrize(("module", "package"), [("yaml", "PyYAML"), ("PIL", "Pillow")])
def test_the_package_is_named_and_not_its_module(project, module, package):
    result = project.write({"main.py": absent(module)}).validate()
    assert (result.failure, f"package {package} " in result.findings[0].hint) == ("dependency", True)


@pytest.mark.no_search
def test_an_invented_requirement_is_named_to_the_model_and_the_user(project, monkeypatch, tmp_path):
    inventing = block(RIGHT, "calc.py") + block("invented-adder", "requirements.txt", "text")
    with closing(Index()) as index, installing_backend("local", tmp_path / "cache"):
        index.add_wheel("pytest")
        monkeypatch.setattr(
            IndexConfig, "from_user_config", lambda: IndexConfig(pip=(("index-url", f"{index.url}/simple"),))
        )
        result = project.write(BROKEN).fix(Script(inventing), max_attempts=2, new_packages="allow")
    [refused, *_] = (event.verdict for event in project.events if isinstance(event, Judged) and event.attempt)
    assert (result.passed, refused.findings[0].kind) == (False, "dependency")
    assert "no release of invented-adder fits" in refused.findings[0].message
    assert "no release of invented-adder fits" in project.prompts()[-1]
