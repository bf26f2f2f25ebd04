import pytest

from tests.support.project import Script, block
from tests.support.samples import RIGHT


@pytest.mark.no_search
def test_a_batch_refuses_an_unknown_package_and_lists_the_known_one(desk):
    project = desk.project("one")
    replies = [block(RIGHT, "calc.py") + block(name, "docs/requirements.txt", "text") for name in ("made-up", "sphinx")]
    summary = desk.batch(Script(replies), "one", "--json").json
    assert (summary["new_packages"], summary["jobs"][0]["new_packages"]) == (["sphinx"], ["sphinx"])
    assert project.read("docs/requirements.txt") == "sphinx\n"
