"""The tests that a file defines, for when it cannot be imported because the code under test is missing or broken."""

import ast
import fnmatch
import re
from collections.abc import Iterator, Sequence

from selfcorrect.core.tree import Tree, per_tree
from selfcorrect.validator.toolchains.base import DefinedTest
from selfcorrect.validator.toolchains.python import layout, modules
from selfcorrect.validator.toolchains.python.outline import bound_name
from selfcorrect.validator.toolchains.python.syntax import nodes, parse

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_SKIPS = re.compile(r"skip|skipif|skipIf|skipUnless|skipTest|SkipTest|importorskip|xfail|expectedFailure")


def defined_tests(tree: Tree, path: str) -> list[DefinedTest]:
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


@per_tree
def _possible_skippers(tree: Tree) -> dict[str, list[ast.stmt]]:
    """Marks and fixtures that skip can be defined in any test file or helper."""
    texts = (tree.text(file) for file in layout.frozen(tree) if file.endswith(".py"))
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
            node.name, layout.pytest_option(tree, "python_functions") or ["test"]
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
    return _is_named(node.name, layout.pytest_option(tree, "python_classes") or ["Test"]) and "__init__" not in defines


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
        return found not in layout.frozen(tree) if found else top not in modules.STANDARD and top != "pytest"

    return {
        bound_name(alias)
        for node in nodes(tree.text(path))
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
