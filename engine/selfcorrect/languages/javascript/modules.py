"""Resolves imports to project files, and works out which file or package is missing when that fails."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace

from selfcorrect.core.proposal import RepairTarget
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.languages.javascript.failures import find_unresolved_module
from selfcorrect.languages.javascript.imports import find_specifiers, parse_imports
from selfcorrect.languages.javascript.outline import parse_outline
from selfcorrect.languages.javascript.package_json import declared_packages, read_package_json
from selfcorrect.languages.javascript.syntax import first_error_line
from selfcorrect.languages.javascript.test_discovery import SUFFIXES, find_test_files, is_source, is_typescript

_ALIAS = re.compile(r"[@~]/")
_MISSING_EXPORT = re.compile(
    r"""(?:export named|[Nn]amed export|exported member(?: named)?) '([\w$]+)'|"""
    r"([\w$]+)\)? is not a (?:function|constructor)"
)


def is_relative(specifier: str) -> bool:
    """Return whether an import specifier is a relative path."""
    return specifier.partition("/")[0] in (".", "..")


def resolve_import(tree: Tree, importer: str, specifier: str) -> str | None:
    """Return the project file that `specifier` refers to in the file `importer`, or None.

    Accepts anything that Node, TypeScript or a bundler would resolve.
    """
    for base_path in _base_paths(tree, importer, specifier):
        stem = re.sub(r"\.[cm]?jsx?$", "", base_path)
        main = read_package_json(tree, posixpath.normpath(f"{base_path}/package.json")).get("main", "index")
        stems = (base_path, stem, f"{base_path}/{main}", f"{base_path}/index")
        options = (
            posixpath.normpath(prefix + suffix) for prefix in stems for suffix in ("", *SUFFIXES, ".d.ts", ".json")
        )
        if path := next((option for option in options if option in tree), None):
            return path
    return None


def imported_files(tree: Tree, path: str) -> list[str]:
    """Return the project's source files that `path` imports."""
    if not is_source(path):
        return []
    resolved = (resolve_import(tree, path, specifier) for specifier in find_specifiers(tree.text(path)))
    return list(dict.fromkeys(file for file in resolved if file and is_source(file)))


def import_name(path: str) -> str:
    """Return the path by which a file is imported: without its suffix or a final `/index`."""
    return posixpath.splitext(path)[0].removesuffix("/index")


def find_missing_files(tree: Tree, goal: str) -> list[str]:
    """Return the files that the tests import but that do not exist yet."""
    missing = (
        _missing_file(tree, path, specifier)
        for path in find_test_files(tree)
        for specifier in find_specifiers(tree.text(path))
    )
    return list(dict.fromkeys(filter(None, missing)))


def find_missing_target(finding: Finding, tree: Tree) -> RepairTarget | None:
    """Return the missing file, definition or export that caused the finding, or None if it has another cause."""
    importer = finding.file or (finding.test or "").partition("::")[0]
    if specifier := find_unresolved_module(finding.message):
        # For an ES module, Node names the path that it tried, not the one that was written.
        path = _missing_file(tree, importer, specifier) if is_relative(specifier) else specifier
        return RepairTarget(path) if path and is_source(path) and not resolve_import(tree, "", f"./{path}") else None
    if match := _MISSING_EXPORT.search(finding.message):
        name = match[1] or match[2]
        modules = (
            binding.module for binding in parse_imports(tree.text(importer)) if name in (binding.name, binding.local)
        )
        if path := next(filter(None, (resolve_import(tree, importer, module) for module in modules)), None):
            # If the name is defined, only its export is missing.
            return RepairTarget(path, None if name in parse_outline(tree.text(path)).definitions() else name)
    return None


def refine_finding(finding: Finding, base: Tree, candidate: Tree) -> Finding:
    """Return the finding with a syntax error traced to its file, or with a failed import of a package explained."""
    if finding.kind == "syntax" and (not finding.file or finding.file in find_test_files(candidate)):
        return _locate_syntax_error(finding, candidate)
    specifier = find_unresolved_module(finding.message) if finding.kind == "import" else None
    if not specifier or not re.match(r"@?\w", specifier) or specifier.startswith("node:") or is_source(specifier):
        return finding
    package = "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])
    if resolve_import(candidate, "", f"./{package}") or package in candidate.folders:
        return replace(finding, hint="The path of a project's file starts with ./ or ../")
    is_declared = package in declared_packages(base)
    if is_declared and package != specifier:
        return finding  # a wrong path inside a package that is there
    if is_declared or any(specifier in find_specifiers(base.text(path)) for path in _files_containing(base, specifier)):
        advice = "check its entry in package.json" if is_declared else "add it to package.json"
        return replace(finding, kind="dependency", message=f"the package `{package}` is not installed: {advice}")
    return replace(finding, hint=f"The package `{package}` is not installed.")


def _locate_syntax_error(finding: Finding, tree: Tree) -> Finding:
    """Move a syntax error to the file that has it. Some runners blame the test that imports the file."""
    files = [finding.file or (finding.test or "").partition("::")[0]]
    for path in files:
        if line := first_error_line(tree.text(path)):
            return finding if path == finding.file else replace(finding, file=path, line=line)
        files += [imported for imported in imported_files(tree, path) if imported not in files]
    return finding


def _files_containing(tree: Tree, word: str) -> Iterator[str]:
    return (path for path in tree if is_source(path) and word.encode() in tree[path].data)


def _base_paths(tree: Tree, importer: str, specifier: str) -> list[str]:
    """Return the paths, before suffixes are tried, that a specifier may refer to."""
    if is_relative(specifier):
        return [posixpath.normpath(posixpath.join(posixpath.dirname(importer), specifier))]
    if _ALIAS.match(specifier):
        return [f"src/{specifier[2:]}", specifier[2:]]
    return ["."] if specifier == read_package_json(tree).get("name") else []


def _missing_file(tree: Tree, importer: str, specifier: str) -> str | None:
    """Return the file to create so that a relative import resolves, or None if no source file is missing."""
    if not is_relative(specifier) or resolve_import(tree, importer, specifier):
        return None
    (path,) = _base_paths(tree, importer, specifier)
    path = posixpath.normpath(f"{path}/index") if path == "." or path in tree.folders else path
    stem, suffix = posixpath.splitext(path)
    if path.startswith("../") or suffix in (".json", ".css", ".node"):
        return None
    if suffix not in SUFFIXES:
        return f"{path}.{'ts' if is_typescript(importer) else 'js'}"
    # TypeScript imports `a.ts` as `a.js`.
    return stem + suffix.replace("j", "t") if is_typescript(importer) else path
