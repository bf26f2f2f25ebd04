"""Which edits the search writes, which it only suggests, and which it rejects."""

import json
import sqlite3

import pytest

from selfcorrect import EnvironmentFailure
from selfcorrect.authors.search.search_space import SearchSpace
from selfcorrect.core.events import Notice
from tests.authors.search.test_search import NO_MODEL, STRONG, Answers
from tests.support.project import Script, block, dedent
from tests.support.samples import WRONG, returning

ONE_INPUT = {
    "cart.py": "def total(price, count):\n    return price - count\n",
    "test_cart.py": "from cart import total\ndef test_total():\n    assert total(2, 2) == 4\n",
}
WRONG_GUARD = {
    "report.py": '''
        def report(rows, title="", width=None):
            """The title, then a line for each row. `width` cuts the cells."""
            if width is not None:
                widths = [width] * len(rows[0])
                rows = [[cell[:most] for cell, most in zip(row, widths)] for row in rows]
            return "\\n".join(([title] if title else []) + [" ".join(row) for row in rows])
    ''',
    "test_report.py": """
        from report import report
        def test_rows():
            assert report([["a", "b"]]) == "a b"
        def test_title():
            assert report([["a"]], "T") == "T\\na"
        def test_title_alone():
            assert report([], "T") == "T"
        def test_width():
            assert report([["abc", "de"]], "T", width=1) == "T\\na d"
        def test_wide():
            assert report([["abc"], ["defgh"]], width=4) == "abc\\ndefg"
        def test_no_rows_with_width():
            assert report([], width=5) == ""
    """,
}
MORE_EMPTY_REPORTS = "    assert report([], width=1) == report([], width=2) == ''\n"
WIDTH = "def width(rows, headers):\n    return len(rows[0])\n"


def with_tests(code, *tests):
    """A project with a test for each of the given conditions."""
    lines = (f"def test_{number}():\n    assert {test}\n" for number, test in enumerate(tests))
    return {"calc.py": code, "test_calc.py": f"from calc import *\n{''.join(lines)}"}


def notices(project):
    return "\n".join(event.text for event in project.events if isinstance(event, Notice))


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (ONE_INPUT, "To settle it, add a test of total("),
        (with_tests(WRONG, "add(2, 2) == 4", "add(3, 1.5) == add(1.5, 3) == 4.5"), "different edits pass"),
        (
            with_tests(
                "def capitals(text):\n    return [each for each in text if each.islower()]\n",
                *(f"capitals('a{each}b') == ['{each}']" for each in "XYZ"),
            ),
            "different edits pass",
        ),
        (WRONG_GUARD, "corrects only 1 tested input"),
        (
            {**WRONG_GUARD, "test_report.py": dedent(WRONG_GUARD["test_report.py"]) + MORE_EMPTY_REPORTS},
            "report([], title='T', width=",
        ),
        (
            with_tests(
                WIDTH, "width([[1, 2, 3]], ['one', 'two', 'six']) == 3", "width([], ['one', 'two', 'six']) == 3"
            ),
            "different edits pass",
        ),
        (
            with_tests(WIDTH, "width([[1]], ['a']) == 1", "[width([], 'a' * n) for n in (2, 3, 4)] == [2, 3, 4]"),
            "which no test asks for",
        ),
        (
            with_tests("def add(f, b):\n    return f() - b\n", *(f"add(lambda: 2, {n}) == {n + 2}" for n in (3, 5, 8))),
            "could not be compared",
        ),
        (
            with_tests(
                "def add(a, b):\n    open('log', 'w').close()\n    return a - b\n",
                *(f"add(2, {n}) == {n + 2}" for n in (3, 5, 8)),
            ),
            "could not be compared",
        ),
        (
            {**STRONG, "calc.py": "def add(a, b):\n    '''\n    >>> add(9, 9)\n    10\n    '''\n    return a - b\n"},
            "the doctest add(9, 9) still fails",
        ),
    ],
    ids=[
        "one input",
        "special inputs",
        "only letters",
        "guard",
        "untested option",
        "rivals",
        "only crashes",
        "uncopyable",
        "side effect",
        "doctest",
    ],
)
def test_a_weak_edit_is_not_written_when_the_model_cannot_be_asked(project, files, said):
    before = project.write(files).files()
    result = project.fix(NO_MODEL)
    assert (result.status, result.weak_checks, project.files()) == ("unverified", True, before)
    assert said in result.message


