"""Names that would raise NameError are reported, and code that runs is not."""

import subprocess

import pytest

from selfcorrect.core.tree import Tree
from selfcorrect.languages.python.missing_code import find_missing_imports
from selfcorrect.languages.python.undefined_names import find_undefined_names
from tests.support.project import Script
from tests.support.samples import BROKEN, RIGHT, WRONG


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def f[T](x: T): return missing_name\n", {"missing_name": 1}),
        ("type Pair[T] = tuple[T, T]\ndef f(x: Pair): return gone\n", {"gone": 2}),
        ("def f(x): return x\ndef g(): return x\ndef h(): return x\n", {"x": 2}),
        ("# ruff: noqa\ndef f(): return gone  # noqa: F821\n", {"gone": 2}),
    ],
)
def test_an_undefined_name_is_reported_with_its_first_line(code, expected):
    assert find_undefined_names(code) == expected


@pytest.mark.parametrize(
    "code",
    [
        "from os.path import *\nprint(join)\n",
        "try:\n    from fast import *\nexcept ImportError:\n    pass\ndef f(): return join\n",
        "globals()['x'] = 1\nprint(x)\n",
        "def f():\n    for n in range(3):\n        if n: print(last)\n        last = n\n",
        "def f(x: 'Later'): return x\n",
        "from __future__ import annotations\ndef f(x: Later): return x\n",
        "try:\n    unicode\nexcept NameError:\n    pass\n",
        "print(__path__, WindowsError, PythonFinalizationError)\n",
        "x = 1\ndef f(): return x\nf()\ndel x\n",
        "def f(:\n    return gone\n",
    ],
)
def test_no_false_alarm(code):
    assert find_undefined_names(code) == {}


def test_ruff_settings_are_ignored(tmp_path, monkeypatch):
    (tmp_path / "ruff.toml").write_text("builtins = ['configured_away']\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RUFF_OUTPUT_FILE", "report.json")
    assert find_undefined_names("print(configured_away)\n") == {"configured_away": 1}
    assert [path.name for path in tmp_path.iterdir()] == ["ruff.toml"]


def test_a_file_that_binds_all_its_names_needs_no_process(monkeypatch):
    monkeypatch.delattr(subprocess, "run")
    assert find_undefined_names("def size(items): return len(items)\n") == {}


def test_a_forgotten_import_is_found_in_newer_syntax():
    tree = Tree().with_text("a.py", "def f[T](x: T): return math.floor(x)\n")
    assert find_missing_imports(tree, "a.py") == "import math\n"


def test_a_name_that_the_base_left_undefined_does_not_block_a_fix(project):
    project.write(BROKEN | {"calc.py": f"{WRONG}\n\ndef old():\n    return legacy\n"})
    assert project.fix(Script(RIGHT)).status == "passed"
    assert "legacy" in project.read("calc.py")
