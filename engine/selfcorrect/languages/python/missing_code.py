"""Code that the checks ask for and that does not exist yet."""

import collections
import re
import typing

from selfcorrect.core.proposal import RepairTarget
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.languages.python import missing_packages, modules, test_discovery
from selfcorrect.parsers.prompt import parse_examples

_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '(?P<module>[\w.]+)'")
_NO_NAME = (
    re.compile(r"ImportError: cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
    re.compile(r"AttributeError: module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
)


def find_missing_files(tree: Tree, goal: str) -> list[str]:
    users = {path: tree.text(path) for path in test_discovery.find_test_files(tree)}
    users[""] = "\n".join(example.source for example in parse_examples(goal))
    imports = ((path, module) for path, text in users.items() for module, _ in modules.iter_imports(text, path))
    unwritten = list(dict.fromkeys(module for path, module in imports if _is_unwritten(tree, module, path)))
    return [
        _path_for(tree, f"{module}.__init__" if any(other.startswith(f"{module}.") for other in unwritten) else module)
        for module in unwritten
    ]


def find_missing_target(finding: Finding, tree: Tree) -> RepairTarget | None:
    for pattern in _NO_NAME:
        if (match := pattern.match(finding.message)) and (
            path := modules.find_module(tree, match["module"], finding.file or "")
        ):
            return RepairTarget(path, match["name"])
    match = _NO_MODULE.match(finding.message)
    # Code that imports an unknown module may simply be wrong. Tests are not, and they name it in full.
    if match and (finding.file is None or finding.file in test_discovery.frozen_files(tree)):
        importer = finding.file or ""
        names = [*(module for module, _ in modules.iter_imports(tree.text(importer), importer)), match["module"]]
        module = next(name for name in names if f"{name}.".startswith(f"{match['module']}."))
        return RepairTarget(_path_for(tree, module)) if _is_unwritten(tree, module, importer) else None
    return None


def find_missing_imports(tree: Tree, path: str) -> str:
    text = tree.text(path)
    names = sorted(modules.undefined_names(text))
    frozen = test_discovery.frozen_files(tree) if names else {}
    whole, taken = [], collections.defaultdict[str, list[str]](list)
    for name in names:
        homes = [each for each in modules.find_defining_modules(tree, name) if each not in frozen]
        if len(homes) == 1 and path not in modules.imported_files(tree, homes[0]):
            taken[modules.module_name(homes[0])].append(name)
        elif not homes and name in modules.STDLIB_MODULES and re.search(rf"\b{name}\.\w", text):
            whole.append(f"import {name}\n")
        elif not homes and (module := next((each for each in (collections, typing) if name in each.__all__), None)):
            taken[module.__name__].append(name)
    homes = sorted(taken, key=lambda home: (home not in modules.STDLIB_MODULES, home))
    return "".join((*whole, *(f"from {home} import {', '.join(taken[home])}\n" for home in homes)))


def _is_unwritten(tree: Tree, module: str, importer: str) -> bool:
    top, folder = module.partition(".")[0], module.replace(".", "/")
    if modules.find_module(tree, module, importer) or {folder, f"src/{folder}"} & tree.folders:
        return False
    if importer.endswith(f"test_{top}.py"):
        return True
    return top not in {"pytest", "_pytest", *modules.STDLIB_MODULES} and not missing_packages.is_third_party(
        tree, module
    )


def _path_for(tree: Tree, module: str) -> str:
    in_src = "src" in tree.folders and module.partition(".")[0] not in tree.folders
    return f"{'src/' if in_src else ''}{module.replace('.', '/')}.py"
