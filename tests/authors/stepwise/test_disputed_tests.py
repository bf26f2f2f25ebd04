"""A model's test changes only if its expected value, derived again without sight of the code, differs."""

import pytest

from selfcorrect.authors.stepwise.test_review import parse_expected_outcome
from selfcorrect.core.assertion import ExpectedError, LiteralValue
from selfcorrect.core.verdict import Finding, Frame
from selfcorrect.languages.javascript import JavaScript
from selfcorrect.languages.python import Python
from tests.support.project import Script, block, dedent, prompt_of, purpose_of
from tests.support.samples import RIGHT

IN_WORDS = "Write calc.py with add(a, b), which gives their sum.\n"
LEAP = "Write leap.py with is_leap(year), by the Gregorian calendar.\n"
LEAP_TESTS = """
    from leap import is_leap

    def test_2024():
        assert is_leap(2024)

    def test_century_is_not_leap():
        assert is_leap(1900) is False
"""
BLAME = "The test is wrong.\nTarget: test_leap.py::test_century_is_not_leap\nWrong: test"


def read(language, text, test):
    """The test fails on the line that holds 77, the value that it expects."""
    text = dedent(text)
    line = max(number for number, each in enumerate(text.split("\n"), 1) if "77" in each or "fails" in each)
    return language.find_failed_assertion(text, Finding("assertion", "", f"t::{test}", frames=(Frame("t", line),)))


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("2 and 2 make 4.\nAnswer: 4", LiteralValue(4)),
        ("**Answer:** `[1, 'é']`.", LiteralValue([1, "é"])),
        ("Answer: {a: true, b: null}", LiteralValue({"a": True, "b": None})),
        ("False", LiteralValue(False)),
        ("<think>Answer: 3</think>Answer: None", LiteralValue(None)),
        ("Answer: raises ValueError", ExpectedError("ValueError")),
        *((unclear, None) for unclear in ("", BLAME, "Answer: unknown", "Answer: 4 or 5", "Answer: ...", "Answer:")),
        ("Answer: 4\nOr else\nAnswer: 5", None),
    ],
)
def test_only_a_clear_value_is_an_answer(reply, outcome):
    assert parse_expected_outcome(reply) == outcome


@pytest.mark.parametrize(
    ("body", "corrected"),
    [
        ("assert add(2, 2) == 77, 'not 77'", "assert add(2, 2) == 4,"),
        ("assert 77 == add(2, 2)", "assert 4 == add(2, 2)"),
        ("assert add(2, 2) == pytest.approx(77)", "approx(4)"),
        ("assert abs(add(2, 2) - 77) < 0.1", "- 4)"),
        ("assert add(2, 2) >= 77", "assert add(2, 2) == 4"),
        ("self.assertEqual(add(2, 2), 77)", "assertEqual(add(2, 2), 4)"),
        ("expected = 77\n    total = add(2, 2)\n    assert total == expected  # fails", "total == 4"),
        ("assert add(0, 0) != 77\n    assert 'é' != add(1, 1)\n    assert add(2, 2) == WANTED  # fails", "2) == 4"),
    ],
)
def test_a_python_assertion_is_shown_without_its_value(body, corrected):
    found = read(Python(), f"from calc import add\nWANTED = 77\ndef test_is_77():\n    {body}\n", "test_is_77")
    shown = f"{found.setup}\n{found.expression}"
    assert ("add(2, 2)" in shown, "from calc import add" in shown, "77" in shown) == (True, True, False)
    assert (found.contradicts(LiteralValue(4)), found.contradicts(LiteralValue(77.0))) == (True, False)
    assert corrected in found.with_expected(LiteralValue(4))


def test_earlier_steps_and_fixtures_are_shown_and_other_tests_are_not():
    text = """
        @pytest.fixture
        def stack():
            return Stack([1, 2])

        def test_other():
            assert 55

        def test_pop(stack):
            assert stack.pop() == 66
            assert stack.pop() == 77
    """
    found = read(Python(), text, "test_pop")
    assert found.setup.endswith("return Stack([1, 2])\nstack.pop()")
    assert ("55" in found.setup, found.is_only_assertion) == (False, False)


def test_only_the_failing_row_of_a_parametrized_test_is_corrected():
    text = (
        "@pytest.mark.parametrize('a, b', [(1, 2), (2, 77)])\ndef test_it(a, b):\n    assert double(a) == b  # fails\n"
    )
    found = read(Python(), text, "test_it[2-77]")
    assert (found.setup, found.expression, found.is_only_assertion) == ("a = 2", "double(a)", False)
    assert found.with_expected(LiteralValue(4)) == text.replace("77", "4")


def test_only_true_contradicts_a_test_that_expects_false():
    found = read(Python(), "def test_it():\n    assert not is_leap(77)\n", "test_it")
    assert [found.contradicts(LiteralValue(each)) for each in (True, False, 1, "wrong")] == [True, False, False, False]


def test_an_expected_exception_is_contradicted_only_by_another_outcome():
    found = read(Python(), "def test_it():\n    with pytest.raises(ValueError):\n        root(77)\n", "test_it")
    outcomes = (ExpectedError("ValueError"), ExpectedError("Exception"), ExpectedError("TypeError"), LiteralValue(1))
    assert [found.contradicts(each) for each in outcomes] == [False, False, True, True]
    assert (found.setup, found.expression) == ("", "root(77)")


