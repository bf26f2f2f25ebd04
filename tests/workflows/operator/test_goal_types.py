"""What each type of goal must show, and what an agent may not do on the way."""

import pytest

from tests.support.coding_agents import goal
from tests.support.samples import BROKEN, RIGHT, TESTS, WORKING, WRONG

DOUBLE = RIGHT + "\n\ndef double(a):\n    return 2 * a\n"
TEST_DOUBLE = "from calc import double\n\n\ndef test_double():\n    assert double(2) == 4\n"
TIDY = "def add(left, right):\n    return left + right\n"


def kinds(result):
    return [violation.kind for violation in result.violations]


def test_a_bugfix_is_reached_after_feedback_and_lands_on_a_branch(operator, project):
    criterion = "The public API does not change"
    operator.set_up(BROKEN, goal(acceptance=["$ python -m pytest test_calc.py", criterion], allow=["calc.py"]))
    project.write({"notes.txt": "mine"})
    before = project.files(), project.git("status", "--porcelain", "--branch"), project.git("rev-parse", "HEAD")
    result = operator.run({"calc.py": "def add(a, b):\n    return a + 2 * b\n"}, {"calc.py": RIGHT})
    assert (result.status, result.evidence, result.attempts, result.fixed_by) == ("passed", "user-tests", 2, "agent")
    assert criterion in operator.prompts[0]
    assert "must give `5`, but gave `8`" in operator.prompts[1]
    assert result.goals[0].unverified == (criterion,)
    assert (operator.branches, operator.committed(result, "calc.py")) == ([result.branch], RIGHT)
    assert project.git("log", "--format=%s", f"main..{result.branch}") == "add() subtracts"
    assert (
        project.files(),
        project.git("status", "--porcelain", "--branch"),
        project.git("rev-parse", "HEAD"),
    ) == before


def test_a_bugfix_with_nothing_failing_troubles_no_agent(operator):
    result = operator.set_up(WORKING, goal(acceptance=["$ true"])).run({"calc.py": TIDY})
    assert (result.status, result.failure, operator.calls, operator.branches) == ("failed", "no-tests", [], [])


def test_changes_to_tests_and_outside_allow_are_refused_and_explained(operator):
    operator.set_up({**BROKEN, "README.md": "x"}, goal(allow=["*.py"], max_attempts=5))
    result = operator.run(
        {"test_calc.py": TESTS.replace("== 5", "== -1")},
        {"calc.py": RIGHT, "README.md": None},
        {"calc.py": RIGHT, "test_more.py": TESTS},
        {"calc.py": RIGHT, "GOALS.toml": ""},
        f"open('calc.py', 'w').write({RIGHT!r}); os.symlink('../elsewhere', 'link.py')",
    )
    assert (result.status, result.attempts, operator.branches) == ("rejected", 5, [])
    assert [(each.kind, each.path) for each in result.violations] == [
        ("frozen-file", "test_calc.py"),
        ("outside-allow", "README.md"),
        ("frozen-file", "test_more.py"),
        ("frozen-file", "GOALS.toml"),
        ("outside-allow", "GOALS.toml"),
        ("outside-allow", "link.py"),
    ]
    assert "test_calc.py was changed" in operator.prompts[1]


def test_the_script_behind_an_acceptance_command_is_frozen(operator):
    files = {"calc.py": WRONG, "check_add.py": "import calc\nassert calc.add(2, 3) == 5\n"}
    result = operator.set_up(files, goal(acceptance=["$ python check_add.py"], max_attempts=1)).run(
        {"check_add.py": ""}
    )
    assert (result.status, kinds(result)) == ("rejected", ["frozen-file"])


@pytest.mark.parametrize(("kind", "files"), [("bugfix", BROKEN), ("feature", WORKING), ("refactor", WORKING)])
def test_no_change_is_never_a_success_whatever_the_agent_says(operator, kind, files):
    result = operator.set_up(files, goal(kind)).run({})
    assert (result.status, result.attempts, operator.branches) == ("stuck", 3, [])
    assert "changed no file" in result.message


def test_a_feature_needs_a_test_that_fails_without_it(operator, project):
    operator.set_up(WORKING, goal("feature", "Add double()"))
    result = operator.run(
        {"calc.py": DOUBLE, "test_double.py": "def test_nothing():\n    pass\n"}, {"test_double.py": TEST_DOUBLE}
    )
    assert (result.status, result.evidence, result.attempts) == ("passed", "model-tests", 2)
    assert result.changed == ("calc.py", "test_double.py")
    assert "Add a test in a new test file" in operator.prompts[1]
    project.git("merge", "-q", result.branch)
    origins = {case.id: case.origin for case in project.validate().verdict.cases}
    assert origins["test_double.py::test_double"] == "model-tests"


def test_a_command_that_runs_only_the_agents_test_is_not_the_users_evidence(operator):
    operator.set_up(WORKING, goal("feature", "Add double()", acceptance=["$ python -m pytest test_double.py"]))
    result = operator.run({"calc.py": DOUBLE, "test_double.py": TEST_DOUBLE})
    assert (result.status, result.evidence) == ("passed", "model-tests")


def test_new_tests_may_not_sway_the_users(operator):
    operator.set_up(BROKEN, goal("feature", max_attempts=2))
    patching = "import calc\n\ncalc.add = lambda a, b: a + b\n\n\ndef test_more():\n    assert calc.MORE\n"
    code = {"calc.py": WRONG + "MORE = 1\n"}
    result = operator.run({**code, "conftest.py": patching}, {**code, "test_a.py": patching})
    assert (result.status, sorted(kinds(result))) == ("rejected", ["frozen-file", "swayed-test"])


def test_a_refactor_keeps_every_outcome_even_a_failure(operator):
    result = operator.set_up(BROKEN, goal("refactor")).run({"calc.py": RIGHT}, {"calc.py": TIDY.replace("+", "-")})
    assert "test_calc.py::test_add went from failed to passed" in operator.prompts[1]
    assert (result.status, result.preexisting_failures) == ("passed", ("test_calc.py::test_add",))


def test_old_lint_is_excused_and_new_lint_is_not(operator):
    operator.set_up({**WORKING, "old.py": "# FIXME\n"}, goal("refactor"))
    lint = "! grep -nH FIXME *.py | sed 's/:#/: /' | grep ."
    result = operator.run({"calc.py": f"# FIXME\n{TIDY}"}, {"calc.py": TIDY}, lint=lint)
    assert "calc.py, line 1" in operator.prompts[1]
    assert (result.status, result.attempts, result.preexisting_failures) == ("passed", 2, ("lint",))


def test_a_test_that_the_goal_excuses_must_still_run(operator):
    operator.set_up(BROKEN, goal(acceptance=["$ python -m pytest test_calc.py"], max_attempts=1))
    leaving = "import os\n\n\ndef add(a, b):\n    return a if not b else os._exit(0)\n"
    assert operator.run({"calc.py": leaving}).status == "rejected"
