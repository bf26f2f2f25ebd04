"""Validation of projects that are large or unusually laid out."""

import pytest

from selfcorrect.core.errors import UsageError
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Counts
from selfcorrect.languages.python import test_discovery
from selfcorrect.project import reader
from selfcorrect_sandboxes import File

COLLECTOR = """
    import pytest

    class Sample(pytest.Item):
        def runtest(self):
            assert self.path.read_text() == "good"

    class SampleFile(pytest.File):
        def collect(self):
            yield Sample.from_parent(self, name="")

    def pytest_collect_file(file_path, parent):
        return SampleFile.from_parent(parent, path=file_path) if file_path.suffix == ".sample" else None
"""
WORDY = """
    def test_wordy(record_property):
        for number in range(65):
            record_property("log", "x" * 2**20)
"""


def test_a_plugins_tests_count_even_without_a_name(project):
    files = {"conftest.py": COLLECTOR, "a.sample": "good", "b.sample": "bad", "test_it.py": "def test_it(): pass"}
    result = project.write(files).validate()
    assert result.tests == Counts(passed=2, failed=1)
    assert [found.test for found in result.findings] == ["b.sample::"]


@pytest.mark.parametrize("settings", [{}, {"test_command": "python -m pytest"}], ids=["detected", "configured"])
def test_a_report_past_the_limit_says_so(project, confined, settings):
    result = project.write({"test_it.py": WORDY}).validate(sandbox=confined, memory="2g", **settings)
    assert (result.failure, result.violations) == ("limit", ())
    assert "reports are too large: the limit is 64" in result.findings[0].message


def test_too_many_bytes_are_refused_unread(project, monkeypatch):
    with open(project.root / "huge.bin", "wb") as file:
        file.truncate(reader.MAX_BYTES + 1)
    monkeypatch.delattr(reader, "read_file")
    with pytest.raises(UsageError, match="200 MiB"):
        project.validate()


def test_what_holds_for_the_whole_tree_is_not_worked_out_for_each_file(monkeypatch):
    looks = []
    monkeypatch.setattr(test_discovery, "_named", lambda path, pattern: looks.append(path) or path.startswith("test_"))

    def work(files):
        looks.clear()
        tree = Tree({f"test_{number}.py": File(b"def test_it(): pass") for number in range(files)})
        assert all(test_discovery.find_defined_tests(tree, path) for path in tree)
        return len(looks)

    assert 0 < work(100) <= 10 * work(10)
