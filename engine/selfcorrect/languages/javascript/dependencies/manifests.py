"""A Node project's `package.json` files and lock, cut down to what decides an install.

The versions that pnpm's and Yarn's locks give a project's direct dependencies. npm reads neither.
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

PNPM_AND_YARN_LOCK_FILES = ("pnpm-lock.yaml", "yarn.lock")

_PINNED_SECTIONS = ("dependencies", "devDependencies", "optionalDependencies")
# A plain version only, so that a lock cannot send the install anywhere but to the registry.
_VERSION = r"(\d+\.\d+\.\d+(?:-[\w.-]+)?)"
_PNPM = re.compile(rf"^ +'?([^\s']+)'?:\n +specifier: '?(.+?)'?\n +version: {_VERSION}(?:\(|$)", re.M)
_YARN = re.compile(rf'^(\S.*):\n +version:? "?{_VERSION}"?$', re.M)


def pin_direct_dependencies(package: Mapping[str, Any], tree: Tree) -> dict[str, Any]:
    """A range that the lock was not made for stays as it is. So does one that an override must repeat."""
    versions, overridden = _locked_versions(tree), package.get("overrides", {})

    def pin(name: str, spec: str) -> str:
        return spec if name in overridden or ":" in spec or "/" in spec else versions.get((name, spec), spec)

    sections = (key for key in _PINNED_SECTIONS if key in package)
    return {**package, **{key: {name: pin(name, spec) for name, spec in package[key].items()} for key in sections}}


@cache_per_tree
def _locked_versions(tree: Tree) -> dict[tuple[str, str], str]:
    pnpm, yarn = map(tree.text, PNPM_AND_YARN_LOCK_FILES)
    return dict(_yarn_versions(yarn)) | {(name, spec): version for name, spec, version in _PNPM.findall(pnpm)}


def _yarn_versions(text: str) -> Iterator[tuple[tuple[str, str], str]]:
    for heading, version in _YARN.findall(text):
        for wanted in heading.replace('"', "").split(", "):
            name, _, spec = wanted[1:].partition("@")
            yield (wanted[:1] + name, spec.removeprefix("npm:")), version


DEPENDENCY_SECTIONS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
NPM_LOCK_FILES = ("npm-shrinkwrap.json", "package-lock.json")
# Not `scripts`: none of the project's own code runs in an install.
_KEPT = ("name", "version", "bin", "workspaces", "overrides", "peerDependenciesMeta", *DEPENDENCY_SECTIONS)

PackageJson = dict[str, Any]


class NpmRequirement(NamedTuple):
    name: str
    spec: str


@dataclass
class NpmManifests:
    packages: dict[str, PackageJson] = field(default_factory=dict)
    """By folder: the root's, which is "", and those of its workspaces and `file:` dependencies."""
    lock_file: str = ""
    lock_text: str = ""
    lock: PackageJson = field(default_factory=dict)

    @classmethod
    def from_tree(cls, tree: Tree) -> "NpmManifests":
        if "package.json" not in tree:
            return cls()
        packages, folders = {}, [""]
        for folder in folders:  # it grows as packages refer to others
            with manifest_errors(file := package_json_path(folder)):
                package = packages[folder] = _parse_package_json(tree.text(file))
                members = [*_workspaces(tree, package)] if not folder else []
                folders += sorted({*members, *_linked(tree, folder, package)} - {*folders})
        lock = next((name for name in NPM_LOCK_FILES if name in tree), "")
        if not lock:
            packages = {folder: pin_direct_dependencies(package, tree) for folder, package in packages.items()}
        with manifest_errors(lock):
            return cls(packages, lock, tree.text(lock), _parse_lock(tree.text(lock)) if lock else {})

    def external_requirements(self) -> Iterator[tuple[NpmRequirement, str]]:
        """Each with its file. The project's own packages are not wanted from anywhere."""
        own = {package.get("name") for folder, package in self.packages.items() if folder}
        for folder, package in self.packages.items():
            for want in package_requirements(package):
                if not (link_target(folder, want.spec) in self.packages or (want.name in own and want.spec == "*")):
                    yield want, package_json_path(folder)
            yield from ((want, package_json_path(folder)) for want in _overrides(package.get("overrides", {})))

    def lock_is_current(self) -> bool:
        """Whether the lock was made from these very manifests."""
        entries = self.lock.get("packages", {})
        return all(
            folder in entries and {*package_requirements(entries[folder])} == {*package_requirements(package)}
            for folder, package in self.packages.items()
        )


def package_json_path(folder: str) -> str:
    return posixpath.join(folder, "package.json")


def package_requirements(package: PackageJson) -> Iterator[NpmRequirement]:
    return (
        NpmRequirement(name, spec) for section in DEPENDENCY_SECTIONS for name, spec in package.get(section, {}).items()
    )


def link_target(folder: str, spec: str) -> str | None:
    if not spec.startswith(("file:", "./", "../")):
        return None
    target = posixpath.normpath(posixpath.join(folder, spec.removeprefix("file:")))
    return "" if target == "." else target


@lru_cache(maxsize=256)
def _parse_package_json(text: str) -> PackageJson:
    package = {name: value for name, value in json.loads(text.lstrip("\ufeff")).items() if name in _KEPT}
    for want in (*package_requirements(package), *_overrides(package.get("overrides", {}))):
        if want.spec.startswith(("workspace:", "catalog:", "link:", "portal:", "patch:")):
            raise ValueError(f"npm does not know {want.name}@{want.spec}, which is for pnpm or Yarn; use --image")
    if not isinstance(package.get("name", ""), str):
        raise TypeError("the name must be a string")
    return package


@lru_cache(maxsize=8)
def _parse_lock(text: str) -> PackageJson:
    lock: PackageJson = json.loads(text)
    for entry in lock.get("packages", {}).values():
        texts = [entry.get(key, "") for key in ("name", "version", "resolved")] + [
            spec for _, spec in package_requirements(entry)
        ]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("names, versions and addresses must be strings")
    return lock


def _overrides(table: PackageJson, parent: str = "") -> Iterator[NpmRequirement]:
    for key, value in table.items():
        name = parent if key == "." else key[:1] + key[1:].partition("@")[0]
        yield from _overrides(value, name) if isinstance(value, dict) else [NpmRequirement(name, value)]


def _workspaces(tree: Tree, package: PackageJson) -> Iterator[str]:
    given = package.get("workspaces", [])
    patterns = [*map(posixpath.normpath, given.get("packages", []) if isinstance(given, dict) else given)]
    for path in tree if patterns else ():
        folder, name = posixpath.split(path)
        if name == "package.json" and "node_modules" not in folder.split("/"):
            fitting = (pattern for pattern in patterns if "**" in pattern or pattern.count("/") == folder.count("/"))
            if any(fnmatchcase(folder, pattern) for pattern in fitting):
                yield folder


def _linked(tree: Tree, folder: str, package: PackageJson) -> Iterator[str]:
    for name, spec in package_requirements(package):
        if (target := link_target(folder, spec)) is None:
            continue
        if package_json_path(target) not in tree or "node_modules" in target.split("/"):
            file = package_json_path(folder)
            raise DependencyError(f"{name}@{spec} ({file}) is no package folder of the project: use a release.", file)
        yield target
