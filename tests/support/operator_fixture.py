import pytest

from tests.support.coding_agents import Operator


@pytest.fixture
def operator(project, tmp_path):
    return Operator(project, tmp_path / "agent")
