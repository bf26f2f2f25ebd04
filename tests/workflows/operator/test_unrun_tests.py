"""A goal is not reached while tests that could object to it did not run."""

from tests.support.coding_agents import goal
from tests.support.samples import BROKEN, RIGHT

ACCEPTED = goal(acceptance=["$ python -m pytest test_calc.py"])
KEY = f'KEY = """-----BEGIN {"PRIVATE"} KEY-----\n{"A" * 64}\n"""\n'


def test_a_withheld_test_and_one_that_does_not_load_leave_the_goal_unverified(operator):
    files = {
        "test_tls.py": KEY + "def test_it(): assert 0\n",
        "test_old.py": "from calc import gone\ndef test_it(): pass\n",
    }
    result = operator.set_up({**BROKEN, **files}, ACCEPTED).run({"calc.py": RIGHT})
    assert (result.status, result.attempts, operator.branches) == ("unverified", 1, [])
    assert "test_tls.py did not run" in result.message
    assert "test_old.py does not load, so it cannot check the change to calc.py" in result.message
