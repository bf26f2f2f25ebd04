"""Everything that a tree's manifests and lock files list, in any folder and any language."""

import configparser
import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache

from selfcorrect.core import source
from selfcorrect.core.tree import Tree, per_tree

from ..node.manifests import Json, Manifests, manifest_of
from ..request import DependencyError
from . import npm, others, python
from .entry import NPM, Entry, path_in_project

Reader = Callable[[str, str], Iterable[Entry]]

_REQUIREMENTS = re.compile(
    r"(?:^|/)(?:[^/]*(?:requirements?|constraints)[^/]*|(?:[^/]*[-_.])?(?:reqs|deps)(?:[-_.][^/]*)?"
    r"|(?:requirements|reqs)(?:\.d)?/.+)\.(?:txt|in|pip)$",
    re.I,
)
_READERS: dict[str, Reader] = {
    r"pyproject\.toml": python.pyproject,
    r"(?:uv|hatch|pdm|pixi|tox)\.toml": python.tool_settings,
    r"setup\.py": python.setup_py,
    r"setup\.cfg": python.setup_cfg,
    r"tox\.ini": python.tox_ini,
    r"Pipfile": python.pipfile,
    r"Pipfile\.lock": python.pipfile_lock,
    r"(?:uv|poetry|pdm|.+\.py)\.lock|pylock\.(?:.+\.)?toml": python.toml_lock,
    r"pip\.(?:conf|ini)": python.pip_conf,
    r".+\.py": python.inline_script,
    r"(?:environment|conda)(?:[-_.].*)?\.ya?ml": others.conda_environment,
    r"package\.json": npm.package_json,
    r"package-lock\.json|npm-shrinkwrap\.json": npm.package_lock,
    r"yarn\.lock": npm.yarn_lock,
    r"pnpm-lock\.yaml": npm.pnpm_lock,
    r"pnpm-workspace\.yaml": npm.pnpm_workspace,
    r"bun\.lockb?": npm.bun_lock,
    r"\.npmrc|\.yarnrc(?:\.yml)?|bunfig\.toml": npm.registry_settings,
    r"deno\.jsonc?": others.deno,
    r"go\.mod": others.go_mod,
    r"Cargo\.toml": others.cargo_toml,
    r"Cargo\.lock": others.cargo_lock,
    r"Gemfile|gems\.rb|.+\.gemspec": others.gemfile,
    r"Gemfile\.lock": others.gemfile_lock,
    r"composer\.json": others.composer_json,
    r"pom\.xml": others.maven,
    r".+\.gradle(?:\.kts)?|.+\.versions\.toml": others.gradle,
    r".+\.(?:cs|fs|vb)proj|Directory\.\w+\.props|packages\.config": others.nuget,
    r"Package\.swift": others.swift,
    r".*(?:[Dd]ocker|Container)file(?:\.[\w-]+)?|[Mm]akefile|[Jj]ustfile|.+\.(?:sh|bash|bat|ps1|mk)"
    r"|\.github/.+\.ya?ml|\.gitlab-ci\.yml": others.install_commands,
}
_PATTERNS = [(re.compile(rf"(?:.*/)?(?:{pattern})"), reader) for pattern, reader in _READERS.items()]
_TEST_DATA = re.compile(r"(?:^|/)(?:(?:__)?fixtures(?:__)?|test[-_]?data|node_modules)/")
_PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, SyntaxError, RecursionError, configparser.Error)


@per_tree
def inventory(tree: Tree) -> tuple[Entry, ...]:
    members = _workspace_members(tree)
    paths = [path for path in tree if path in members or not _TEST_DATA.search(path)]
    files = [(path, reader) for path in paths if (reader := _reader(path)) or _REQUIREMENTS.search(path)]
    entries: list[Entry] = []
    for path, reader in files:  # it grows as files include others
        for entry in _read(path, _content(tree, path), reader):
            if entry.kind != "include":
                entries.append(entry)
            elif entry.name in tree and (entry.name, None) not in files:
                files.append((entry.name, None))
    versions = {package.get("name"): str(package.get("version")) for package in members.values()}
    return tuple(entry for entry in entries if not _is_linked(entry, versions))


def _is_linked(entry: Entry, versions: dict[str | None, str]) -> bool:
    """npm links a workspace instead of fetching its namesake, unless another version is asked for."""
    if entry.ecosystem != NPM or entry.name not in versions or entry.locked:
        return False
    major = re.search(r"\d+", entry.version)
    return not major or major[0] == versions[entry.name].partition(".")[0]


@lru_cache(maxsize=65536)
def _reader(path: str) -> Reader | None:
    return next((reader for pattern, reader in _PATTERNS if pattern.fullmatch(path)), None)


def _content(tree: Tree, path: str) -> bytes:
    """A file's bytes, through links within the project."""
    for _ in range(8):
        if path not in tree or not tree[path].link:
            break
        path = path_in_project(tree[path].data.decode(errors="replace"), path) or ""
    return tree[path].data if path in tree and not tree[path].link else b""


def _read(path: str, data: bytes, reader: Reader | None) -> tuple[Entry, ...]:
    """Without a reader, the file is a requirements file."""
    if not data.strip() or (reader is python.inline_script and b"# /// script" not in data):
        return ()
    return _parse(path, data, reader)


@lru_cache(maxsize=256)
def _parse(path: str, data: bytes, reader: Reader | None) -> tuple[Entry, ...]:
    try:
        if reader is None:
            return tuple(python.requirements_file(data, path))
        text = source.decode(data).lstrip("\ufeff").replace("\r\n", "\n")
        entries = tuple(reader(text, path))
        if reader is npm.package_json:
            entries += tuple(others.install_commands("\n".join(json.loads(text).get("scripts", {}).values()), path))
        if not all(isinstance(entry.name, str) and isinstance(entry.version, str) for entry in entries):
            raise TypeError("names and versions must be strings")
        return entries
    except _PARSE_ERRORS:
        return (Entry("", path, str(hash(data)), "unreadable", path),)


def _workspace_members(tree: Tree) -> dict[str, Json]:
    """The manifests of npm workspaces, by path."""
    with suppress(DependencyError):
        packages = Manifests.of(tree).packages
        return {manifest_of(folder): package for folder, package in packages.items() if folder}
    return {}
