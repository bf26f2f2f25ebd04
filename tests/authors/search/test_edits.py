"""The edits that the mutation operators generate. No code runs here."""

import ast

import pytest

from selfcorrect.authors.search.edit import FailureHints
from selfcorrect.authors.search.mutations import generate_mutations
from selfcorrect.authors.search.search_space import combine_repeated_edits
from selfcorrect.core.tree import Tree
from selfcorrect.languages import detect_language
from selfcorrect_sandboxes import File


def results(text, path="code.py", hints=FailureHints()):  # noqa: B008
    tree = Tree({path: File(text.encode())})
    edits = list(generate_mutations(detect_language(tree), tree, path, range(1, text.count("\n") + 2), hints))
    return {edit.apply_to_text(text): edit for edit in (*combine_repeated_edits(edits, text), *edits)}


def function(body):
    return "def f(a, b, items):\n" + "".join(f"    {line}\n" for line in body.split("\n"))


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("return (a  # é\n        < b)", "return (a  # é\n        <= b)"),
        ("return 'é' * a - b", "return 'é' * a + b"),
        ("return a and b and items", "return a or b or items"),
        ("return a + b / 2", "return (a + b) / 2"),
        ("return a * b", "return (a - 1) * b"),
        ("return a - (b + 1)", "return (b + 1) - a"),
        ("return a not in items", "return a in items"),
        ("if a or b:\n    return 1", "if not (a or b):\n    return 1"),
        ("a = b", "a += b"),
        ("return items[len(items)]", "return items[len(items) - 1]"),
        ("return range(a + 1)", "return range(a)"),
        ("return 2 ** a", "return (-2) ** a"),
        ('return ",".join(items)', 'return ", ".join(items)'),
        ("return a == 'Tusday'", "return a == 'Tuesday'"),
        ("return divmod(b, a)", "return divmod(a, b)"),
        ("return itmes", "return items"),
        ("return min(a, 0), max(b, 0)", "return max(a, 0), min(b, 0)"),
        ("return a.lstrip()", "return a.strip()"),
        ("return a - b", "return abs(a - b)"),
        ("return sorted(items)", "return sorted(items, reverse=True)"),
        ("return f'{a - b:>3}'", "return f'{a + b:>3}'"),
        ("a.strip()\nreturn a", "a = a.strip()\nreturn a"),
        ("total = a + b", "total = a + b\nreturn total"),
        ("for a in items:\n    b += a\n    return b", "for a in items:\n    b += a\nreturn b"),
        ("while a:\n    b *= 2", "while a:\n    b *= 2\n    a -= 1"),
        ("return a / len(items)", "if not items:\n    return 0\nreturn a / len(items)"),
    ],
)
def test_a_common_mistake_is_undone_in_place(wrong, right):
    assert function(right) in results(function(wrong), hints=FailureHints(("Tuesday",)))


@pytest.mark.parametrize(
    ("wrong", "right"),
    [
        ("return 'é' + a < b", "return 'é' + a <= b"),
        ("return a == b", "return a === b"),
        ("if (a.ok) return 1", "if (!a.ok) return 1"),
        ("return Math.min(a, b)", "return Math.max(a, b)"),
        ("return g(b, a)", "return g(a, b)"),
        ("return a[a.length]", "return a[a.length - 1]"),
        ("b -= a", "b += a"),
        ("return a * a", "return a * b"),
    ],
)
@pytest.mark.parametrize(("path", "parameters"), [("code.js", "a, b"), ("code.ts", "a: any, b: number")])
def test_a_common_mistake_in_javascript(wrong, right, path, parameters):
    before, after = (f"function f({parameters}) {{\n  {body};\n}}\n" for body in (wrong, right))
    assert after in results(before, path)


@pytest.mark.parametrize(
    ("opening", "fixed"),
    [
        ("", "import math\n\n\n"),
        ('"""Doc."""\n\n\n', '"""Doc."""\n\nimport math\n\n\n'),
        ("#!/bin/python\nimport os\n\n\n", "#!/bin/python\nimport os\nimport math\n\n\n"),
    ],
)
def test_a_missing_import_goes_where_imports_go(opening, fixed):
    body = function("return math.floor(a)")
    assert fixed + body in results(opening + body)


def test_docstrings_annotations_and_checks_of_input_are_left_alone():
    text = 'def f(a: int = 1) -> list[int]:\n    """Gives 1."""\n    if a:\n        raise ValueError\n    return a\n'
    offered = results(text)
    assert text.replace("= 1", "= 0") in offered
    assert all('-> list[int]:\n    """Gives 1."""' in each and "a: int" in each for each in offered)
    assert all("raise" in each for each in offered)


def test_a_string_of_several_lines_is_not_indented_with_its_statement():
    string = '"""one\n        two"""'
    offered = results(f"def f(a):\n    if a:\n        a += 1\n        a = {string}\n    print({string})\n")
    assert {each.count("two") - each.count("\n        two") for each in offered} == {0}


def test_a_condition_of_several_lines_can_go():
    wrong = function("if (\n    a\n    and b\n):\n    # why\n    return 1")
    assert function("# why\nreturn 1") in results(wrong)


def test_an_answer_is_not_copied_from_a_test():
    offered = results(function("return 0"), hints=FailureHints(("a long answer",), (4711,)))
    assert not any("4711" in each for each in offered)


@pytest.mark.slow
def test_real_code_gets_edits_that_parse():
    with open(ast.__file__.replace("ast.py", "colorsys.py"), encoding="utf-8") as stream:
        text = stream.read()
    sample = list(results(text))[::40]

    def parses(code):
        try:
            return bool(ast.parse(code))
        except SyntaxError:
            return False

    assert len(sample) > 100
    assert sum(map(parses, sample)) > 0.97 * len(sample)
