import pytest

from selfcorrect.parsers.prompt import find_file_names, parse_examples


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("```python\n>>> f(1)\n2\n```\nMore prose.", [("f(1)", "2")]),
        ('def f(x):\n    """\n    >>> f(1)\n    2\n    """', [("f(1)", "2")]),
        (">>> x = 1\n>>> x\n1\n\nProse", [("x = 1", ""), ("x", "1")]),
        (">>> for i in (1, 2):\n...     print(i)\n1\n2", [("for i in (1, 2):\n    print(i)", "1\n2")]),
        ("> >>> f(1)\n> 2\n>\n> Prose", [("f(1)", "2")]),
        ("Shift with a >>> b.", []),
    ],
)
def test_examples(prompt, expected):
    assert [(example.source, example.want) for example in parse_examples(prompt)] == expected


def test_named_files():
    prompt = "Write `src/tally.py` and ./cli.py. See https://example.org/a.py, /etc/b.py and text.split(). Then cli.py!"
    assert find_file_names(prompt) == ["src/tally.py", "cli.py"]
