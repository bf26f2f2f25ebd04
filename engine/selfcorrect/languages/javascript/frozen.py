"""The files that have a say in what passing means."""

import posixpath
import re
from collections.abc import Iterator, Mapping

from selfcorrect.core.tree import Tree, cache_per_tree, parent_folders
from selfcorrect.languages.javascript.modules import resolve_import
from selfcorrect.languages.javascript.package_json import PACKAGE_JSON, read_package_json
from selfcorrect.languages.javascript.test_discovery import find_files_with_tests
from selfcorrect.languages.javascript.test_script import ScriptStep, expand_test_script, plan_test_steps, strip_quotes

_SUPPORT = re.compile(r"(?:^|/)(?:tests?|spec|testdata|__(?:tests|mocks|snapshots|fixtures)__)/|\.(?:snap|snapshot)$")
_SETTINGS = re.compile(
    r"(?:^|/)(?:(?:jest|vitest|vite|babel|craco)(?:[.-][\w-]+)*[.-](?:config|setup|workspace|projects|preset)|"
    r"\.(?:babel|swc|mocha|c8|nyc)rc|[jt]sconfig|setupTests|node\.config)(?:\.[\w-]+)*$"
)
_KEYS = ("jest", "vitest", "babel", "mocha", "ava", "c8", "nyc")
_HOOKS = re.compile(
    r"""\b(?:setupFiles\w*|global(?:Setup|Teardown)|testEnvironment|environment|testRunner|runner|preset|resolver|"""
    r"""testSequencer|testResultsProcessor|snapshotSerializers|snapshotResolver|transform)["']?\s*:\s*"""
    r"""(\[[^\]]*\]|\{[^}]*\}|[^,\n]*)"""
)
_QUOTED = re.compile(r"""["'`]([^"'`\n]+)["'`]""")
_LOADED = re.compile(
    r"(?:^| )(?:--(?:require|import|(?:experimental-)?loader|config|env-file|setupFiles\w*|globalSetup)|-[rc])[ =](\S+)"
)
_RUN = re.compile(r"(?:^| )(?:node|tsx|sh|bash) (\S+)|^(\./\S+)")


@cache_per_tree
def frozen_files(tree: Tree) -> Mapping[str, object]:
    steps = plan_test_steps(tree)
    named = {found for step in steps for found in _named_by(step, tree, steps)}
    settings = {path for path in tree if _SETTINGS.search(path)} | named
    hooks = {found for path in (*settings, PACKAGE_JSON) for found in _hooks(tree, path)}
    whole = {*find_files_with_tests(tree), *settings, *hooks, *filter(_SUPPORT.search, tree)}
    result: dict[str, object] = {}
    tested = {folder for path in find_files_with_tests(tree) for folder in parent_folders(path)}
    for path in (path for path in tree if posixpath.basename(path) == PACKAGE_JSON):
        content = read_package_json(tree, path)
        keys = {key: value for key, value in content.items() if key in _KEYS}
        if posixpath.dirname(path) in tested and isinstance(scripts := content.get("scripts"), dict):
            script = expand_test_script({name: text for name, text in scripts.items() if isinstance(text, str)})
            keys |= {"scripts": script} if script else {}
        if keys:
            result[path] = keys
    if PACKAGE_JSON in tree and steps != plan_test_steps(tree.without([PACKAGE_JSON])):
        result[PACKAGE_JSON] = (result.get(PACKAGE_JSON), steps)
    return result | {path: tree[path] for path in whole}


def _named_by(step: ScriptStep, tree: Tree, steps: tuple[ScriptStep, ...]) -> Iterator[str]:
    command = strip_quotes(str(step))
    words = _LOADED.findall(command.replace("NODE_OPTIONS=", ""))
    # A script that is the only step may be the program itself.
    if not step.runner and any(each.runner for each in steps):
        words += [first or second for first, second in _RUN.findall(command)]
    return filter(None, (resolve_import(tree, "", f"./{word}") for word in words if "." in word))


def _hooks(tree: Tree, path: str) -> Iterator[str]:
    """Files that a runner's settings have it load. The settings may be code, so they are searched, not read."""
    values = (name for value in _HOOKS.findall(tree.text(path)) for name in _QUOTED.findall(value))
    names = [f"./{name.removeprefix('<rootDir>/')}" for name in values if re.search(r"[\w>][./]\w|\./\w", name)]
    return filter(None, (resolve_import(tree, importer, name) for name in names for importer in (path, "")))