SPLIT = """
    def first(items, most=None):
        '''{doc}'''
        if most is not None:
            if not int(most):
                return [items]
        return [list(items)]
"""


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            with_tests(SPLIT.format(doc=">>> first('ab')\n        [['a', 'b']]"), "first('ab', 0) == [['a', 'b']]"),
            "it breaks the doctest first('ab')",
        ),
        (with_tests(SPLIT.format(doc=""), "first('ab', 0) == [['a', 'b']]"), "first('ab') raises TypeError"),
        (
            with_tests(
                "def part(n, by):\n    return n // by if by is not None else n\ndef whole(n, by=None):\n"
                "    return part(n, by)\n",
                "part(7, 0) == 7",
            ),
            "whole(7) raises TypeError",
        ),
        (with_tests(WRONG, "add(4, 1) > 0", "add(2, 3) == 5"), "add(4, 1) returns 5 with the edit but returns 3"),
    ],
    ids=["doctest", "own default", "caller's default", "passing test"],
)
def test_an_edit_that_changes_what_worked_is_rejected(project, monkeypatch, files, said):
    every = SearchSpace.edits  # only the operators, so that no other edit takes the place of the rejected one
    monkeypatch.setattr(SearchSpace, "edits", lambda self: [each for each in every(self) if each.odds >= 0.9])
    before = project.write(files).files()
    with pytest.raises(EnvironmentFailure):
        project.fix(NO_MODEL, keep_best=True)
    assert project.files() == before
    assert said in notices(project)


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        (
            "def add(a, b):\n    '''\n    >>> add(5, 4), add(7, 1)\n    (9, 8)\n    '''\n    return a - b\n",
            ["add(2, 3) == 5"],
        ),
        (
            "class Sum:\n    def __init__(self, a):\n        self.a = a\n"
            "    def add(self, b):\n        return self.a - b\n",
            ["Sum(2).add(3) == 5", "Sum(7).add(1) == 8", "Sum(4).add(9) == 13"],
        ),
        (
            "def _add(a, b):\n    return a - b\ndef sums(items, step=1):\n"
            "    for a in items:\n        yield _add(a, step)\n",
            ["list(sums([1, 5])) == [2, 6]", "list(sums([3], 4)) == [7]", "list(sums([9], step=2)) == [11]"],
        ),
    ],
    ids=["doctests count", "method", "helper of a generator"],
)
def test_a_strong_edit_is_written_with_no_model(project, code, tests):
    result = project.write(with_tests(code, *tests)).fix(NO_MODEL)
    assert (result.status, project.read("calc.py"), project.requests) == ("passed", code.replace("-", "+"), [])


def test_one_tested_input_stays_one_however_often_a_helper_is_called(project):
    code = "def _add(a, b):\n    return a - b\ndef sums(items):\n    return [_add(a, 1) for a in items]\n"
    result = project.write(with_tests(code, "sums([1, 5, 7, 9]) == [2, 6, 8, 10]")).fix(NO_MODEL)
    assert (result.status, project.read("calc.py")) == ("unverified", code)


@pytest.mark.parametrize(("model", "is_shown"), [("openai/scripted", True), ("openai/scripted-1.7b", False)])
def test_only_a_larger_model_sees_the_guess_and_its_own_fix_wins(project, model, is_shown):
    replies = [block(f"def total(price, count):\n    return {value}") for value in ("price", "count * price")]
    result = project.write(ONE_INPUT).fix(Script(replies), model=model)
    assert (result.status, result.fixed_by, result.weak_checks) == ("passed", "model", False)
    assert "count * price" in project.read("cart.py")
    prompts = project.prompts()
    assert ["+    return price + count" in each for each in (prompts[0], prompts[-1])] == [False, is_shown]


def test_a_yes_from_the_model_does_not_make_an_edit_strong(project):
    before = project.write(ONE_INPUT).files()
    result = project.fix(lambda request: "Yes. Answer: 1", max_attempts=2)
    assert (result.status, project.files()) == ("unverified", before)


def test_an_edit_that_an_older_version_found_is_judged_again_on_resume(project):
    files = with_tests(WRONG, "add(2, 2) == 4")
    project.write(files).fix(Script(returning("0")), autonomy="confirm", decider=Answers("stop"), search=True)
    [path] = (project.root / ".selfcorrect").glob("*.db")
    with sqlite3.connect(path) as database:
        number, question, answer = database.execute("SELECT id, question, answer FROM journal ORDER BY id").fetchone()
        found = json.loads(json.loads(answer)["found"])
        old = {key: found[key] for key in ("options", "tried", "seconds", "is_complete")} | {"doubts": []}
        row = question.replace("search 2", "search 1"), json.dumps({"found": json.dumps(old)}), number
        database.execute("UPDATE journal SET question = ?, answer = ? WHERE id = ?", row)
    database.close()
    result = project.resume(NO_MODEL, autonomy="auto")
    assert (result.status, project.read("calc.py")) == ("unverified", WRONG)


def test_two_spellings_of_one_case_do_not_make_a_rare_edit_strong(project):
    code = 'def tag(name):\n    return "#" + name\n'
    working = [f"tag({name!r}) == {'#' + name!r}" for name in ("ab", "cd", "ef", "gh", "ij")]
    files = with_tests(code, "tag(' x') == '#x'", "tag('x ') == '#x'", *working)
    result = project.write(files).fix(NO_MODEL)
    assert (result.status, "only 2 tested inputs" in result.message) == ("unverified", True)


def test_false_is_no_rival_to_zero_in_a_function_of_numbers(project):
    code = "def mean(xs):\n    count = sum(xs)\n    return 12 / count\n"
    files = with_tests(
        code, "mean([]) == 0", "mean([0]) == 0", "mean([0, 0]) == 0", "mean([1, 3]) == 3", "mean([6]) == 2"
    )
    assert (project.write(files).fix(NO_MODEL).status, "False" in project.read("calc.py")) == ("passed", False)
