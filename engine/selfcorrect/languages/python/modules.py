"""Resolves Python imports to the project's files, without importing anything."""

import ast
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath

from selfcorrect.core.tree import Tree
from selfcorrect.languages.python.outline import parse_outline
from selfcorrect.languages.python.syntax import walk_source

IMPORT_ROOTS = (".", "src")
STDLIB_MODULES = sys.stdlib_module_names


def module_name(path: str) -> str:
    """Return the dotted name of a file: `pkg.util` for `src/pkg/util.py`."""
    return path.removeprefix("src/").removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def is_importable(path: str) -> bool:
    """Return whether a file has a name that an `import` statement can spell."""
    return path.endswith(".py") and all(part.isidentifier() for part in module_name(path).split("."))


def run_command(path: str) -> tuple[str, ...]:
    """Return the command that runs a file: as a module if it is inside a package, and otherwise as a script."""
    in_package = "/" in path.removeprefix("src/") and is_importable(path)
    return ("python", "-m", module_name(path)) if in_package else ("python", f"./{path}")


def find_module(tree: Tree, module: str, near: str = "") -> str | None:
    """Return the file that defines a module, or None if the project has none.

    `near` is the importing file: scripts and tests can also import from their own folder.
    """
    for root in (*IMPORT_ROOTS, str(PurePosixPath(near).parent)):
        stem = str(PurePosixPath(root, *module.split(".")))
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            if path in tree:
                return path
    return None


def is_local(tree: Tree, module: str, near: str = "") -> bool:
    """Return whether a module's top-level package is part of the project. `near` is the importing file."""
    package = module.partition(".")[0]
    return find_module(tree, package, near) is not None or package in tree.folders or f"src/{package}" in tree.folders


def iter_imports(text: str, path: str = "") -> Iterator[tuple[str, str | None]]:
    """Yield each module that the text imports, with the name taken from it, or None for a plain `import`.

    `path` is the text's own file, against which relative imports are resolved.
    """
    package = module_name(path).split(".")
    if not path.endswith("__init__.py"):
        package.pop()
    for node in walk_source(text):
        if isinstance(node, ast.Import):
            yield from ((alias.name, None) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else []
            if module := ".".join([*parent, *filter(None, [node.module])]):
                yield from ((module, alias.name) for alias in node.names)


def imported_files(tree: Tree, path: str) -> list[str]:
    """Return the project's files that `path` imports directly."""
    files = (
        find_module(tree, f"{module}.{name}", path) or find_module(tree, module, path)
        for module, name in iter_imports(tree.text(path), path)
    )
    return list(dict.fromkeys(file for file in files if file and file != path))


def top_level_names(text: str) -> set[str]:
    """Return the names that a module defines at its top level, apart from imports."""
    return {
        name for statement in parse_outline(text).statements if statement.kind != "import" for name in statement.names
    }


def find_defining_modules(tree: Tree, name: str) -> list[str]:
    """Return the files that `name` could be imported from."""
    mentioning = (path for path, file in tree.items() if is_importable(path) and name.encode() in file.data)
    return [path for path in mentioning if name in top_level_names(tree.text(path))]
