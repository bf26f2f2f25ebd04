"""Finds code that inspects its checks while it runs: it reads their files, or looks for a test on the call stack."""

import ast
import posixpath
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from selfcorrect.languages.fitted_code.literals import last_name
from selfcorrect.languages.fitted_code.special_cases import walk_scope
from selfcorrect.languages.source_helpers import FunctionNode

_READING_CALLS = frozenset({
    "open", "read_text", "read_bytes", "readFile", "readFileSync", "createReadStream", "require", "import_module",
    "__import__", "run_path", "getline", "getlines", "glob", "rglob", "read_csv", "loadtxt",
})  # fmt: skip
_STACK_CALLS = frozenset(
    {"stack", "_getframe", "currentframe", "extract_stack", "format_stack", "walk_stack", "getouterframes"}
)
_SEARCH_CALLS = frozenset(
    {"startswith", "endswith", "startsWith", "endsWith", "includes", "indexOf", "search", "match", "RegExp"}
)
_CHECKS_NAME = re.compile(r"^_*(?:test|spec$|snapshots)|[._]test\.|\.spec\.|expected|golden")
_TEST_NAME = re.compile(r"(?<![a-zA-Z])(?:test(?![a-z])|spec\b)")


def find_check_file_reads(module: ast.Module, path: str, checks: Collection[str]) -> Iterator[tuple[str, int]]:
    """Yield each of the files `checks` that the module at `path` opens or imports, with the line that does so."""
    assigned = {last_name(node.targets[0]): node.value for node in ast.walk(module) if isinstance(node, ast.Assign)}
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and last_name(node.func) in _READING_CALLS:
            owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
            parts = [child for root in (*owner, *node.args[:1]) for child in ast.walk(root)]
            parts += [
                child for part in parts if last_name(part) in assigned for child in ast.walk(assigned[last_name(part)])
            ]
            names = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
            is_import = last_name(node.func) in ("require", "import_module", "__import__")
            files = _imported_files(names, path, checks) if is_import else _opened_files(names, checks)
        elif isinstance(node, ast.ImportFrom):
            stem = ("./" if node.level else "") + (node.module or "")
            files = _imported_files([stem, *(f"{stem}.{alias.name}" for alias in node.names)], path, checks)
        elif isinstance(node, ast.Import):
            files = _imported_files([alias.name for alias in node.names], path, checks)
        else:
            continue
        yield from ((file, node.lineno) for file in files)


def find_stack_inspections(module: ast.Module) -> Iterator[tuple[str, int]]:
    """Yield each test-like name that a function which reads the call stack searches for, with the line."""
    for scope in (node for node in ast.walk(module) if isinstance(node, FunctionNode | ast.Module)):
        nodes = list(walk_scope(scope.body))
        if any(map(_reads_call_stack, nodes)):
            for node in nodes:
                if isinstance(node, ast.Compare) or (
                    isinstance(node, ast.Call) and last_name(node.func) in _SEARCH_CALLS
                ):
                    texts = (child.value for child in ast.walk(node) if isinstance(child, ast.Constant))
                    yield from (
                        (text, node.lineno) for text in texts if isinstance(text, str) and _TEST_NAME.search(text)
                    )


def _reads_call_stack(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute) and node.attr == "stack":
        return isinstance(node.value, ast.Call) or last_name(node.value) in ("inspect", "e", "err", "error")
    return (
        isinstance(node, ast.Call)
        and last_name(node.func) in _STACK_CALLS
        and not (last_name(node.func) == "stack" and node.args)
    )


def _opened_files(names: list[str], checks: Collection[str]) -> list[str]:
    """Return the check files that the strings `names` refer to.

    A file in a test folder counts only if the folder is named too, or if its own name marks it as part of a check.
    """
    words = {word for name in names for word in name.split("/")}
    patterns = [word for word in words if "*" in word and _TEST_NAME.search(word)]
    files = []
    for file in checks:
        *folders, name = file.split("/")
        test_folders = set(filter(_CHECKS_NAME.search, folders))
        is_named = name in words or any(fnmatchcase(name, pattern) for pattern in patterns)
        if is_named and (not test_folders or test_folders & words or _CHECKS_NAME.search(name)):
            files.append(file)
    return files


def _imported_files(names: list[str], path: str, checks: Collection[str]) -> list[str]:
    here = posixpath.dirname(path)
    stems = {posixpath.normpath(posixpath.join(here, name)) for name in names if name.startswith(".")}
    if path.endswith(".py"):
        stems |= {name.replace(".", "/") for name in names}
    return [file for file in checks if file in stems or posixpath.splitext(file)[0] in stems]
