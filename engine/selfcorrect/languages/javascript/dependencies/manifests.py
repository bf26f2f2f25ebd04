"""Reads a Node project's `package.json` files and lock, keeping only what affects an install.

npm cannot read the locks of pnpm and Yarn, so their versions are copied into the direct dependencies.
"""

import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from selfcorrect.core.tree import Tree, cache_per_tree
from selfcorrect.dependencies.environment import DependencyError, manifest_errors
from selfcorrect.languages.javascript.package_json import DEPENDENCY_SECTIONS

PNPM_AND_YARN_LOCK_FILES = ("pnpm-lock.yaml", "yarn.lock")

_PINNED_SECTIONS = ("dependencies", "devDependencies", "optionalDependencies")
# A plain version only, so that a lock cannot send the install anywhere but to the registry.
_VERSION = r"(\d+\.\d+\.\d+(?:-[\w.-]+)?)"
_PNPM_ENTRY = re.compile(rf"^ +'?([^\s']+)'?:\n +specifier: '?(.+?)'?\n +version: {_VERSION}(?:\(|$)", re.M)
_YARN_ENTRY = re.compile(rf'^(\S.*):\n +version:? "?{_VERSION}"?$', re.M)

NPM_LOCK_FILES = ("npm-shrinkwrap.json", "package-lock.json")
# Not `scripts`: none of the project's own code runs in an install.
_INSTALL_KEYS = ("name", "version", "bin", "workspaces", "overrides", "peerDependenciesMeta", *DEPENDENCY_SECTIONS)

PackageJson = dict[str, Any]


class NpmRequirement(NamedTuple):
    """One dependency in a `package.json`: a name, and a version range, alias, path or URL."""

    name: str
    spec: str


@dataclass
class NpmManifests:
    """The `package.json` files of a project, and its npm lock."""

    packages: dict[str, PackageJson] = field(default_factory=dict)
    """The manifests of the root (folder ""), the workspaces and the `file:` dependencies, by folder."""
    lock_file: str = ""
    lock_text: str = ""
    lock: PackageJson = field(default_factory=dict)

    @classmethod
    def from_tree(cls, tree: Tree) -> "NpmManifests":
        """Read the manifests and the lock of a project.

        Raises:
            DependencyError: A file is malformed, or needs something that npm cannot install.
        """
        if "package.json" not in tree:
            return cls()
        packages, folders = {}, [""]
        for folder in folders:  # the list grows as packages refer to other folders
            with manifest_errors(package_json_path(folder)):
                package = packages[folder] = _parse_package_json(tree.text(package_json_path(folder)))
                members = [*_workspace_folders(tree, package)] if not folder else []
                folders += sorted({*members, *_linked_folders(tree, folder, package)} - {*folders})
        lock = next((name for name in NPM_LOCK_FILES if name in tree), "")
        if not lock:
            packages = {folder: pin_direct_dependencies(package, tree) for folder, package in packages.items()}
        with manifest_errors(lock):
            return cls(packages, lock, tree.text(lock), _parse_lock(tree.text(lock)) if lock else {})

    def external_requirements(self) -> Iterator[tuple[NpmRequirement, str]]:
        """Yield each requirement and override with its file, except references to the project's own packages."""
        own_names = {package.get("name") for folder, package in self.packages.items() if folder}
        for folder, package in self.packages.items():
            for requirement in package_requirements(package):
                if not (
                    link_target(folder, requirement.spec) in self.packages
                    or (requirement.name in own_names and requirement.spec == "*")
                ):
                    yield requirement, package_json_path(folder)
            yield from (
                (requirement, package_json_path(folder)) for requirement in _overrides(package.get("overrides", {}))
            )

    def lock_is_current(self) -> bool:
        """Return whether the lock records exactly the requirements of these manifests."""
        entries = self.lock.get("packages", {})
        return all(
            folder in entries and {*package_requirements(entries[folder])} == {*package_requirements(package)}
            for folder, package in self.packages.items()
        )


def split_name_and_spec(text: str) -> tuple[str, str]:
    """Split `name@spec`, where the name may itself start with `@`. The spec is empty if there is none."""
    name, _, spec = text[1:].partition("@")
    return text[:1] + name, spec


def package_json_path(folder: str) -> str:
    """Return the path of a folder's `package.json`."""
    return posixpath.join(folder, "package.json")


