"""The import graph: which project files a test file imports, directly or through other files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from selfcorrect.core.tree import Tree, cache_per_tree, parent_folders
from selfcorrect.languages.conventions import JAVASCRIPT, PYTHON, conventions_for, find_test_named_files
from selfcorrect.languages.javascript import modules as javascript
from selfcorrect.languages.python import modules as python
from selfcorrect.languages.python.syntax import parse
from selfcorrect.validator.contract import ValidationPolicy

_IMPORT_LINE = re.compile(r"^[ \t]*((?:from [\w.]+ )?import [\w., ]+)", re.M)
_IMPORT_CALL = re.compile(r"""\b(?:importorskip|import_module|__import__|run_module)\(\s*["']([\w.]+)["']""")


def find_imported_changes(test: str, before: Tree, after: Tree, policy: ValidationPolicy) -> list[str]:
    """Return the changed source files that a test file or folder imports. Any other test id gives none."""
    if test not in after and test not in after.folders:
        return []
    tests = find_test_named_files(after)
    changed = [path for path in after.changes_from(before) if conventions_for(path) and path not in tests]
    if not changed:
        return []
    roots = [test] if test in after else [path for path in tests if path.startswith(f"{test}/")]
    # Both trees, since a change may add or delete a file that is imported.
    imported = {path for tree in (before, after) for root in roots for path in transitive_imports(tree, root)}
    excluded = policy.filter_excluded(changed)
    return [path for path in changed if path in imported and path not in excluded]


@cache_per_tree
def transitive_imports(tree: Tree, path: str) -> list[str]:
    """Return `path` and every project file that loading it may load. In doubt, a file is included."""
    conftests = (posixpath.join(folder, "conftest.py") for folder in ("", *parent_folders(path)))
    files = [path, *(conftest for conftest in conftests if conftest in tree and path.endswith(".py"))]
    visited = set(files)
    for file in files:  # the list grows during the loop
        new = sorted(imported_files(tree, file) - visited)
        files += new
        visited.update(new)
    return files


@cache_per_tree
def imported_modules(tree: Tree, path: str) -> set[str]:
    """Return the dotted names that a Python file may import, even if it has a syntax error."""
    text = tree.text(path)
    lines = [text] if parse(text) else _IMPORT_LINE.findall(text)
    pairs = [pair for line in lines for pair in python.iter_imports(line, path)]
    return {*(".".join(filter(None, pair)) for pair in pairs), *_IMPORT_CALL.findall(text)}


@cache_per_tree
def imported_files(tree: Tree, path: str) -> set[str]:
    """Return the project files that `path` itself may load."""
    conventions = conventions_for(path)
    if conventions is PYTHON:
        return {file for module in imported_modules(tree, path) for file in _python_files(tree, module, path)}
    if conventions is JAVASCRIPT:
        return set(javascript.imported_files(tree, path))
    folder, words = posixpath.dirname(path), set(re.findall(r"\w+", tree.text(path)))
    peers = (other for other in tree if conventions and conventions_for(other) is conventions)
    return {
        other
        for other in peers
        if posixpath.dirname(other) == folder or words.intersection(posixpath.splitext(other)[0].split("/")[-2:])
    }


def _python_files(tree: Tree, module: str, importer: str) -> Iterator[str]:
    """Yield the files that importing `module` may load.

    A module that is not on the import path is looked for everywhere, since that may be why the test fails.
    """
    parts = module.split(".")
    for name in (".".join(parts[:end]) for end in range(1, len(parts) + 1)):
        if file := python.find_module(tree, name, importer):
            yield file
        elif parts[0] not in python.STDLIB_MODULES:
            yield from _by_module_suffix(tree).get(name, ())


@cache_per_tree
def _by_module_suffix(tree: Tree) -> Mapping[str, list[str]]:
    index = defaultdict[str, list[str]](list)
    for path in (path for path in tree if path.endswith(".py")):
        parts = python.module_name(path).split(".")
        for start in range(len(parts)):
            index[".".join(parts[start:])].append(path)
    return index
