"""Search, seen from outside."""

import shutil

import pytest

from selfcorrect import EnvironmentFailure
from selfcorrect.core.events import Searched
from selfcorrect.core.interaction import Decision
from tests.support.model_server import Scripted
from tests.support.needs import missing
from tests.support.project import Script, block, dedent
from tests.support.samples import BROKEN, PROMPT, RIGHT, TESTS, WRONG, returning

STRONG = {"calc.py": WRONG, "test_calc.py": f"{TESTS}    assert add(7, -2) == 5\n    assert add(4, 4) == 8\n"}
NO_MODEL = [Scripted("no such key", status=401)]
BEYOND_SEARCH = {**BROKEN, "calc.py": "def add(a, b):\n    raise NotImplementedError(0)\n"}


class Answers:
    def __init__(self, *actions):
        self._actions = list(actions)

    def confirm(self):
        return Decision(self._actions.pop(0))

    def hint(self, reason):
        return None


def searches(project):
    return [event for event in project.events if isinstance(event, Searched)]


def test_it_needs_no_model_and_the_run_tells_of_it(project, confined):
    wrong = b"def add(a, b):  # caf\xc3\xa9\r\n\treturn (a  -  b)  # the sum\r\n"
    project.write({**STRONG, "calc.py": wrong})
    done = project.cli("fix", "--json", "--sandbox", confined, "--offline", "--model", "hf:none/none")
    facts = [done.json[key] for key in ("status", "fixed_by", "attempts", "model", "weak_checks", "notes")]
    assert (done.code, facts) == (0, ["passed", "search", 0, None, False, []])
    assert project.files()["calc.py"] == wrong.replace(b"-", b"+")
    story = project.cli("show").stdout
    assert all(words in story for words in ("0 attempts", "Found by search", "small edits tried", "search    2 |"))


def test_no_search_leaves_it_to_the_model(project):
    result = project.write(STRONG).fix(Script(block(RIGHT)), search=False)
    assert (result.fixed_by, result.attempts, searches(project)) == ("model", 1, [])


def test_it_finds_a_fault_behind_the_files_that_the_tests_call(project):
    project.write(
        {
            "src/shop/__init__.py": "",
            "src/shop/rules.py": """
                import functools

                class Rule:
                    def applies(self, count):
                        return count > 0

                class Bulk(Rule):
                    def __init__(self):
                        self.__least = 10

                    @functools.cache
                    def applies(self, count):
                        return super().applies(count) and count > self.__least
            """,
            "src/shop/cart.py": """
                from shop.rules import Bulk
                RULE = Bulk()

                def total(count):
                    return count * (9 if RULE.applies(count) else 10)
            """,
            "tests/test_cart.py": """
                import unittest
                from shop.cart import total

                class Totals(unittest.TestCase):
                    def test_few(self):
                        self.assertEqual([total(1), total(9)], [10, 90])
                    def test_many(self):
                        self.assertEqual([total(11), total(10)], [99, 90])
            """,
        }
    )
    result = project.fix(NO_MODEL, keep_best=True)
    assert (result.fixed_by, result.changed) == ("search", ("src/shop/rules.py",))
    assert "count >= self.__least" in project.read("src/shop/rules.py")


@pytest.mark.parametrize(
    ("wrong", "right", "status"),
    [
        ("def add(a, b):\n    return operator.add(a, b)\n", "import operator\n", "passed"),
        ("START = 1\n\n\ndef add(a, b):\n    return sum((a, b), START)\n", "START = 0\n", "unverified"),
    ],
    ids=["an import", "a constant"],
)
def test_edits_outside_functions(project, wrong, right, status):
    result = project.write({**STRONG, "calc.py": wrong}).fix(NO_MODEL, keep_best=True)
    assert (result.status, project.read("calc.py").startswith(right)) == (status, True)


def test_edits_that_hang_or_eat_memory_do_not_end_the_search(project):
    code = dedent("""
        def halves(n):
            seen = []
            while n > 1:
                seen += [n] * 50_000
                n //= 3
            return seen[::50_000]
    """)
    tests = "from calc import halves\ndef test_it():\n    assert (halves(8), halves(5)) == ([8, 4, 2], [5, 2])\n"
    result = project.write({"calc.py": code, "test_calc.py": tests}).fix(NO_MODEL, keep_best=True, memory="256m")
    assert (result.fixed_by, project.read("calc.py")) == ("search", code.replace("3", "2"))


def test_tests_in_several_files_and_classes(project):
    def holding(*cases):
        tests = (f"    def test_{a}(self):\n        assert add({a}, {b}) == {a + b}\n" for a, b in cases)
        return f"from calc import add\nclass TestAdd:\n{''.join(tests)}"

    files = {"test_a.py": holding((1, 0), (2, 3)), "test_b.py": holding((4, 0), (5, 0), (6, 1), (7, -2))}
    result = project.write({"calc.py": WRONG, **files}).fix(Script())
    assert (result.fixed_by, project.read("calc.py"), project.requests) == ("search", RIGHT, [])


