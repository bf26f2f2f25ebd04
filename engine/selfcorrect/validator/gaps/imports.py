"""The code behind a test file: what it imports, directly or through other files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from selfcorrect.core.tree import Tree, parents, per_tree
from selfcorrect.validator.contract import Policy
from selfcorrect.validator.languages import JAVASCRIPT, PYTHON, language_of, named_like_tests
from selfcorrect.validator.toolchains.javascript import modules as javascript
from selfcorrect.validator.toolchains.python import modules as python
from selfcorrect.validator.toolchains.python.syntax import parse

_IMPORT_LINE = re.compile(r"^[ \t]*((?:from [\w.]+ )?import [\w., ]+)", re.M)
_IMPORT_CALL = re.compile(r"""\b(?:importorskip|import_module|__import__|run_module)\(\s*["']([\w.]+)["']""")


def changes_behind(test: str, before: Tree, after: Tree, policy: Policy) -> list[str]:
    """The changed source files that a test file, or a folder of tests, imports. None for any other id."""
    if test not in after and test not in after.folders:
        return []
    tests = named_like_tests(after)
    changed = [path for path in after.changes_from(before) if language_of(path) and path not in tests]
    if not changed:
        return []
    roots = [test] if test in after else [path for path in tests if path.startswith(f"{test}/")]
    # Both trees, since a change may add or delete a file that is imported.
    behind = {path for tree in (before, after) for root in roots for path in imported_closure(tree, root)}
    excluded = policy.excluded(changed)
    return [path for path in changed if path in behind and path not in excluded]


@per_tree
def imported_closure(tree: Tree, path: str) -> list[str]:
    """`path`, and every file of the project that loading it may load. In doubt, a file is included."""
    conftests = (posixpath.join(folder, "conftest.py") for folder in ("", *parents(path)))
    found = [path, *(each for each in conftests if each in tree and path.endswith(".py"))]
    known = set(found)
    for each in found:  # it grows as it is walked
        new = sorted(_imported_files(tree, each) - known)
        found += new
        known.update(new)
    return found


@per_tree
def imported_modules(tree: Tree, path: str) -> set[str]:
    """The dotted names that a Python file may import, even if it has a syntax error."""
    text = tree.text(path)
    lines = [text] if parse(text) else _IMPORT_LINE.findall(text)
    pairs = [pair for line in lines for pair in python.imported(line, path)]
    return {*(".".join(filter(None, pair)) for pair in pairs), *_IMPORT_CALL.findall(text)}


@per_tree
def _imported_files(tree: Tree, path: str) -> set[str]:
    language = language_of(path)
    if language is PYTHON:
        return {file for module in imported_modules(tree, path) for file in _python_files(tree, module, path)}
    if language is JAVASCRIPT:
        return set(javascript.imported_files(tree, path))
    folder, words = posixpath.dirname(path), set(re.findall(r"\w+", tree.text(path)))
    peers = (other for other in tree if language and language_of(other) is language)
    return {
        other
        for other in peers
        if posixpath.dirname(other) == folder or words.intersection(posixpath.splitext(other)[0].split("/")[-2:])
    }


def _python_files(tree: Tree, module: str, importer: str) -> Iterator[str]:
    """A module that is not on the path is looked for anywhere: that may be the very reason that a test fails."""
    parts = module.split(".")
    for name in (".".join(parts[:end]) for end in range(1, len(parts) + 1)):
        if found := python.find_module(tree, name, importer):
            yield found
        elif parts[0] not in python.STANDARD:
            yield from _by_module_suffix(tree).get(name, ())


@per_tree
def _by_module_suffix(tree: Tree) -> Mapping[str, list[str]]:
    index = defaultdict[str, list[str]](list)
    for path in (path for path in tree if path.endswith(".py")):
        parts = python.module_name(path).split(".")
        for start in range(len(parts)):
            index[".".join(parts[start:])].append(path)
    return index
