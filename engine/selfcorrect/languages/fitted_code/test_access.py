"""Finds code that looks at its checks while it runs: it reads their files, or asks which test is calling."""

import ast
import posixpath
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase

from selfcorrect.languages.fitted_code.literals import FunctionNode, last_name
from selfcorrect.languages.fitted_code.special_cases import walk_scope

_READS = frozenset({
    "open", "read_text", "read_bytes", "readFile", "readFileSync", "createReadStream", "require", "import_module",
    "__import__", "run_path", "getline", "getlines", "glob", "rglob", "read_csv", "loadtxt",
})  # fmt: skip
_STACK = frozenset(
    {"stack", "_getframe", "currentframe", "extract_stack", "format_stack", "walk_stack", "getouterframes"}
)
_SEARCHES = frozenset(
    {"startswith", "endswith", "startsWith", "endsWith", "includes", "indexOf", "search", "match", "RegExp"}
)
_CHECKS_NAME = re.compile(r"^_*(?:test|spec$|snapshots)|[._]test\.|\.spec\.|expected|golden")
_TEST_NAME = re.compile(r"(?<![a-zA-Z])(?:test(?![a-z])|spec\b)")


def find_check_file_reads(module: ast.Module, path: str, checks: Collection[str]) -> Iterator[tuple[str, int]]:
    """Those of the files `checks` that the module opens or imports, each with the line."""
    assigned = {last_name(node.targets[0]): node.value for node in ast.walk(module) if isinstance(node, ast.Assign)}
    for node in ast.walk(module):
        if isinstance(node, ast.Call) and last_name(node.func) in _READS:
            owner = [node.func.value] if isinstance(node.func, ast.Attribute) else []
            parts = [each for root in (*owner, *node.args[:1]) for each in ast.walk(root)]
            parts += [
                each for part in parts if last_name(part) in assigned for each in ast.walk(assigned[last_name(part)])
            ]
            names = [part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)]
            is_import = last_name(node.func) in ("require", "import_module", "__import__")
            found = _imported(names, path, checks) if is_import else _opened(names, checks)
        elif isinstance(node, ast.ImportFrom):
            stem = "./" * bool(node.level) + (node.module or "")
            found = _imported([stem, *(f"{stem}.{alias.name}" for alias in node.names)], path, checks)
        elif isinstance(node, ast.Import):
            found = _imported([alias.name for alias in node.names], path, checks)
        else:
            continue
        yield from ((file, node.lineno) for file in found)


def find_stack_inspections(module: ast.Module) -> Iterator[tuple[str, int]]:
    """The names of tests that a function looks for while it has the call stack in hand, each with the line."""
    for scope in (node for node in ast.walk(module) if isinstance(node, FunctionNode | ast.Module)):
        nodes = list(walk_scope(scope.body))
        if any(map(_takes_the_stack, nodes)):
            for node in nodes:
                if isinstance(node, ast.Compare) or (isinstance(node, ast.Call) and last_name(node.func) in _SEARCHES):
                    texts = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
                    yield from (
                        (text, node.lineno) for text in texts if isinstance(text, str) and _TEST_NAME.search(text)
                    )


def _takes_the_stack(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute) and node.attr == "stack":
        return isinstance(node.value, ast.Call) or last_name(node.value) in ("inspect", "e", "err", "error")
    return (
        isinstance(node, ast.Call)
        and last_name(node.func) in _STACK
        and not (last_name(node.func) == "stack" and node.args)
    )


def _opened(names: list[str], checks: Collection[str]) -> list[str]:
    """A file in a folder of tests counts only if that folder is named too, or if its own name says what it is."""
    words = {word for name in names for word in name.split("/")}
    patterns = [word for word in words if "*" in word and _TEST_NAME.search(word)]
    found = []
    for file in checks:
        *folders, name = file.split("/")
        marked = set(filter(_CHECKS_NAME.search, folders))
        is_named = name in words or any(fnmatchcase(name, pattern) for pattern in patterns)
        if is_named and (not marked or marked & words or _CHECKS_NAME.search(name)):
            found.append(file)
    return found


def _imported(names: list[str], path: str, checks: Collection[str]) -> list[str]:
    here = posixpath.dirname(path)
    stems = {posixpath.normpath(posixpath.join(here, name)) for name in names if name.startswith(".")}
    if path.endswith(".py"):
        stems |= {name.replace(".", "/") for name in names}
    return [file for file in checks if file in stems or posixpath.splitext(file)[0] in stems]
