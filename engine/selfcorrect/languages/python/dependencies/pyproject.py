"""Reads `pyproject.toml`, including the tables of Poetry, setuptools and uv, and the lock file beside it."""

import posixpath
import re
import tomllib
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from selfcorrect.core.tree import Tree
from selfcorrect.dependencies.environment import DependencyError, manifest_errors
from selfcorrect.languages.python.dependencies import requirements
from selfcorrect.languages.python.dependencies.requirements import PythonManifest, PythonRequirement, parse_requirement

PYPROJECT_FILE = "pyproject.toml"


def read_pyproject(tree: Tree, declared: PythonManifest) -> None:
    """Add what `pyproject.toml` and its `uv.lock` or `poetry.lock` declare to `declared`."""
    with manifest_errors(PYPROJECT_FILE):
        document = parse_toml(tree.text(PYPROJECT_FILE))
        project, tool = document.get("project", {}), document.get("tool", {})
        read_poetry_table(tool.get("poetry", {}), declared)
        _read_project_table(project, declared)
        _read_dynamic_metadata(tree, tool, declared)
        groups = {canonicalize_name(name): group for name, group in document.get("dependency-groups", {}).items()}
        for name in groups:
            declared.groups.setdefault(name, []).extend(_expand_group(groups, name))
        _read_uv_table(tool.get("uv", {}), declared)
    if lock := next((name for name in ("uv.lock", "poetry.lock") if name in tree), None):
        with manifest_errors(lock):
            declared.locked += _read_lock(tree[lock].data, lock)


