"""A Node project's `package.json` files and lock, cut down to what decides an install."""

import json
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from selfcorrect.core.tree import Tree

from ..request import DependencyError, reading
from .pins import pinned

SECTIONS = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
LOCKS = ("npm-shrinkwrap.json", "package-lock.json")
# Not `scripts`: none of the project's own code runs in an install.
_KEPT = ("name", "version", "bin", "workspaces", "overrides", "peerDependenciesMeta", *SECTIONS)

Json = dict[str, Any]


class Want(NamedTuple):
    name: str
    spec: str


@dataclass
class Manifests:
    packages: dict[str, Json] = field(default_factory=dict)
    """By folder: the root's, which is "", and those of its workspaces and `file:` dependencies."""
    lock_file: str = ""
    lock_text: str = ""
    lock: Json = field(default_factory=dict)

    @classmethod
    def of(cls, tree: Tree) -> "Manifests":
        if "package.json" not in tree:
            return cls()
        packages, folders = {}, [""]
        for folder in folders:  # it grows as packages refer to others
            with reading(file := manifest_of(folder)):
                package = packages[folder] = _package(tree.text(file))
                members = [*_workspaces(tree, package)] if not folder else []
                folders += sorted({*members, *_linked(tree, folder, package)} - {*folders})
        lock = next((name for name in LOCKS if name in tree), "")
        if not lock:
            packages = {folder: pinned(package, tree) for folder, package in packages.items()}
        with reading(lock):
            return cls(packages, lock, tree.text(lock), _lock(tree.text(lock)) if lock else {})

    def wants(self) -> Iterator[tuple[Want, str]]:
        """Each with its file. The project's own packages are not wanted from anywhere."""
        own = {package.get("name") for folder, package in self.packages.items() if folder}
        for folder, package in self.packages.items():
            for want in wants_of(package):
                if not (link_target(folder, want.spec) in self.packages or (want.name in own and want.spec == "*")):
                    yield want, manifest_of(folder)
            yield from ((want, manifest_of(folder)) for want in _overrides(package.get("overrides", {})))

    def is_locked(self) -> bool:
        """Whether the lock was made from these very manifests."""
        entries = self.lock.get("packages", {})
        return all(
            folder in entries and {*wants_of(entries[folder])} == {*wants_of(package)}
            for folder, package in self.packages.items()
        )


def manifest_of(folder: str) -> str:
    return posixpath.join(folder, "package.json")


def wants_of(package: Json) -> Iterator[Want]:
    return (Want(name, spec) for section in SECTIONS for name, spec in package.get(section, {}).items())


def link_target(folder: str, spec: str) -> str | None:
    if not spec.startswith(("file:", "./", "../")):
        return None
    target = posixpath.normpath(posixpath.join(folder, spec.removeprefix("file:")))
    return "" if target == "." else target


@lru_cache(maxsize=256)
def _package(text: str) -> Json:
    package = {name: value for name, value in json.loads(text.lstrip("\ufeff")).items() if name in _KEPT}
    for want in (*wants_of(package), *_overrides(package.get("overrides", {}))):
        if want.spec.startswith(("workspace:", "catalog:", "link:", "portal:", "patch:")):
            raise ValueError(f"npm does not know {want.name}@{want.spec}, which is for pnpm or Yarn; use --image")
    if not isinstance(package.get("name", ""), str):
        raise TypeError("the name must be a string")
    return package


@lru_cache(maxsize=8)
def _lock(text: str) -> Json:
    lock: Json = json.loads(text)
    for entry in lock.get("packages", {}).values():
        texts = [entry.get(key, "") for key in ("name", "version", "resolved")] + [spec for _, spec in wants_of(entry)]
        if not all(isinstance(text, str) for text in texts):
            raise TypeError("names, versions and addresses must be strings")
    return lock


def _overrides(table: Json, parent: str = "") -> Iterator[Want]:
    for key, value in table.items():
        name = parent if key == "." else key[:1] + key[1:].partition("@")[0]
        yield from _overrides(value, name) if isinstance(value, dict) else [Want(name, value)]


def _workspaces(tree: Tree, package: Json) -> Iterator[str]:
    given = package.get("workspaces", [])
    patterns = [*map(posixpath.normpath, given.get("packages", []) if isinstance(given, dict) else given)]
    for path in tree if patterns else ():
        folder, name = posixpath.split(path)
        if name == "package.json" and "node_modules" not in folder.split("/"):
            fitting = (pattern for pattern in patterns if "**" in pattern or pattern.count("/") == folder.count("/"))
            if any(fnmatchcase(folder, pattern) for pattern in fitting):
                yield folder


def _linked(tree: Tree, folder: str, package: Json) -> Iterator[str]:
    for name, spec in wants_of(package):
        if (target := link_target(folder, spec)) is None:
            continue
        if manifest_of(target) not in tree or "node_modules" in target.split("/"):
            file = manifest_of(folder)
            raise DependencyError(f"{name}@{spec} ({file}) is no package folder of the project: use a release.", file)
        yield target