@pytest.mark.parametrize(
    "body", ["for n in (1, 2):\n        assert f(n) == 77", "assert f(1) == g(77)", "check(f, 77)"]
)
def test_an_assertion_that_cannot_be_split_is_never_disputed(body):
    assert read(Python(), f"def test_it():\n    {body}\n", "test_it") is None


@pytest.mark.parametrize(
    ("body", "corrected"),
    [
        ("assert.strictEqual(add(2, 2), 77);", "strictEqual(add(2, 2), 4)"),
        ("assert(add(2, 2) === 77);", "=== 4"),
        ("expect(add(2, 2)).toBeGreaterThan(77);", "expect(add(2, 2)).toEqual(4);"),
        ("expect(add(0, 1)).toBe(1);\nexpect(add(2, 2)).toBe(77);", "toBe(4)"),
        ("const wanted = 77;\nconst sum = add(2, 2);\nexpect(sum).toEqual(wanted); // fails", "toEqual(4)"),
    ],
)
def test_a_javascript_assertion_is_shown_without_its_value(body, corrected):
    found = read(JavaScript(), f"const {{ add }} = require('./calc');\ntest('sums', () => {{\n{body}\n}});\n", "sums")
    shown = f"{found.setup}\n{found.expression}"
    assert ("add(2, 2)" in shown, "require" in shown, "77" in shown) == (True, True, False)
    assert (found.contradicts(LiteralValue(4)), corrected in found.with_expected(LiteralValue(4))) == (True, True)


@pytest.mark.parametrize("derived", [BLAME, "The test is wrong.\nAnswer: False"])
def test_a_right_test_stays_however_much_it_is_blamed(project, derived):
    code = block("def is_leap(year):\n    return year % 4 == 0")
    result = project.develop(LEAP, Script(code, tests=block(LEAP_TESTS), analyze=BLAME, referee=derived))
    assert (result.passed, result.dropped_tests, result.rewritten_tests) == (False, (), ())
    [prompt] = project.prompts("referee")
    assert "is_leap(1900)" in prompt
    assert not any(secret in prompt for secret in ("% 4", "False", "True", "not_leap"))


def test_correcting_one_assertion_keeps_the_others(project):
    tests = (
        "from calc import add\ndef test_sums():\n    two = 2\n    assert add(two, 2) == 7\n    assert add(-1, 3) == 2"
    )

    def model(request):
        if purpose_of(request) == "referee":
            return "Answer: 2" if "add(-1, 3)" in prompt_of(request) else "Answer: 4"
        return block(tests if purpose_of(request) == "tests" else "def add(a, b):\n    return abs(a) + b")

    result = project.develop(IN_WORDS, model, analyze="never")
    assert (result.passed, result.dropped_tests, result.rewritten_tests) == (False, (), ("test_calc.py::test_sums",))
    assert result.findings[0].call == "add(-1, 3)"


@pytest.mark.parametrize(("total", "passed"), [(5, True), (6, False)])
def test_a_test_that_cannot_run_is_corrected_but_keeps_its_values(project, total, passed):
    broken = "from calc import add\ndef test_add(two):\n    assert add(two, 3) == {}"
    fixed = block("def test_add():\n    two = 2\n    assert add(two, 3) == 5")
    script = Script(block(RIGHT), tests=[block(broken.format(total)), fixed])
    result = project.develop(IN_WORDS, script, max_attempts=2, analyze="never")
    assert (result.passed, result.dropped_tests, bool(result.rewritten_tests)) == (passed, (), passed)
    assert "a + b" not in project.prompts("tests")[1]


def test_the_models_tests_do_not_take_an_ignored_files_name(project):
    project.write({".gitignore": "test_calc.py\n", "test_calc.py": "mine = 1\n"})
    tests = block("from calc import add\ndef test_add():\n    assert add(2, 3) == 5")
    result = project.develop(IN_WORDS, Script(block(RIGHT), tests=tests))
    assert (result.changed, project.read("test_calc.py")) == (("calc.py", "test_calc_2.py"), "mine = 1\n")


@pytest.mark.no_search
def test_a_test_that_invents_a_function_of_pytest_is_corrected(project):
    test = "import pytest\nfrom calc import add\ndef test_add():\n    assert add(2, 3) == pytest.{}(5)"
    script = Script(block(RIGHT), tests=[block(test.format("approaching")), block(test.format("approx"))])
    result = project.develop("Write calc.py with add(a, b), which returns the sum.", script)
    assert (result.status, result.rewritten_tests) == ("passed", ("test_calc.py::test_add",))


def test_tests_that_leave_out_the_requested_function_are_asked_for_again(project):
    others = block("from calc import add\ndef test_add():\n    assert add(2, 3) == 6")
    wanted = block("from calc import double\ndef test_double():\n    assert double(4) == 8")
    script = Script(block("def double(n):\n    return 2 * n"), tests=[others, wanted])
    assert project.write({"calc.py": RIGHT}).fix(script, "Add a function `double(n)` to calc.py.").passed
    assert "They do not use `double`" in project.prompts("tests")[1]
    assert project.read("calc.py").startswith(RIGHT)