@lru_cache(maxsize=16)
def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML text. The result is cached, so do not modify it."""
    return tomllib.loads(text)


def read_poetry_table(table: dict[str, Any], declared: PythonManifest) -> None:
    """Add the contents of `[tool.poetry]` to `declared`, converted to standard requirements."""
    main = dict(table.get("dependencies", {}))
    declared.name = str(table.get("name", declared.name))
    declared.version = str(table.get("version", declared.version))
    declared.requires_python = _poetry_specifier(main.pop("python", "*")) or declared.requires_python
    optional = {name: rule for name, rule in main.items() if isinstance(rule, dict) and rule.get("optional")}
    declared.requirements += _poetry_requirements({name: rule for name, rule in main.items() if name not in optional})
    for extra, names in table.get("extras", {}).items():
        wanted = {*map(canonicalize_name, names)}
        declared.extras[canonicalize_name(extra)] = [
            requirement for requirement in _poetry_requirements(main) if requirement.name in wanted
        ]
    groups = [(name, group.get("dependencies", {})) for name, group in table.get("group", {}).items()]
    for name, rules in [*groups, ("dev", table.get("dev-dependencies"))]:
        if rules is not None:
            declared.groups.setdefault(canonicalize_name(name), []).extend(_poetry_requirements(rules))
    for group, entries in {"console_scripts": table.get("scripts", {}), **table.get("plugins", {})}.items():
        plain = {name: value for name, value in entries.items() if isinstance(value, str)}
        declared.entry_points.setdefault(group, {}).update(plain)
    declared.indexes += [
        ("extra-index-url", str(source["url"]), PYPROJECT_FILE) for source in table.get("source", ()) if "url" in source
    ]


def source_url(source: dict[str, Any]) -> str:
    """Return the git address, URL or path in a Poetry or uv source table, or "" for a package from an index."""
    if "git" in source:
        revision = next((f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source), "")
        folder = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
        return f"git+{source['git'].removeprefix('git+')}{revision}{folder}"
    return str(source.get("url") or source.get("path") or ("a workspace member" if source.get("workspace") else ""))


def _poetry_requirements(rules: dict[str, Any]) -> list[PythonRequirement]:
    listed = []
    for name, declaration in rules.items():
        if isinstance(declaration, str):
            declaration = {"version": declaration}
        for rule in declaration if isinstance(declaration, list) else [declaration]:
            pythons = sorted(SpecifierSet(_poetry_specifier(rule.get("python", "*"))), key=str)
            markers = [f"python_full_version {python.operator} '{python.version}'" for python in pythons]
            if "platform" in rule:
                markers.append(f"sys_platform == '{rule['platform']}'")
            if "markers" in rule:
                markers.append(f"({rule['markers']})")
            text = f"{name}[{','.join(rule.get('extras', ()))}]{_poetry_specifier(rule.get('version', '*'))}"
            requirement = parse_requirement(f"{text} ; {' and '.join(markers)}" if markers else text, PYPROJECT_FILE)
            listed.append(replace(requirement, url=source_url(rule)))
    return listed


def _poetry_specifier(rule: str) -> str:
    """Convert a Poetry version rule, such as `^1.2`, to a standard specifier."""
    if "|" in rule:  # the standard has no "or", so take the last, which is the newest
        return _poetry_specifier(rule.rpartition("|")[2])
    clauses = re.findall(r"([\^~<>=!]*)\s*(\d[^\s,]*)", rule)
    return ",".join(_poetry_clause(operator, version) for operator, version in clauses)


def _poetry_clause(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{'==' if operator in ('', '=') else operator}{version}"
    numbers = [int(number) for number in re.findall(r"(?:^|\.)(\d+)", version)]
    first_nonzero = next((position for position, number in enumerate(numbers) if number), len(numbers) - 1)
    position = first_nonzero if operator == "^" else min(1, len(numbers) - 1)
    return f">={version},<{'.'.join(map(str, [*numbers[:position], numbers[position] + 1]))}"


def _parse_requirements(texts: list[str]) -> list[PythonRequirement]:
    if not isinstance(texts, list):
        raise TypeError("requirements must be given as a list")
    return [parse_requirement(text, PYPROJECT_FILE) for text in texts]


def _read_project_table(project: dict[str, Any], declared: PythonManifest) -> None:
    declared.name = str(project.get("name", declared.name))
    declared.version = str(project.get("version", declared.version))
    declared.requires_python = str(project.get("requires-python", declared.requires_python))
    declared.requirements += _parse_requirements(project.get("dependencies", []))
    for name, texts in project.get("optional-dependencies", {}).items():
        declared.extras[canonicalize_name(name)] = _parse_requirements(texts)
    scripts = {"console_scripts": project.get("scripts", {}), "gui_scripts": project.get("gui-scripts", {})}
    for group, entries in (scripts | project.get("entry-points", {})).items():
        declared.entry_points.setdefault(group, {}).update({name: str(value) for name, value in entries.items()})


def _read_dynamic_metadata(tree: Tree, tool: dict[str, Any], declared: PythonManifest) -> None:
    def from_files(names: str | list[str]) -> list[PythonRequirement]:
        paths = [*map(posixpath.normpath, [names] if isinstance(names, str) else names)]
        if missing := [path for path in paths if path not in tree]:
            raise DependencyError(
                f"{PYPROJECT_FILE} names {missing[0]}, which is not in the project: add it.", PYPROJECT_FILE
            )
        return [
            requirement for path in paths for requirement in requirements.parse_requirements_file(tree, path, declared)
        ]

    dynamic = tool.get("setuptools", {}).get("dynamic", {})
    declared.requirements += from_files(dynamic.get("dependencies", {}).get("file", []))
    for name, source in dynamic.get("optional-dependencies", {}).items():
        declared.extras[canonicalize_name(name)] = from_files(source["file"])


def _expand_group(groups: dict[Any, list[Any]], name: str) -> list[PythonRequirement]:
    names, texts = [name], []
    for group in names:  # the list grows as groups include others
        for entry in groups[group]:
            if not isinstance(entry, dict):
                texts.append(entry)
            elif (included := canonicalize_name(entry["include-group"])) not in names:
                names.append(included)
    return _parse_requirements(texts)


def _read_uv_table(uv: dict[str, Any], declared: PythonManifest) -> None:
    if "dev-dependencies" in uv:
        declared.groups.setdefault("dev", []).extend(_parse_requirements(uv["dev-dependencies"]))
    declared.constraints += _parse_requirements(uv.get("constraint-dependencies", []))
    for index in uv.get("index", ()):
        declared.indexes.append(
            ("index-url" if index.get("default") else "extra-index-url", str(index["url"]), PYPROJECT_FILE)
        )
    # Apply uv's sources. Otherwise an unrelated package with the same name would come from the index.
    urls: dict[str, str] = {}
    for name, source in uv.get("sources", {}).items():
        urls[canonicalize_name(name)] = source_url(source[0] if isinstance(source, list) and source else source)
    for listed in (declared.requirements, *declared.extras.values(), *declared.groups.values()):
        listed[:] = [
            replace(requirement, url=urls[requirement.name], specifier="")
            if urls.get(requirement.name)
            else requirement
            for requirement in listed
        ]


@lru_cache(maxsize=8)
def _read_lock(data: bytes, file: str) -> tuple[PythonRequirement, ...]:
    """Return a pinned requirement for each package in a lock file that comes from an index or from git."""
    packages = tomllib.loads(data.decode()).get("package", [])
    copies = Counter(package["name"] for package in packages)
    pins = []
    for package in packages:
        name, source = package["name"], package.get("source", {})
        if "git" in source:
            address, _, commit = source["git"].partition("#")
            folder = "".join(f"#{part}" for part in re.findall(r"subdirectory=[^&]+", address))
            pins.append(parse_requirement(f"{name} @ git+{address.partition('?')[0]}@{commit}{folder}", file))
        elif not source or "registry" in source or source.get("type") == "legacy":
            # A package that is locked at several versions says where each applies.
            markers = package.get("resolution-markers", []) if copies[name] > 1 else []
            condition = " or ".join(f"({marker})" for marker in markers)
            if condition or copies[name] == 1:
                pin = f"{name}=={package['version']}"
                pins.append(parse_requirement(f"{pin} ; {condition}" if condition else pin, file))
    return tuple(pins)
