"""Tells the project's own code from fixtures, examples, templates, vendored copies and docs."""

import re

from selfcorrect.core.tree import Tree, cache_per_tree, parent_folders

_NOT_FIRST_PARTY = re.compile(
    r"""(?:^|/)(?:
        \.[^/]*|ci|[^/]*\{\{[^/]*
        |_*(?:[\w.]+[-_])?(?:fixtures?|examples?|samples?|templates?|demos?|snippets)_*
        |(?:fixture|example|sample|template)s?[-_]?(?:files|data|projects?|apps?|repos?)
        |_*(?:vendor|vendored|third[-_]?party|3rd[-_]?party|extern|external|deps|bower_components|site-packages)
        |docs?|docs_src|documentation|test[-_]?(?:data|files|assets)|__snapshots__|__mocks__|dist|venv
    )/
    |(?:^|/)(?:tests?|__tests__|testing)/(?:[^/]+/)*?
        (?:data|cases|resources|inputs?|outputs?|expected|golden|assets|files|corpus|projects|roots|repos)/
    """,
    re.X | re.I,
)
# Below these, folders spell out a package name such as com/example.
_PACKAGE_FOLDERS = re.compile(r"(?<=/)(?:java|kotlin|scala|groovy)/.*")
_TEST_PROJECT = re.compile(
    r"(?:^|/)(?:tests?|e2e|integration|functional|js|javascript|node|frontend|web|ui|browser|python|go|rust)$"
)
TEST_ONLY_FOLDER = re.compile(r"(?:^|/)(?:tests?|testing|__tests__)/")
_SUBMODULE = re.compile(r"^\s*path\s*=\s*(.+?)\s*$", re.M)
_MANIFESTS = frozenset({"pyproject.toml", "setup.py", "setup.cfg", "package.json", "go.mod", "Cargo.toml", "pom.xml"})


def is_first_party(tree: Tree, path: str) -> bool:
    """Return whether a file is the project's own code or test, not a fixture, example, vendored copy or the like."""
    if _NOT_FIRST_PARTY.search(_PACKAGE_FOLDERS.sub("", path)):
        return False
    return _embedded_projects(tree).isdisjoint(parent_folders(path))


@cache_per_tree
def _embedded_projects(tree: Tree) -> frozenset[str]:
    """Return the folders of git submodules, and of whole projects that tests use as their input."""
    among_tests = (path.rpartition("/") for path in tree if TEST_ONLY_FOLDER.search(path))
    folders = {folder for folder, _, name in among_tests if name in _MANIFESTS}
    inputs = (folder for folder in folders if not _TEST_PROJECT.search(folder))
    return frozenset((*inputs, *_SUBMODULE.findall(tree.text(".gitmodules"))))
