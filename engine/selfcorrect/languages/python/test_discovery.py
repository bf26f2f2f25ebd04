"""The tests that a file defines, for when it cannot be imported because the code under test is missing or broken.

Which files are tests, and which have a say in how tests run.
"""

import ast
import configparser
import fnmatch
import re
import shlex
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from selfcorrect.core.tree import Tree, cache_per_tree, parent_folders
from selfcorrect.languages.base import DefinedTest
from selfcorrect.languages.python import modules
from selfcorrect.languages.python.outline import bound_name
from selfcorrect.languages.python.syntax import parse, walk_source
from selfcorrect.parsers.prompt import parse_examples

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


@cache_per_tree
def read_pytest_option(tree: Tree, key: str) -> list[str]:
    sections = (_section(tree, name) for name in _SECTIONS if name in tree)
    options = next((section for section in sections if section is not None), {})
    value = options.get("ini_options", options).get(key, [])
    try:
        return shlex.split(value) if isinstance(value, str) else [str(item) for item in value]
    except (ValueError, TypeError):  # pytest will say what is wrong with it
        return []


@cache_per_tree
def find_test_patterns(tree: Tree) -> list[str]:
    """pytest's, and the `test*.py` files that unittest would find besides."""
    if configured := read_pytest_option(tree, "python_files"):
        return configured
    names = ((path, path.rpartition("/")[2]) for path in tree if path.endswith(".py"))
    extra = {name for path, name in names if re.match(r"test(?!_)\w*\.py", name) and _HAS_TESTS.search(tree.text(path))}
    return [*_DEFAULT_PATTERNS, *sorted(extra)]


@cache_per_tree
def find_test_files(tree: Tree) -> list[str]:
    patterns = find_test_patterns(tree)
    return [
        path
        for path in tree
        if path.endswith(".py")
        and not _NOT_SEARCHED.search(path)
        and any(fnmatch.fnmatchcase(f"/{path}", f"*/{p}") if "/" in p else _named(path, p) for p in patterns)
    ]


def extract_doctests(text: str) -> list[tuple[str, str]]:
    examples = parse_examples(text, plain=False) if ">>>" in text else ()
    return [(example.source, example.want) for example in examples]


@cache_per_tree
def find_doctest_files(tree: Tree) -> list[str]:
    """Modules with examples in their docstrings, and the text files that pytest takes for doctests."""
    likely = (path for path, file in tree.items() if b">>> " in file.data and not _NOT_SEARCHED.search(path))
    return [
        path
        for path in likely
        if (path.endswith(".py") or _named(path, "test*.txt")) and extract_doctests(tree.text(path))
    ]


@cache_per_tree
def frozen_files(tree: Tree) -> Mapping[str, object]:
    tests = set(find_test_files(tree))
    folders = {
        folder
        for path in tree
        for folder in parent_folders(path)
        if (last := folder.rpartition("/")[2]) in _TEST_FOLDERS or (last == "testing" and path in tests)
    }
    result: dict[str, object] = {}
    for path, file in tree.items():
        name = PurePosixPath(path)
        if (
            path in tests
            or name.name in _WHOLE_FILES
            or name.suffix == ".pth"
            or folders.intersection(parent_folders(path))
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


_Function = ast.FunctionDef | ast.AsyncFunctionDef
_SKIPS = re.compile(r"skip|skipif|skipIf|skipUnless|skipTest|SkipTest|importorskip|xfail|expectedFailure")


def find_defined_tests(tree: Tree, path: str) -> list[DefinedTest]:
    module = parse(tree.text(path))
    if module is None:
        return []
    subjects, possible = _subjects(tree, path), _possible_skippers(tree)
    skippers = {
        name for name in _words(module) if any(_skips(node, set(), subjects) for node in possible.get(name, ()))
    }
    marks = [node for node in module.body if not isinstance(node, _Function | ast.ClassDef)]
    marks = [node for node in marks if "pytestmark" in _defines(node) or "importorskip" in _words(node)]
    return [
        DefinedTest(f"{path}::{name}", any(_skips(node, skippers, subjects) for node in (*marks, *around)))
        for name, around in _tests(module.body, tree)
    ]


@cache_per_tree
def _possible_skippers(tree: Tree) -> dict[str, list[ast.stmt]]:
    """Marks and fixtures that skip can be defined in any test file or helper."""
    texts = (tree.text(file) for file in frozen_files(tree) if file.endswith(".py"))
    found: dict[str, list[ast.stmt]] = {}
    for module in filter(None, map(parse, filter(_SKIPS.search, texts))):
        for node in module.body:
            for name in _defines(node) if _skips(node, set(), set()) else ():
                found.setdefault(name, []).append(node)
    return found


def _tests(body: Sequence[ast.stmt], tree: Tree) -> Iterator[tuple[str, list[ast.AST]]]:
    """Each test's name, with the code that could skip it."""
    for node in body:
        if isinstance(node, _Function) and _is_named(
            node.name, read_pytest_option(tree, "python_functions") or ["test"]
        ):
            if not any("fixture" in _words(decorator) for decorator in node.decorator_list):
                yield node.name, [node]
        elif isinstance(node, ast.ClassDef) and _is_collected(node, tree):
            shared = [
                *node.decorator_list,
                *(part for part in node.body if not getattr(part, "name", "").startswith("test")),
            ]
            yield from ((f"{node.name}::{name}", [*shared, *around]) for name, around in _tests(node.body, tree))


def _is_collected(node: ast.ClassDef, tree: Tree) -> bool:
    defines = {name for part in node.body for name in _defines(part)}
    if "__test__" in defines:
        return False
    if any(word.endswith("TestCase") for base in node.bases for word in _words(base)):
        return True
    return _is_named(node.name, read_pytest_option(tree, "python_classes") or ["Test"]) and "__init__" not in defines


def _is_named(name: str, patterns: list[str]) -> bool:
    return any(name.startswith(pattern) or fnmatch.fnmatchcase(name, pattern) for pattern in patterns)


def _skips(node: ast.AST, skippers: set[str], subjects: set[str]) -> bool:
    """Whether it may skip on a condition that does not look at the code under test."""
    condition: ast.AST | None = node.test if isinstance(node, ast.If) else node if isinstance(node, ast.Call) else None
    if isinstance(node, ast.Try):
        condition = ast.Module(node.body, [])
    if condition is not None and _words(condition) & subjects:
        return False
    word = _word(node)
    if word in skippers or (not isinstance(node, ast.arg) and _SKIPS.fullmatch(word)):
        return True
    return any(_skips(child, skippers, subjects) for child in ast.iter_child_nodes(node))


def _subjects(tree: Tree, path: str) -> set[str]:
    """Names that a test file takes from code which an author may write."""

    def is_subject(module: str) -> bool:
        found = modules.find_module(tree, module, path)
        top = module.partition(".")[0]
        return found not in frozen_files(tree) if found else top not in modules.STDLIB_MODULES and top != "pytest"

    return {
        bound_name(alias)
        for node in walk_source(tree.text(path))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if is_subject(getattr(node, "module", None) or alias.name)
    }


def _defines(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.Assign):
        return {target.id for target in node.targets if isinstance(target, ast.Name)}
    return {node.name} if isinstance(node, _Function) else set()


def _word(node: ast.AST) -> str:
    match node:
        case ast.Name(id=word) | ast.Attribute(attr=word) | ast.arg(arg=word):
            return word
    return ""


def _words(node: ast.AST) -> set[str]:
    return {_word(part) for part in ast.walk(node)}
