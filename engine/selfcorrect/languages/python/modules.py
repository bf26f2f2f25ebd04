"""How Python finds the project's modules, worked out without importing any."""

import ast
import builtins
import symtable
import sys
import warnings
from collections.abc import Iterator
from pathlib import PurePosixPath

from selfcorrect.core.tree import Tree
from selfcorrect.languages.python.outline import bound_name, parse_outline
from selfcorrect.languages.python.syntax import walk_source

IMPORT_ROOTS = (".", "src")
STDLIB_MODULES = sys.stdlib_module_names
_ALWAYS_BOUND = frozenset({*dir(builtins), "__file__", "__path__", "__builtins__", "__annotations__", "WindowsError"})


def module_name(path: str) -> str:
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def is_importable(path: str) -> bool:
    return path.endswith(".py") and all(part.isidentifier() for part in module_name(path).split("."))


def run_command(path: str) -> tuple[str, ...]:
    in_package = "/" in path.removeprefix("src/") and is_importable(path)
    return ("python", "-m", module_name(path)) if in_package else ("python", f"./{path}")


def find_module(tree: Tree, module: str, near: str = "") -> str | None:
    """`near` is the importing file: scripts and tests also find what lies beside them."""
    for root in (*IMPORT_ROOTS, str(PurePosixPath(near).parent)):
        stem = str(PurePosixPath(root, *module.split(".")))
        if found := next((path for path in (f"{stem}/__init__.py", f"{stem}.py") if path in tree), None):
            return found
    return None


def is_local(tree: Tree, module: str, near: str = "") -> bool:
    top = module.partition(".")[0]
    return find_module(tree, top, near) is not None or top in tree.folders or f"src/{top}" in tree.folders


def iter_imports(text: str, path: str = "") -> Iterator[tuple[str, str | None]]:
    """Each module that the text imports, with the name that it takes from it, if any."""
    package = module_name(path).split(".")[: None if path.endswith("__init__.py") else -1]
    for node in walk_source(text):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else []
            if module := ".".join([*parent, *filter(None, [node.module])]):
                yield from ((module, alias.name) for alias in node.names)


def imported_files(tree: Tree, path: str) -> list[str]:
    found = (
        find_module(tree, f"{module}.{name}", path) or find_module(tree, module, path)
        for module, name in iter_imports(tree.text(path), path)
    )
    return list(dict.fromkeys(file for file in found if file and file != path))


def top_level_names(text: str) -> set[str]:
    """What a module defines at its top level, imports aside."""
    return {
        name for statement in parse_outline(text).statements if statement.kind != "import" for name in statement.names
    }


def find_defining_modules(tree: Tree, name: str) -> list[str]:
    """The modules that `name` could be imported from."""
    likely = (path for path, file in tree.items() if is_importable(path) and name.encode() in file.data)
    return [path for path in likely if name in top_level_names(tree.text(path))]


def undefined_names(text: str) -> set[str]:
    """Global names that are read and that nothing binds. Empty where that cannot be known."""
    if (
        any(isinstance(node, ast.alias) and bound_name(node) == "*" for node in walk_source(text))
        or "globals()" in text
    ):
        return set()
    return free_names(text) - _ALWAYS_BOUND


def free_names(text: str) -> set[str]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tables = [top := symtable.symtable(text, "<source>", "exec")]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return set()
    read, bound = set(), set()
    for table in tables:
        tables.extend(table.get_children())
        for symbol in table.get_symbols():
            if table is top or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported():
                    bound.add(symbol.get_name())
                elif symbol.is_referenced():
                    read.add(symbol.get_name())
    return {name for name in read - bound if not name.startswith("__")}
