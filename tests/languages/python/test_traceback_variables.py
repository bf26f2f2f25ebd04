"""The values at an exception, as results and prompts show them."""

import pytest

from tests.support.project import Script, block
from tests.support.samples import BROKEN, RIGHT

CRASH = "def add(a, b):\n    items = [1, 2, 3]\n    i = len(items)\n    return items[i]\n"
EXAMPLE = ">>> add(2, 3)\n5\n"
TEST = "from calc import add\ndef test_add():\n    assert add(2, 3) == 5\n"
CASE = "import calc, unittest\nclass T(unittest.TestCase):\n    def test_add(self): calc.add(2, 3)\n"


def values(finding):
    return {variable.name: variable.value for variable in finding.variables}


@pytest.mark.parametrize(
    "check",
    [
        {"test_calc.py": TEST},
        {"test_calc.py": CASE},
        {"prompt.md": EXAMPLE},
        {"calc.py": f'"""\n{EXAMPLE}"""\n{CRASH}'},
    ],
    ids=["pytest", "unittest", "example", "doctest"],
)
def test_the_failing_lines_values_come_first(project, check):
    [found] = project.write({"calc.py": CRASH, **check}).validate().findings
    assert list(values(found).items()) == [("items", "[1, 2, 3]"), ("i", "3"), ("a", "2"), ("b", "3")]


@pytest.mark.no_search
def test_a_model_is_told_them(project):
    assert project.write({"calc.py": CRASH, "test_calc.py": TEST}).fix(Script(block(RIGHT))).passed
    told = "out of range (in calc.py, line 4), where items = [1, 2, 3], i = 3, a = 2, b = 3\n"
    assert told in project.prompts("repair")[0]


def test_a_failed_assertion_of_a_test_has_none(project):
    test = "def test_add():\n    total = 3\n    assert total < 2\n"
    assert project.write({**BROKEN, "test_calc.py": test}).validate().findings[0].variables == ()


PARAMETRIZED = """
    import pytest
    from calc import add
    @pytest.mark.parametrize("pair, expected", [((0, 0), 0), ((2, 3), 5)])
    def test_add(pair, expected):
        {body}
"""
LOOP = """
    from calc import add
    def test_add():
        for pair, expected in [((0, 0), "0"), ((2, 3), "5")]:
            assert str(add(*pair)) == expected
"""


@pytest.mark.no_search
@pytest.mark.parametrize(
    "test",
    [
        PARAMETRIZED.format(body="assert add(*pair) == expected"),
        PARAMETRIZED.format(body="total = add(*pair); assert total == expected"),
        LOOP,
    ],
    ids=["parameters", "parameters of an earlier call", "loop"],
)
def test_a_model_is_told_the_inputs_of_the_case_that_failed(project, test):
    files = {"calc.py": "def add(a, b):\n    return a * b\n", "test_calc.py": test}
    assert project.write(files).fix(Script(block(RIGHT))).passed
    assert "`, where pair = (2, 3).\n" in project.prompts("repair")[0]


def test_parameters_are_shown_as_they_were_given_and_other_locals_are_not(project):
    test = """
        import pytest
        @pytest.mark.parametrize("stack, size, expected", [([1, 2], 5, 5)])
        def test_pop(stack, size, expected):
            pin = 1234
            top = stack.pop()
            assert top == expected
    """
    [found] = project.write({"test_calc.py": test}).validate().findings
    assert values(found) == {"stack": "[1, 2]", "size": "5"}


def test_a_long_text_is_not_cut_inside_a_word_that_may_be_a_secret(project):
    code = 'def add(a, b):\n    url = "at postgresql://app:" + "s3cret" * 9 + "@db/shop"\n    return url / 0\n'
    [found] = project.write({"calc.py": code, "test_calc.py": TEST}).validate().findings
    assert values(found)["url"] == "'at'... (length 82)"


def test_they_are_few_short_plain_and_steady(project):
    code = """
        import os
        class Loud(list):
            def __repr__(self):
                os._exit(0)
        class Box:
            def fail(self):
                loud, nested, address, huge = Loud(), [Loud()], repr(self), 10**5000
                self.size, many, text, ring = 1, list(range(10**5)), "ab\\n" * 10**5, {}
                ring[1] = ring
                one, spare = (1,), None
                return self.size / 0, ring, loud
        def add(a, b):
            return Box().fail()
    """
    [found] = project.write({"calc.py": code, "test_calc.py": TEST}).validate().findings
    shown = values(found)
    assert list(shown) == ["self.size", "ring", "many", "one", "spare"]
    assert (shown["many"], shown["one"]) == ("[0, 1, 2, 3, 4, 5, 6, 7, ...] (length 100000)", "(1,)")
    assert sum(map(len, shown.values())) <= 200
