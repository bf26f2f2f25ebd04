"""The layout of a Go project: its modules, workspaces and packages, and the files that belong together."""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping

from selfcorrect.core.tree import Tree, cache_per_tree, parent_folders
from selfcorrect.languages.go.grammar import GRAMMAR
from selfcorrect.languages.treesitter import parse

GO_MOD, GO_WORK = "go.mod", "go.work"
NEW_GO_MOD = "module app\n\ngo 1.23\n"
"""The `go.mod` of a program that has none."""

_IGNORED_BY_GO = re.compile(r"(?:^|/)(?:(?:vendor|testdata)/|[_.])")
_TEST_DATA = re.compile(r"(?:^|/)(?:tests?|testdata|__snapshots__|\.snapshots)/")
_HELPER_PLACE = re.compile(r"(?:^|/)internal/|test")
_TAKES_TEST = re.compile(rb"^func .*\btesting\.TB?\b", re.M)
_DECLARED_NAME = re.compile(r"^(?:func (?:\([^)]*\) )?|type |var |const |\t(?=\w+[\w .*\[\]]*(?:=|$)))(\w+)", re.M)
_PACKAGE_CLAUSE = re.compile(r"^package\s+(\w+)", re.M)
_IGNORE_TAG = re.compile(r"^//go:build ignore\b", re.M)


def read_directive(text: str, verb: str) -> list[str]:
    """Return the arguments of each `verb` line of a `go.mod` or `go.work`, including those inside `verb ( ... )`."""
    code = re.sub(r'//.*|"', "", text)
    matches = re.findall(rf"^[ \t]*{verb}\b[ \t]*(?:\(([^)]*)\)|(.*))", code, re.M)
    return [line.strip() for block, single in matches for line in (block or single).split("\n") if line.strip()]


def join_folder(folder: str, relative: str) -> str:
    """Return the normalised path of `relative` in `folder`, where "" is the top."""
    path = posixpath.normpath(posixpath.join(folder, relative))
    return "" if path == "." else path


def workspace_members(tree: Tree, folder: str) -> list[str]:
    """Return the module folders that the `go.work` in `folder` uses."""
    return [join_folder(folder, used) for used in read_directive(tree.text(posixpath.join(folder, GO_WORK)), "use")]


def find_workspace(project: Tree, folder: str) -> str | None:
    """Return the folder of the `go.work` that applies in `folder`, or None if there is none that uses it."""
    above = (
        each for each in (folder, *reversed(parent_folders(folder)), "") if posixpath.join(each, GO_WORK) in project
    )
    nearest = next(above, None)
    return nearest if nearest is not None and folder in (nearest, *workspace_members(project, nearest)) else None


def component_roots(project: Tree) -> list[str]:
    """Return the folder of each workspace, and of each module that is in none."""
    manifests = (path.rpartition("/") for path in project if not _IGNORED_BY_GO.search(path))
    folders = {folder for folder, _, name in manifests if name in (GO_MOD, GO_WORK)}
    return sorted(folder for folder in folders if find_workspace(project, folder) in (None, folder))


def package_patterns(tree: Tree) -> list[str]:
    """Return the patterns for all packages of a component. In a workspace, `./...` covers at most one module."""
    members = [folder for folder in workspace_members(tree, "") if posixpath.join(folder, GO_MOD) in tree]
    return [f"{package_pattern(folder)}/..." for folder in members or [""]]


def package_pattern(folder: str) -> str:
    """Return the argument by which `go` takes the package in `folder`."""
    return f"./{folder}" if folder else "."


def with_go_mod(tree: Tree) -> Tree:
    """Return the tree with a `go.mod` if it has none, since `go` builds no package outside a module."""
    return tree if GO_MOD in tree or GO_WORK in tree else tree.with_text(GO_MOD, NEW_GO_MOD)


def module_of(tree: Tree, path: str) -> str:
    """Return the folder of the nearest `go.mod` above a file, or "" if there is none."""
    return next((folder for folder in reversed(parent_folders(path)) if f"{folder}/{GO_MOD}" in tree), "")


@cache_per_tree
def module_folders(tree: Tree) -> Mapping[str, str]:
    """Map the path of each module in the tree to its folder."""
    complete = with_go_mod(tree)
    manifests = [path for path in complete if posixpath.basename(path) == GO_MOD and not _IGNORED_BY_GO.search(path)]
    return {
        module: posixpath.dirname(path)
        for path in manifests
        for module in read_directive(complete.text(path), "module")
    }


def folder_of_import(tree: Tree, import_path: str) -> str | None:
    """Return the folder that an import path stands for, or None if it is in none of the tree's modules."""
    modules = module_folders(tree)
    module = max((each for each in modules if f"{import_path}/".startswith(f"{each}/")), key=len, default=None)
    return None if module is None else join_folder(modules[module], import_path[len(module) + 1 :])


def own_files(tree: Tree) -> list[str]:
    """Return the Go files of a component's own modules, whatever their build constraints."""
    own = {"", *workspace_members(tree, "")}
    sources = (path for path in tree if path.endswith(".go") and not _IGNORED_BY_GO.search(path))
    return [path for path in sources if module_of(tree, path) in own]


