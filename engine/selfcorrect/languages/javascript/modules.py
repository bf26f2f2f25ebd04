"""Which file an import means, and what is to be written when there is none."""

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
_ABSENT = re.compile(
    r"""(?:export named|[Nn]amed export|exported member(?: named)?) '([\w$]+)'|"""
    r"([\w$]+)\)? is not a (?:function|constructor)"
)


def is_relative(specifier: str) -> bool:
    return specifier.partition("/")[0] in (".", "..")


def resolve_import(tree: Tree, importer: str, specifier: str) -> str | None:
    """Generous: it takes what Node, TypeScript or a bundler would."""
    for place in _places(tree, importer, specifier):
        stem = re.sub(r"\.[cm]?jsx?$", "", place)
        main = read_package_json(tree, posixpath.normpath(f"{place}/package.json")).get("main", "index")
        stems = (place, stem, f"{place}/{main}", f"{place}/index")
        options = (posixpath.normpath(each + end) for each in stems for end in ("", *SUFFIXES, ".d.ts", ".json"))
        if found := next((option for option in options if option in tree), None):
            return found
    return None


def imported_files(tree: Tree, path: str) -> list[str]:
    found = (resolve_import(tree, path, each) for each in find_specifiers(tree.text(path))) if is_source(path) else ()
    return list(dict.fromkeys(file for file in found if file and is_source(file)))


def import_name(path: str) -> str:
    return posixpath.splitext(path)[0].removesuffix("/index")


def find_missing_files(tree: Tree, goal: str) -> list[str]:
    wanted = (
        _unwritten(tree, path, each) for path in find_test_files(tree) for each in find_specifiers(tree.text(path))
    )
    return list(dict.fromkeys(filter(None, wanted)))


def find_missing_target(finding: Finding, tree: Tree) -> RepairTarget | None:
    asker = finding.file or (finding.test or "").partition("::")[0]
    if specifier := find_unresolved_module(finding.message):
        # For an ES module, Node names the path that it tried, not the one that was written.
        path = _unwritten(tree, asker, specifier) if is_relative(specifier) else specifier
        return RepairTarget(path) if path and is_source(path) and not resolve_import(tree, "", f"./{path}") else None
    if absent := _ABSENT.search(finding.message):
        name = absent[1] or absent[2]
        modules = (each.module for each in parse_imports(tree.text(asker)) if name in (each.name, each.local))
        if home := next(filter(None, (resolve_import(tree, asker, module) for module in modules)), None):
            # If it is there, what it lacks is an export.
            return RepairTarget(home, None if name in parse_outline(tree.text(home)).definitions() else name)
    return None


def refine_finding(finding: Finding, base: Tree, candidate: Tree) -> Finding:
    if finding.kind == "syntax" and (not finding.file or finding.file in find_test_files(candidate)):
        return _located(finding, candidate)
    specifier = find_unresolved_module(finding.message) if finding.kind == "import" else None
    if not specifier or not re.match(r"@?\w", specifier) or specifier.startswith("node:") or is_source(specifier):
        return finding
    package = "/".join(specifier.split("/")[: 2 if specifier.startswith("@") else 1])
    if resolve_import(candidate, "", f"./{package}") or package in candidate.folders:
        return replace(finding, hint="The path of a project's file starts with ./ or ../")
    is_declared = package in declared_packages(base)
    if is_declared and package != specifier:
        return finding  # a wrong path inside a package that is there
    if is_declared or any(specifier in find_specifiers(base.text(path)) for path in _mentioning(base, specifier)):
        advice = "check its entry in package.json" if is_declared else "add it to package.json"
        return replace(finding, kind="dependency", message=f"the package `{package}` is not installed: {advice}")
    return replace(finding, hint=f"The package `{package}` is not installed.")


def _located(finding: Finding, tree: Tree) -> Finding:
    """Some runners blame the test for a file that it imports."""
    files = [finding.file or (finding.test or "").partition("::")[0]]
    for path in files:
        if line := first_error_line(tree.text(path)):
            return finding if path == finding.file else replace(finding, file=path, line=line)
        files += [found for found in imported_files(tree, path) if found not in files]
    return finding


def _mentioning(tree: Tree, word: str) -> Iterator[str]:
    return (path for path in tree if is_source(path) and word.encode() in tree[path].data)


def _places(tree: Tree, importer: str, specifier: str) -> list[str]:
    if is_relative(specifier):
        return [posixpath.normpath(posixpath.join(posixpath.dirname(importer), specifier))]
    if _ALIAS.match(specifier):
        return [f"src/{specifier[2:]}", specifier[2:]]
    return ["."] if specifier == read_package_json(tree).get("name") else []


def _unwritten(tree: Tree, importer: str, specifier: str) -> str | None:
    if not is_relative(specifier) or resolve_import(tree, importer, specifier):
        return None
    (place,) = _places(tree, importer, specifier)
    place = posixpath.normpath(f"{place}/index") if place == "." or place in tree.folders else place
    stem, suffix = posixpath.splitext(place)
    if place.startswith("../") or suffix in (".json", ".css", ".node"):
        return None
    if suffix not in SUFFIXES:
        return f"{place}.{'ts' if is_typescript(importer) else 'js'}"
    # TypeScript imports `a.ts` as `a.js`.
    return stem + suffix.replace("j", "t") if is_typescript(importer) else place
