"""Follows `mod` declarations to tell which files make up each crate, and which of them are tests."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from selfcorrect.core.tree import Tree, cache_per_tree
from selfcorrect.languages.base import DefinedTest
from selfcorrect.languages.rust import manifests, syntax
from selfcorrect.languages.rust.manifests import Target, join
from selfcorrect.languages.treesitter_nodes import child_field

_IN_TESTS_FOLDER = re.compile(r"(?:^|/)tests/")
_MAX_MODULES = 5000


@dataclass(frozen=True)
class Module:
    """A module that has a file of its own."""

    target: Target
    path: str
    names: tuple[str, ...] = ()
    """Its path from the crate's root."""
    is_conditional: bool = False
    is_test_only: bool = False
    owns_folder: bool = True
    """Whether its submodules lie beside it, as for `mod.rs`, and not in a folder with its name."""
    parent: "Module | None" = field(default=None, compare=False, repr=False)
    declared_at: tuple[int, ...] = field(default=(), compare=False)
    """The byte offsets of its `mod` declarations in the parent's file. A macro may hold several."""


@cache_per_tree
def crate_modules(tree: Tree, target: Target) -> tuple[Module, ...]:
    """Return the modules of a crate, the root first. The file of a module may be missing."""
    modules = [Module(target, target.path)]
    for index, module in enumerate(modules):  # the list grows
        text = tree.text(module.path)
        if "#![" in text:
            file = syntax.find_items(text)[0]
            modules[index] = module = replace(
                module,
                is_conditional=module.is_conditional or file.is_conditional,
                is_test_only=module.is_test_only or file.is_test_only,
            )
        if re.search(r"\bmod\s+[\w#]+\s*;", text) and len(modules) < _MAX_MODULES:  # `#[path]` can form a cycle
            modules += _submodules(tree, module)
    return tuple(modules)


@cache_per_tree
def modules_by_file(tree: Tree) -> Mapping[str, list[Module]]:
    """Map each file to its modules in all packages. A file can be a part of several crates."""
    modules: dict[str, list[Module]] = {}
    for folder in manifests.manifest_folders(tree):
        for target in manifests.package_targets(tree, folder):
            for module in crate_modules(tree, target):
                modules.setdefault(module.path, []).append(module)
    return modules


def find_test_files(tree: Tree) -> list[str]:
    """Return the files that hold nothing but tests and their helpers. Files with inline tests are not among them."""

    def is_test_file(path: str) -> bool:
        if modules := modules_by_file(tree).get(path):
            return all(module.target.kind == "test" or module.is_test_only for module in modules)
        return bool(_IN_TESTS_FOLDER.search(path))

    return [path for path in tree if path.endswith(".rs") and is_test_file(path)]


def find_inline_tests(tree: Tree, path: str) -> list[syntax.InlineTest]:
    """Return the tests inside a source file, with its doctests if cargo runs them."""
    text = tree.text(path)
    has_fences = "```" in text or "~~~" in text
    with_doctests = has_fences and any(each.target.has_doctests for each in modules_by_file(tree).get(path, ()))
    if not with_doctests and "test" not in text and "quickcheck" not in text:
        return []
    return syntax.find_inline_tests(text, with_doctests=with_doctests)


def find_defined_tests(tree: Tree, path: str) -> list[DefinedTest]:
    """Return the tests in a file that `cargo test` is certain to run."""
    members, text = manifests.workspace_members(tree), tree.text(path)
    modules = modules_by_file(tree).get(path, ())
    names = []
    for module in (each for each in modules if each.target.package in members and not each.is_conditional):
        target = module.target
        if target.is_tested and target.has_harness:
            names += syntax.find_certain_tests(text)
        if target.has_doctests and not module.is_test_only:
            names += syntax.find_certain_doctests(text)
    return [DefinedTest(f"{path}::{name}", may_skip=False) for name in dict.fromkeys(names)]


def imported_files(tree: Tree, path: str) -> list[str]:
    """Return the file's submodules, and the modules and the project's libraries that it names."""
    words = set(re.findall(r"\w+", tree.text(path)))
    own = modules_by_file(tree).get(path, [])
    libraries = (
        target
        for folder in manifests.manifest_folders(tree)
        for target in manifests.package_targets(tree, folder)
        if (target.kind == "lib" and manifests.library_name(tree, folder) in words)
        or (target.kind == "bin" and f"CARGO_BIN_EXE_{target.name.partition('-')[0]}" in words)
    )
    files: list[str] = []
    for target in dict.fromkeys((*(module.target for module in own), *libraries)):
        root, *others = crate_modules(tree, target)
        files += (module.path for module in others if module.names[-1] in words)
        if "crate" in words or all(module.target != target for module in own):
            files.append(root.path)
    if "super" in words:
        parents = (each for module in own for each in crate_modules(tree, module.target) if module.is_test_only)
        files += (each.path for each in parents if any(each.names == module.names[:-1] for module in own))
    return [file for file in dict.fromkeys(files) if file != path and file in tree]


def find_missing_files(tree: Tree, goal: str) -> list[str]:
    """Return the files of modules that are declared but missing, and a library that the tests use but is missing."""
    modules = (module for each in modules_by_file(tree).values() for module in each)
    missing = [module.path for module in modules if module.path not in tree and not module.is_conditional]
    for folder in manifests.workspace_members(tree):
        name, targets = manifests.library_name(tree, folder), manifests.package_targets(tree, folder)
        is_used = any(re.search(rf"\b{re.escape(name)}::", tree.text(target.path)) for target in targets)
        if name and is_used and all(target.kind != "lib" for target in targets):
            missing.append(join(folder, "src/lib.rs"))
    return list(dict.fromkeys(missing))


def _submodules(tree: Tree, module: Module) -> Iterator[Module]:
    beside = posixpath.dirname(module.path)
    own_folder = beside if module.owns_folder else module.path.removesuffix(".rs")
    for item in syntax.find_items(tree.text(module.path)):
        is_declaration = item.node.type == "mod_item" and not child_field(item.node, "body")
        outer = [name.removeprefix("r#") for name in item.names[:-1]]
        for name in [item.names[-1]] if is_declaration else syntax.find_modules_in_macro(item):
            folder, explicit = posixpath.join(own_folder, *outer), item.path_attribute
            stem = join(folder, name.removeprefix("r#"))
            path = f"{stem}/mod.rs" if f"{stem}/mod.rs" in tree else f"{stem}.rs"
            yield Module(
                target=module.target,
                path=join(folder if outer else beside, explicit) if explicit else path,
                names=(*module.names, *item.names[:-1], name),
                is_conditional=module.is_conditional or item.is_conditional or not is_declaration,
                is_test_only=module.is_test_only or item.is_test_only,
                owns_folder=bool(explicit) or path.endswith("/mod.rs"),
                parent=module,
                declared_at=syntax.find_declarations(item, name),
            )