def is_test_file(path: str) -> bool:
    """Return whether `go test` would take the file for a test, whatever its build constraints."""
    return path.endswith("_test.go") and not _IGNORED_BY_GO.search(path)


def find_test_files(tree: Tree) -> list[str]:
    """Return the test files, without those of vendored modules and test data."""
    return list(filter(is_test_file, tree))


def frozen_files(tree: Tree) -> Mapping[str, object]:
    """Return the test files, their helpers, `testdata` and other folders of test support."""
    own = (path for path in tree if "vendor" not in path.split("/")[:-1])
    return {
        path: tree[path]
        for path in own
        if path.endswith("_test.go") or _TEST_DATA.search(path) or _is_test_helper(tree, path)
    }


def _is_test_helper(tree: Tree, path: str) -> bool:
    """Return whether a file holds assertions for the project's own tests. One with tests of its own is under test."""
    is_placed = path.endswith(".go") and _HELPER_PLACE.search(path) and f"{path[:-3]}_test.go" not in tree
    return bool(is_placed and _TAKES_TEST.search(tree[path].data))


@cache_per_tree
def files_by_folder(tree: Tree) -> Mapping[str, list[str]]:
    """Map each folder to its Go files."""
    folders: dict[str, list[str]] = {}
    for path in tree:
        if path.endswith(".go"):
            folders.setdefault(posixpath.dirname(path), []).append(path)
    return folders


def source_files(tree: Tree, folder: str) -> list[str]:
    """Return the Go files in a folder that are not tests."""
    return [path for path in files_by_folder(tree).get(folder, ()) if not path.endswith("_test.go")]


def package_name(text: str) -> str:
    """Return the name in a file's package clause, or "" if it has none."""
    clause = _PACKAGE_CLAUSE.search(re.sub(r"(?s)/\*.*?\*/", "", text))
    return clause[1] if clause else ""


def is_never_built(text: str) -> bool:
    """Return whether a file has the tag `ignore`, as a generator does that stands in another package's folder."""
    return bool(_IGNORE_TAG.search(text))


def package_beside(tree: Tree, path: str) -> str:
    """Return the package of the other files in the folder of `path`, or "" if there are none."""
    others = [other for other in files_by_folder(tree).get(posixpath.dirname(path), ()) if other != path]
    texts = (text for text in map(tree.text, others) if not is_never_built(text))
    names = Counter(filter(None, (package_name(text).removesuffix("_test") for text in texts)))
    return next((name for name, _ in names.most_common(1)), "")


@cache_per_tree
def declared_names(tree: Tree, path: str) -> frozenset[str]:
    """Return the names that a file declares, methods included. It may hold a few more, since it is not parsed."""
    return frozenset(_DECLARED_NAME.findall(tree.text(path)))


def import_paths(text: str) -> list[str]:
    """Return the paths of the packages that a file imports."""
    declarations = (node for node in parse(GRAMMAR, text).named_children if node.type in GRAMMAR.imports)
    return [each.target for node in declarations for each in GRAMMAR.read_import(node)]


@cache_per_tree
def imported_files(tree: Tree, path: str) -> list[str]:
    """Return the files that declare a name which `path` uses, in its own package and in those that it imports."""
    if not path.endswith(".go"):
        return []
    text, folder = tree.text(path), posixpath.dirname(path)
    files = list(files_by_folder(tree).get(folder, ()) if is_test_file(path) else source_files(tree, folder))
    for import_path in import_paths(text):
        if (imported := folder_of_import(tree, import_path)) is not None:
            files += source_files(tree, imported)
    words = set(re.findall(r"\w+", text)) - {"_", "init", "return", "break", "continue", "err"}
    namesake = tested_file(path)
    used = (other for other in files if other == namesake or not words.isdisjoint(declared_names(tree, other)))
    return sorted({*used} - {path}, key=lambda other: (other != namesake, other))


def tested_file(test_file: str) -> str:
    """Return the source file that a test file is named after."""
    return re.sub(r"(?:_goal\d*)?_test\.go$", ".go", test_file)


def find_missing_files(tree: Tree, goal: str) -> list[str]:
    """Return a file for each package that the tests are in or import, but that has no source yet."""
    missing: dict[str, str] = {}
    for path in find_test_files(tree):
        folders = (folder_of_import(tree, import_path) for import_path in import_paths(tree.text(path)))
        imported = [folder for folder in folders if folder is not None]
        own = posixpath.dirname(path)
        for folder in imported or ([] if _TEST_DATA.search(path) else [own]):
            if not source_files(tree, folder):
                named_after_folder = posixpath.join(folder, f"{posixpath.basename(folder) or 'main'}.go")
                missing.setdefault(folder, tested_file(path) if folder == own else named_after_folder)
    return list(missing.values())


def is_built_by(commands: str, tree: Tree, path: str) -> bool:
    """Return whether commands build a file outside the component's packages, by its name or in its module."""
    module = module_of(tree, path)
    return path in commands or bool(module and re.search(rf"(?:\bcd|-C)[ =]+(?:\./)?{re.escape(module)}\b", commands))
