from tests.support.coding_agents import goal
from tests.support.samples import BROKEN, RIGHT, WRONG


def test_an_unrelated_red_test_does_not_stand_for_a_bugfix(operator):
    result = operator.set_up(BROKEN, goal(description="label(1) should say '1 item'")).run({"calc.py": RIGHT})
    assert (result.status, result.failure, operator.calls) == ("failed", "no-tests", [])
    assert "not about this bug" in result.message


def test_an_unrelated_red_test_does_not_stand_for_a_feature(operator):
    result = operator.set_up(BROKEN, goal("feature", "Add CSV export", max_attempts=1)).run({"calc.py": RIGHT})
    assert (result.status, operator.branches, bool(result.patch)) == ("unverified", [], True)


def test_an_agent_is_told_of_a_file_that_is_still_missing(operator):
    operator.set_up(BROKEN, goal(description="add() subtracts. Correct it, and write a README."))
    result = operator.run({"calc.py": RIGHT}, {"README.md": "# Calc\n"})
    assert (result.status, result.changed) == ("passed", ("README.md", "calc.py"))
    assert "README, which was not written" in operator.prompts[1]


def test_an_acceptance_script_that_asserts_is_frozen_whatever_its_name(operator):
    files = {"calc.py": WRONG, "try_it.py": "from calc import add\nassert add(2, 3) == 5\n"}
    result = operator.set_up(files, goal(acceptance=["$ python try_it.py"], max_attempts=1)).run({"try_it.py": ""})
    assert [violation.kind for violation in result.violations] == ["frozen-file"]
