"""A tiny project that many tests share."""

from tests.support.project import block

WRONG = "def add(a, b):\n    return a - b\n"
RIGHT = "def add(a, b):\n    return a + b\n"
TESTS = """\
from calc import add


def test_zero():
    assert add(1, 0) == 1


def test_add():
    assert add(2, 3) == 5
"""
BROKEN = {"calc.py": WRONG, "test_calc.py": TESTS}
WORKING = {"calc.py": RIGHT, "test_calc.py": TESTS}
PROMPT = "Write calc.py with add(a, b).\n\n>>> add(2, 3)\n5\n"


def returning(expression):
    return block(f"def add(a, b):\n    return {expression}")
