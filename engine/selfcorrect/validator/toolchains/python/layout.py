"""Which files are tests, and which have a say in how tests run."""

import configparser
import fnmatch
import re
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

from selfcorrect.core.tree import Tree, parents, per_tree
from selfcorrect.validator.parsers.prompt import parse_examples

_DEFAULT_PATTERNS = ("test_*.py", "*_test.py")
_TEST_FOLDERS = frozenset({"test", "tests", "testdata", "__snapshots__"})
_WHOLE_FILES = frozenset({"conftest.py", "sitecustomize.py", "usercustomize.py"})
# In the order that pytest looks for them.
_SECTIONS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
_NOT_SEARCHED = re.compile(r"(?:^|/)(?:\.[^/]*|build|dist|venv|[^/]*\.egg)/")
_HELPER = re.compile(r"\w*(?:helpers?|test_?utils?|testing|fixtures|support|assertions|plugin)\.py")
_HAS_TESTS = re.compile(r"^class \w+\([\w., ]*TestCase|^(?:async )?def test", re.M)


@per_tree
def pytest_option(tree: Tree, key: str) -> list[str]:
    sections = (_section(tree, name) for name in _SECTIONS if name in tree)
    options = next((section for section in sections if section is not None), {})
    value = options.get("ini_options", options).get(key, [])
    try:
        return shlex.split(value) if isinstance(value, str) else [str(item) for item in value]
    except (ValueError, TypeError):  # pytest will say what is wrong with it
        return []


@per_tree
def file_patterns(tree: Tree) -> list[str]:
    """pytest's, and the `test*.py` files that unittest would find besides."""
    if configured := pytest_option(tree, "python_files"):
        return configured
    names = ((path, path.rpartition("/")[2]) for path in tree if path.endswith(".py"))
    extra = {name for path, name in names if re.match(r"test(?!_)\w*\.py", name) and _HAS_TESTS.search(tree.text(path))}
    return [*_DEFAULT_PATTERNS, *sorted(extra)]


@per_tree
def test_files(tree: Tree) -> list[str]:
    patterns = file_patterns(tree)
    return [
        path
        for path in tree
        if path.endswith(".py")
        and not _NOT_SEARCHED.search(path)
        and any(fnmatch.fnmatchcase(f"/{path}", f"*/{p}") if "/" in p else _named(path, p) for p in patterns)
    ]


def doctests(text: str) -> list[tuple[str, str]]:
    examples = parse_examples(text, plain=False) if ">>>" in text else ()
    return [(example.source, example.want) for example in examples]


@per_tree
def doctest_files(tree: Tree) -> list[str]:
    """Modules with examples in their docstrings, and the text files that pytest takes for doctests."""
    likely = (path for path, file in tree.items() if b">>> " in file.data and not _NOT_SEARCHED.search(path))
    return [
        path for path in likely if (path.endswith(".py") or _named(path, "test*.txt")) and doctests(tree.text(path))
    ]


@per_tree
def frozen(tree: Tree) -> Mapping[str, object]:
    tests = set(test_files(tree))
    folders = {
        folder
        for path in tree
        for folder in parents(path)
        if (last := folder.rpartition("/")[2]) in _TEST_FOLDERS or (last == "testing" and path in tests)
    }
    result: dict[str, object] = {}
    for path, file in tree.items():
        name = PurePosixPath(path)
        if (
            path in tests
            or name.name in _WHOLE_FILES
            or name.suffix == ".pth"
            or folders.intersection(parents(path))
            or _named(path, "test*.txt")
            or (_HELPER.fullmatch(name.name) and _is_helper(tree, path, tests))
        ):
            result[path] = file
        elif name.name in _SECTIONS and (section := _section(tree, path)) is not None:
            result[path] = section
    return result


def _is_helper(tree: Tree, path: str, tests: set[str]) -> bool:
    """It asserts on the tests' behalf, and is not itself the thing tested."""
    is_subject = any(test.endswith(f"test_{path.rpartition('/')[2]}") for test in tests)
    return not is_subject and bool(re.search(r"\bassert|\bpytest\b", tree.text(path))) and "/" not in path


def _named(path: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(path.rpartition("/")[2], pattern)


def _section(tree: Tree, path: str) -> dict[str, Any] | None:
    name = path.rpartition("/")[2]
    # These two count even when they are empty.
    absent = dict[str, Any]() if name.lstrip(".").startswith("pytest.") else None
    try:
        if name.endswith(".toml"):
            table: Any = tomllib.loads(tree.text(path))
            for key in _SECTIONS[name].split("."):
                table = table.get(key) if isinstance(table, dict) else None
            return table if isinstance(table, dict) else absent
        parser = configparser.ConfigParser(interpolation=None, strict=False)
        parser.read_string(tree.text(path))
        return dict(parser[_SECTIONS[name]]) if parser.has_section(_SECTIONS[name]) else absent
    except (tomllib.TOMLDecodeError, configparser.Error):
        return {"unreadable": tree[path]}
