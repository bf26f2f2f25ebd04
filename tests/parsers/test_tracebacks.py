import pytest

from selfcorrect.core.verdict import Frame
from selfcorrect.parsers.tracebacks import FailedComparison, parse_comparison, parse_stack_dump, parse_traceback
from tests.support.project import dedent

FILES = {"calc.py", "main.py", "tests/test_calc.py"}


def parse(text):
    return parse_traceback(dedent(text), FILES)


def test_the_innermost_frame_in_the_project_is_the_place():
    found = parse("""
        some output: first
        Traceback (most recent call last):
          File "main.py", line 9, in <module>
            main()
          File "calc.py", line 4, in load
            return json.loads(text)
                   ~~~~~~~~~~^^^^^^
          File "/usr/lib/python3.13/json/decoder.py", line 363, in raw_decode
            raise JSONDecodeError("Expecting value", s, err.value) from None
        json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)
    """)
    assert (found.kind, found.file, found.line) == ("runtime", "calc.py", 4)
    assert found.message == "json.decoder.JSONDecodeError: Expecting value: line 1 column 1 (char 0)"
    assert found.frames == (Frame("main.py", 9, "<module>"), Frame("calc.py", 4, "load"))


def test_of_chained_exceptions_the_last_counts():
    found = parse("""
        Traceback (most recent call last):
          File "calc.py", line 2, in get
        KeyError: 'a'

        During handling of the above exception, another exception occurred:

        Traceback (most recent call last):
          File "calc.py", line 4, in get
        ValueError: no a
    """)
    assert (found.message, found.line) == ("ValueError: no a", 4)


@pytest.mark.parametrize("error", ["SyntaxError: expected ':'", "IndentationError: unexpected indent"])
@pytest.mark.parametrize("margin", ["", "E   "])
def test_a_syntax_error_is_placed(error, margin):
    lines = ['  File "calc.py", line 3', "    def add(a, b)", "                 ^", error]
    found = parse_traceback("\n".join(margin + line for line in lines), FILES)
    assert (found.kind, found.file, found.line, found.message) == ("syntax", "calc.py", 3, error)


def test_a_syntax_error_in_evaluated_text_is_a_runtime_error():
    found = parse("""
        Traceback (most recent call last):
          File "calc.py", line 2, in run
            return eval(text)
          File "<string>", line 1
            1 +
        SyntaxError: invalid syntax
    """)
    assert (found.kind, found.line) == ("runtime", 2)


def test_pytests_long_form():
    found = parse("""
        def test_div():
        >       assert div(1, 0) is None

        tests/test_calc.py:18: 
        _ _ _ _ _ _
            def div(a, b):
        >       return a / b
        E       ZeroDivisionError: division by zero

        calc.py:5: ZeroDivisionError
    """)  # noqa: W291
    assert (found.kind, found.message) == ("runtime", "ZeroDivisionError: division by zero")
    assert [(frame.file, frame.line) for frame in found.frames] == [("tests/test_calc.py", 18), ("calc.py", 5)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("E   assert -1 == 3\nE    +  where -1 = add(1, 2)", ("3", "-1", "add(1, 2)")),
        ("E   assert 3 == -1\nE    +  where -1 = add(1, 2)", ("3", "-1", "add(1, 2)")),
        ("E   AssertionError: assert 'a == b' == 'c'", ("'c'", "'a == b'", None)),
        ("E   assert 0 == 3\nE    +  where 0 = <function add at 0x7f12>(1, 2)", ("3", "0", "add(1, 2)")),
        ("E   assert False\nE    +  where False = is_even(2)", ("a true value", "False", "is_even(2)")),
        ("    assert f('a') == [1]\nE   assert [] == [1]\nE     Right contains one", ("[1]", "[]", "f('a')")),
        ("    assert [1] == f('a')\nE   assert [1] == []", ("[1]", "[]", "f('a')")),
        ("E   assert 1 is None", ("None", "1", None)),
        ("E   Failed: DID NOT RAISE <class 'ValueError'>", ("raises ValueError", "no exception", None)),
        ("AssertionError: Lists differ: [1] != [1, 2]", ("[1, 2]", "[1]", None)),
        ("Failed example:\n    f(1)\nExpected:\n    2\nGot nothing\n", ("2", "nothing", "f(1)")),
    ],
)
def test_expected_and_actual(text, expected):
    assert parse_comparison(text) == FailedComparison(*expected)


@pytest.mark.parametrize("text", ["", "Warning: disk is slow", "all fine\n"])
def test_ordinary_output_is_no_traceback(text):
    assert parse(text) is None


def test_a_stack_dump_is_read_outermost_first():
    dump = dedent("""
        Fatal Python error: Aborted

        Current thread 0x00007f (most recent call first):
          File "calc.py", line 3 in spin
          File "tests/test_calc.py", line 7 in test_spin
          File "/usr/lib/python3/pytest.py", line 1 in main
    """)
    assert parse_stack_dump(dump, FILES) == (Frame("tests/test_calc.py", 7, "test_spin"), Frame("calc.py", 3, "spin"))