def package_requirements(package: PackageJson) -> Iterator[NpmRequirement]:
    """Return the requirements in all dependency sections of a manifest or a lock entry."""
    return (
        NpmRequirement(name, spec) for section in DEPENDENCY_SECTIONS for name, spec in package.get(section, {}).items()
    )


def link_target(folder: str, spec: str) -> str | None:
    """Return the folder that a path dependency of `folder` points to, or None if `spec` is not a path."""
    if not spec.startswith(("file:", "./", "../")):
        return None
    target = posixpath.normpath(posixpath.join(folder, spec.removeprefix("file:")))
    return "" if target == "." else target


def pin_direct_dependencies(package: Mapping[str, Any], tree: Tree) -> dict[str, Any]:
    """Return the package with its ranges replaced by the versions in the pnpm or Yarn lock.

    A range is kept if the lock was not made for it, or if the package has an override, which must repeat the range.
    """
    versions, overridden = _locked_versions(tree), package.get("overrides", {})

    def pin(name: str, spec: str) -> str:
        return spec if name in overridden or ":" in spec or "/" in spec else versions.get((name, spec), spec)

    sections = (key for key in _PINNED_SECTIONS if key in package)
    return {**package, **{key: {name: pin(name, spec) for name, spec in package[key].items()} for key in sections}}


@cache_per_tree
def _locked_versions(tree: Tree) -> dict[tuple[str, str], str]:
    pnpm, yarn = map(tree.text, PNPM_AND_YARN_LOCK_FILES)
    return dict(_yarn_versions(yarn)) | {(name, spec): version for name, spec, version in _PNPM_ENTRY.findall(pnpm)}


def _yarn_versions(text: str) -> Iterator[tuple[tuple[str, str], str]]:
    for heading, version in _YARN_ENTRY.findall(text):
        for requirement in heading.replace('"', "").split(", "):
            name, spec = split_name_and_spec(requirement)
            yield (name, spec.removeprefix("npm:")), version


@lru_cache(maxsize=256)
def _parse_package_json(text: str) -> PackageJson:
    package = {name: value for name, value in json.loads(text.lstrip("\ufeff")).items() if name in _INSTALL_KEYS}
    for requirement in (*package_requirements(package), *_overrides(package.get("overrides", {}))):
        if requirement.spec.startswith(("workspace:", "catalog:", "link:", "portal:", "patch:")):
            raise ValueError(
                f"npm does not know {requirement.name}@{requirement.spec}, which is for pnpm or Yarn; use --image"
            )
    if not isinstance(package.get("name", ""), str):
        raise TypeError("the name must be a string")
    return package


@lru_cache(maxsize=8)
def _parse_lock(text: str) -> PackageJson:
    lock: PackageJson = json.loads(text)
    for entry in lock.get("packages", {}).values():
        texts = [entry.get(key, "") for key in ("name", "version", "resolved")]
        texts += [spec for _, spec in package_requirements(entry)]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("names, versions and addresses must be strings")
    return lock


def _overrides(table: PackageJson, parent: str = "") -> Iterator[NpmRequirement]:
    for key, value in table.items():
        name = parent if key == "." else split_name_and_spec(key)[0]
        if isinstance(value, dict):
            yield from _overrides(value, name)
        else:
            yield NpmRequirement(name, value)


def _workspace_folders(tree: Tree, package: PackageJson) -> Iterator[str]:
    setting = package.get("workspaces", [])
    patterns = [*map(posixpath.normpath, setting.get("packages", []) if isinstance(setting, dict) else setting)]
    if not patterns:
        return
    for path in tree:
        folder, name = posixpath.split(path)
        if name == "package.json" and "node_modules" not in folder.split("/"):
            applicable = (pattern for pattern in patterns if "**" in pattern or pattern.count("/") == folder.count("/"))
            if any(fnmatchcase(folder, pattern) for pattern in applicable):
                yield folder


def _linked_folders(tree: Tree, folder: str, package: PackageJson) -> Iterator[str]:
    for name, spec in package_requirements(package):
        if (target := link_target(folder, spec)) is None:
            continue
        if package_json_path(target) not in tree or "node_modules" in target.split("/"):
            file = package_json_path(folder)
            raise DependencyError(f"{name}@{spec} ({file}) is no package folder of the project: use a release.", file)
        yield target
