"""`pyproject.toml`, with the tables of setuptools and uv, and the lock files that go with it."""

import posixpath
import re
import tomllib
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any

from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree

from ..request import DependencyError, reading
from . import poetry, requirements
from .declared import Declared, Need, parse_need

FILE = "pyproject.toml"


def read(tree: Tree, declared: Declared) -> None:
    with reading(FILE):
        document = load(tree.text(FILE))
        project, tool = document.get("project", {}), document.get("tool", {})
        poetry.read(tool.get("poetry", {}), declared)
        _project(project, declared)
        _dynamic(tree, tool, declared)
        groups = {canonicalize_name(name): group for name, group in document.get("dependency-groups", {}).items()}
        for name in groups:
            declared.groups.setdefault(name, []).extend(_group(groups, name))
        _uv(tool.get("uv", {}), declared)
    if lock := next((name for name in ("uv.lock", "poetry.lock") if name in tree), None):
        with reading(lock):
            declared.locked += _locked(tree[lock].data, lock)


@lru_cache(maxsize=16)
def load(text: str) -> dict[str, Any]:
    return tomllib.loads(text)


def _needs(texts: list[str]) -> list[Need]:
    if not isinstance(texts, list):
        raise TypeError("requirements must be given as a list")
    return [parse_need(text, FILE) for text in texts]


def _project(project: dict[str, Any], declared: Declared) -> None:
    declared.name = str(project.get("name", declared.name))
    declared.version = str(project.get("version", declared.version))
    declared.python = str(project.get("requires-python", declared.python))
    declared.needs += _needs(project.get("dependencies", []))
    for name, texts in project.get("optional-dependencies", {}).items():
        declared.extras[canonicalize_name(name)] = _needs(texts)
    scripts = {"console_scripts": project.get("scripts", {}), "gui_scripts": project.get("gui-scripts", {})}
    for group, entries in (scripts | project.get("entry-points", {})).items():
        declared.entry_points.setdefault(group, {}).update({name: str(value) for name, value in entries.items()})


def _dynamic(tree: Tree, tool: dict[str, Any], declared: Declared) -> None:
    def from_files(names: str | list[str]) -> list[Need]:
        paths = [*map(posixpath.normpath, [names] if isinstance(names, str) else names)]
        if absent := [path for path in paths if path not in tree]:
            raise DependencyError(f"{FILE} names {absent[0]}, which is not in the project: add it.", FILE)
        return [need for path in paths for need in requirements.needs_in(tree, path, declared)]

    dynamic = tool.get("setuptools", {}).get("dynamic", {})
    declared.needs += from_files(dynamic.get("dependencies", {}).get("file", []))
    for name, source in dynamic.get("optional-dependencies", {}).items():
        declared.extras[canonicalize_name(name)] = from_files(source["file"])


def _group(groups: dict[Any, list[Any]], name: str) -> list[Need]:
    names, texts = [name], []
    for group in names:  # it grows as groups include others
        for entry in groups[group]:
            if not isinstance(entry, dict):
                texts.append(entry)
            elif (included := canonicalize_name(entry["include-group"])) not in names:
                names.append(included)
    return _needs(texts)


def _uv(uv: dict[str, Any], declared: Declared) -> None:
    if "dev-dependencies" in uv:
        declared.groups.setdefault("dev", []).extend(_needs(uv["dev-dependencies"]))
    declared.constraints += _needs(uv.get("constraint-dependencies", []))
    for index in uv.get("index", ()):
        declared.indexes.append(("index-url" if index.get("default") else "extra-index-url", str(index["url"]), FILE))
    # Without this, a stranger's package of the same name would come from the index.
    urls: dict[str, str] = {}
    for name, source in uv.get("sources", {}).items():
        urls[canonicalize_name(name)] = poetry.address(source[0] if isinstance(source, list) and source else source)
    for needs in (declared.needs, *declared.extras.values(), *declared.groups.values()):
        needs[:] = [replace(need, url=urls[need.name], versions="") if urls.get(need.name) else need for need in needs]


@lru_cache(maxsize=8)
def _locked(data: bytes, file: str) -> tuple[Need, ...]:
    packages = tomllib.loads(data.decode()).get("package", [])
    copies = Counter(package["name"] for package in packages)
    pins = []
    for package in packages:
        name, source = package["name"], package.get("source", {})
        if "git" in source:
            address, _, commit = source["git"].partition("#")
            folder = "".join(f"#{part}" for part in re.findall(r"subdirectory=[^&]+", address))
            pins.append(parse_need(f"{name} @ git+{address.partition('?')[0]}@{commit}{folder}", file))
        elif not source or "registry" in source or source.get("type") == "legacy":
            # A package that is locked at several versions says where each applies.
            markers = package.get("resolution-markers", []) if copies[name] > 1 else []
            condition = " or ".join(f"({marker})" for marker in markers)
            if condition or copies[name] == 1:
                pins.append(parse_need(f"{name}=={package['version']}" + (condition and f" ; {condition}"), file))
    return tuple(pins)