def test_two_faults_are_fixed_one_after_the_other(project):
    more = "from calc import low\ndef test_low():\n    assert (low(1, 2), low(5, 3), low(0, 9)) == (1, 3, 0)\n"
    project.write({**STRONG, "calc.py": f"{WRONG}def low(a, b):\n    return max(a, b)\n", "test_low.py": more})
    assert project.fix(NO_MODEL, keep_best=True).status == "unverified"
    assert project.read("calc.py") == f"{RIGHT}def low(a, b):\n    return min(a, b)\n"


def test_it_fixes_the_last_draft_at_no_attempt(project):
    prompt = f"{PROMPT}>>> add(7, -2)\n5\n>>> add(4, 4)\n8\n"
    result = project.develop(prompt, Script(block(WRONG)), max_attempts=1)
    assert (result.fixed_by, result.attempts, result.evidence) == ("search", 1, "prompt-examples")
    assert (project.purposes, project.read("calc.py")) == (["draft"], RIGHT)


def test_a_wrong_draft_is_not_bent_to_fit_weak_checks(project):
    prompt = "Write calc.py with add(a, b).\n\n>>> add(2, 2)\n4\n"
    result = project.develop(prompt, Script([block(WRONG), block(RIGHT)]))
    assert (result.fixed_by, project.read("calc.py")) == ("model", RIGHT)
    assert searches(project)[0].passing


@pytest.mark.parametrize(("search", "maker"), [(None, "model"), (True, "search")])
def test_a_models_tests_are_searched_against_only_on_request(project, search, maker):
    script = Script([block(WRONG), block(RIGHT)], tests=block(STRONG["test_calc.py"]))
    assert project.develop("Write calc.py with add(a, b).", script, search=search).fixed_by == maker


def test_code_is_not_bent_to_please_a_linter(project):
    project.write({**STRONG, "calc.py": f"{RIGHT}LIMIT = 10\n"})
    result = project.fix(Script(block(RIGHT)), lint="! grep -Hn '= 10' calc.py", max_attempts=1)
    assert (result.attempts, searches(project)) == (1, [])


def test_under_confirm_nothing_runs_unseen(project):
    result = project.write(STRONG).fix(Script(block(RIGHT)), autonomy="confirm", decider=Answers("accept"))
    assert (result.fixed_by, searches(project)) == ("model", [])


def test_a_found_edit_can_be_rejected_and_costs_no_attempt(project):
    settings = {"autonomy": "confirm", "decider": Answers("reject", "accept"), "search": True, "max_attempts": 1}
    result = project.write(STRONG).fix(Script(returning("sum((a, b))")), **settings)
    assert (result.fixed_by, result.attempts, "sum(" in project.read("calc.py")) == ("model", 1, True)


def test_a_resumed_run_recalls_what_was_found(project):
    stopped = project.write(STRONG).fix(Script(), autonomy="confirm", decider=Answers("stop"), search=True)
    result = project.resume(Script(), decider=Answers("accept"))
    assert (stopped.status, result.status, project.requests) == ("interrupted", "passed", [])
    assert ([each.recalled for each in searches(project)], project.read("calc.py")) == ([False, True], RIGHT)


@pytest.mark.parametrize("search", [None, False])
def test_a_resumed_run_keeps_the_replies_after_a_vain_search(project, search):
    with pytest.raises(EnvironmentFailure):
        project.write(BEYOND_SEARCH).fix(["It raises.", Scripted("no such key", status=401)])
    assert (project.resume(Script(block(RIGHT)), search=search).status, project.purposes) == ("passed", ["repair"])


def test_it_stops_when_its_time_is_up(project):
    slow = "import time\nfrom calc import add\ndef test_add():\n    time.sleep(0.1)\n    assert add(2, 3) == 'five'\n"
    project.write({"calc.py": WRONG, "test_calc.py": slow}).fix(Script(block(WRONG)), search_time=1, max_attempts=1)
    assert not searches(project)[0].complete


def test_it_works_through_a_test_command(project):
    result = project.write(STRONG).fix(NO_MODEL, test_command="python -m pytest -q", keep_best=True)
    assert (result.status, project.read("calc.py")) == ("unverified", RIGHT)


def test_javascript(project):
    if not shutil.which("node"):
        missing("Node is not installed")
    code = "function add(a, b) {\n  return a - b; // the sum\n}\nmodule.exports = { add };\n"
    tests = """
        const { add } = require("./calc.js"), test = require("node:test"), same = require("node:assert").equal;
        test("small", () => same(add(2, 3), 5));
        test("negative", () => same(add(7, -2), 5));
    """
    result = project.write({"calc.js": code, "calc.test.js": tests}).fix(NO_MODEL, keep_best=True)
    assert (result.status, project.read("calc.js")) == ("unverified", code.replace("-", "+"))
    assert "could not be compared" in result.message
