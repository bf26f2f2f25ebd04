"""Everything that a tree's manifests and lock files list, in any folder and any language.

The packages that other languages' manifests list, and those that install commands in scripts name.
"""

import configparser
import json
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

from selfcorrect.core import source
from selfcorrect.core.tree import Tree, cache_per_tree
from selfcorrect.dependencies.entries import (
    NPM_ECOSYSTEM,
    PYTHON_ECOSYSTEM,
    DependencyEntry,
    address_entry,
    location_entries,
    resolve_project_path,
)
from selfcorrect.dependencies.environment import DependencyError
from selfcorrect.languages.javascript.dependencies import inventory as npm
from selfcorrect.languages.javascript.dependencies.manifests import NpmManifests, PackageJson, package_json_path
from selfcorrect.languages.python.dependencies import inventory as python

INSTALL_COMMAND = re.compile(
    r"\b(?:(?P<python>(?:pip[\d.]*|pipx|pipenv|uv tool) install|(?:uv|poetry|pdm) add)"
    r"|(?P<npm>(?:npm|pnpm|bun) (?:install|i|add)|yarn (?:global )?add)"
    r"|(?P<go>go (?:get|install))|(?P<cargo>cargo (?:add|install))|(?P<gem>gem install|bundle add))"
    r"[ \t]+(?P<arguments>[^\n;&|#`)]*)"
)
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "--index", "-f", "--find-links", "--registry", "--git")
_OPTIONS_WITH_VALUES = frozenset({
    "-t", "--target", "--prefix", "--root", "--python", "-p", "--group", "-G", "--optional", "--extra", "--cache-dir",
    "--timeout", "--retries", "--only-binary", "--no-binary", "--upgrade-strategy", "--progress-bar", "--platform",
    "--root-user-action", "--trusted-host", "--features", "--path", "--version", "--omit", "--loglevel", "--filter",
    "--workspace", "-w", "--cache", "-C", "--config-settings", "-e", "--editable",
})  # fmt: skip


def read_install_commands(text: str, file: str) -> Iterator[DependencyEntry]:
    """Read commands such as `pip install NAME` in a Dockerfile, a Makefile, a shell script or a CI workflow."""
    for line in text.replace("\\\n", " ").splitlines():
        for command in INSTALL_COMMAND.finditer(line):
            if not re.search(r"(?:^|\s)#|\b(?:echo|printf)\b[^;&|]*$|\bname:", line[: command.start()]):
                ecosystem = next(name for name, value in command.groupdict().items() if value)
                for entry in _read_install_arguments(ecosystem, re.split(r"\s\d?[<>]", command["arguments"])[0], file):
                    yield replace(entry, kind="source") if entry.kind == "address" else entry


def _read_install_arguments(ecosystem: str, text: str, file: str) -> Iterator[DependencyEntry]:
    words = (word.strip("\"',") for word in re.sub(r"\$\{\{.*?\}\}", "$", text).split())
    for word in words:
        option, _, value = word.partition("=")
        if option in _INDEX_OPTIONS and (ecosystem == PYTHON_ECOSYSTEM or option.startswith("--")):
            yield address_entry(ecosystem, f"{option} {value or next(words, '')}", file)
        elif option in ("-r", "--requirement", "-c", "--constraint") and ecosystem == PYTHON_ECOSYSTEM:
            target = value or next(words, "")
            # A command runs in the project's root, or in a folder that cannot be told.
            if "://" in target or resolve_project_path(target, ""):
                yield replace(python.include_entry(target, ""), file=file)
        elif word in _OPTIONS_WITH_VALUES:
            if "://" in (target := next(words, "")):
                yield address_entry(ecosystem, target, file)
        elif "://" in word:
            yield address_entry(ecosystem, word, file)
        elif ecosystem == PYTHON_ECOSYSTEM:
            yield from python.list_requirements([word], file) if re.match(r"[A-Za-z][^/]*$", word) else ()
        elif found := re.fullmatch(r"(@?[A-Za-z][\w./-]*)(?:@(.*))?", word):
            spec = found[2] or ""
            is_npm = ecosystem == NPM_ECOSYSTEM and "$" not in spec
            yield from (
                npm.npm_entries(found[1], spec, file)
                if is_npm
                else [DependencyEntry(ecosystem, found[1], spec, file=file)]
            )


def read_go_mod(text: str, file: str) -> Iterator[DependencyEntry]:
    replaced = dict(re.findall(r"^\s*(?:replace\s+)?([^\s(]+)(?:[ \t]+v\S+)?\s*=>\s*(\S+)", text, re.M))
    required = re.findall(r'^\s*(?:require\s+)?"?([\w.~/-]+)"?[ \t]+(v\d\S*)[ \t]*(//.*)?$', text, re.M)
    indirect = frozenset(name for name, _, comment in required if "indirect" in comment)
    for name, version, _ in required:
        if name not in replaced and name != "retract":
            yield DependencyEntry("go", name, version, file=file, locked=name in indirect, requires=indirect - {name})
    for name, target in replaced.items():
        yield from (
            location_entries("go", target, file, name)
            if target[0] in "./"
            else [DependencyEntry("go", target, file=file)]
        )


def read_cargo_toml(text: str, file: str) -> Iterator[DependencyEntry]:
    def crates(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            if re.fullmatch(r"(?:(?:dev|build)[-_])?dependencies|replace", key):
                yield from value.items()
            elif key == "patch":
                yield from (item for patches in value.values() for item in patches.items())
            elif isinstance(value, dict) and key not in ("package", "features"):
                yield from crates(value)

    for name, given in crates(tomllib.loads(text)):
        rule = given if isinstance(given, dict) else {"version": given}
        if target := rule.get("git") or rule.get("path"):
            yield from location_entries("cargo", target, file, name)
        elif not rule.get("workspace"):
            yield DependencyEntry("cargo", rule.get("package", name), str(rule.get("version", "")), file=file)


def read_cargo_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    for package in tomllib.loads(text).get("package", ()):
        if "source" in package:
            needs = frozenset(need.split()[0] for need in package.get("dependencies", ()))
            yield DependencyEntry("cargo", package["name"], package["version"], file=file, locked=True, requires=needs)


def read_gemfile_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    fetched = re.sub(r"^PATH\n(?: .*\n)*", "", text, flags=re.M)
    for name, version, body in re.findall(r"^    (\S+) \((.*)\)\n((?:      .*\n)*)", fetched, re.M):
        yield DependencyEntry(
            "gem", name, version, file=file, locked=True, requires=frozenset(re.findall(r"^ +(\S+)", body, re.M))
        )


def read_composer_json(text: str, file: str) -> Iterator[DependencyEntry]:
    document = json.loads(text)
    for name, version in {**dict(document.get("require", {})), **dict(document.get("require-dev", {}))}.items():
        if "/" in name:  # the others are PHP and its extensions
            yield DependencyEntry("composer", name, version, file=file)
    for url in re.findall(r'"url": "([^"]+)"', json.dumps(document.get("repositories", []))):
        yield from location_entries("composer", url, file)


def read_conda_environment(text: str, file: str) -> Iterator[DependencyEntry]:
    """conda's names for Python packages are mostly PyPI's, so they are judged as those."""
    section = re.search(r"^dependencies:(.*(?:\n(?:[ \t#-].*)?)*)", text, re.M)
    items = re.findall(r"^\s*-\s+([^#\n]+)", section[1], re.M) if section else []
    items += re.findall(r"[^\[\],]+", section[1]) if section and section[1].lstrip().startswith("[") else []
    found = python.list_requirements((item.strip(" \n\"'").rpartition("::")[2] for item in items), file)
    return (entry for entry in found if entry.name != "python")


def make_regex_reader(ecosystem: str, pattern: str) -> Callable[[str, str], Iterator[DependencyEntry]]:
    """A reader for a format whose dependencies one regular expression finds. Its groups make up the name."""

    def read(text: str, file: str) -> Iterator[DependencyEntry]:
        for match in re.finditer(pattern, re.sub(r"(?m)^\s*(?:#|//).*", "", text)):
            yield DependencyEntry(ecosystem, ":".join(filter(None, match.groups())), file=file)

    return read


read_gemfile = make_regex_reader(
    "gem", r"""(?:\bgem|\badd_\w*dependency|\bgit(?:hub)?(?::|\s*=>)?|\bsource:)[\s(]*["']([^"'\n]+)["']"""
)
read_maven_pom = make_regex_reader(
    "maven",
    r"<(?:dependency|plugin|parent|extension)>\s*(?:<groupId>(.*?)</groupId>\s*)?<artifactId>(.*?)</artifactId>",
)
read_gradle_build = make_regex_reader("maven", r"""["']([\w-]+\.[\w.-]+|junit):([A-Za-z][\w.-]*)(?::[^"'\n]*)?["']""")
read_nuget_project = make_regex_reader(
    "nuget", r"""<(?:Package(?:Reference|Version)\b[^>]*?\bInclude|package id)=["']([^"']+)"""
)
read_swift_package = make_regex_reader("swift", r'\.package\([^)]*?(?:url|id):\s*"([^"]+)"')
read_deno_config = make_regex_reader(NPM_ECOSYSTEM, r'"(?:npm:(@?[^@"]+)|(jsr:@?[^@"]+))')


ManifestReader = Callable[[str, str], Iterable[DependencyEntry]]

_REQUIREMENTS = re.compile(
    r"(?:^|/)(?:[^/]*(?:requirements?|constraints)[^/]*|(?:[^/]*[-_.])?(?:reqs|deps)(?:[-_.][^/]*)?"
    r"|(?:requirements|reqs)(?:\.d)?/.+)\.(?:txt|in|pip)$",
    re.I,
)
_READERS: dict[str, ManifestReader] = {
    r"pyproject\.toml": python.list_pyproject,
    r"(?:uv|hatch|pdm|pixi|tox)\.toml": python.list_tool_settings,
    r"setup\.py": python.list_setup_py,
    r"setup\.cfg": python.list_setup_cfg,
    r"tox\.ini": python.list_tox_ini,
    r"Pipfile": python.list_pipfile,
    r"Pipfile\.lock": python.list_pipfile_lock,
    r"(?:uv|poetry|pdm|.+\.py)\.lock|pylock\.(?:.+\.)?toml": python.list_toml_lock,
    r"pip\.(?:conf|ini)": python.list_pip_conf,
    r".+\.py": python.list_inline_script,
    r"(?:environment|conda)(?:[-_.].*)?\.ya?ml": read_conda_environment,
    r"package\.json": npm.list_package_json,
    r"package-lock\.json|npm-shrinkwrap\.json": npm.list_package_lock,
    r"yarn\.lock": npm.list_yarn_lock,
    r"pnpm-lock\.yaml": npm.list_pnpm_lock,
    r"pnpm-workspace\.yaml": npm.list_pnpm_workspace,
    r"bun\.lockb?": npm.list_bun_lock,
    r"\.npmrc|\.yarnrc(?:\.yml)?|bunfig\.toml": npm.list_registry_settings,
    r"deno\.jsonc?": read_deno_config,
    r"go\.mod": read_go_mod,
    r"Cargo\.toml": read_cargo_toml,
    r"Cargo\.lock": read_cargo_lock,
    r"Gemfile|gems\.rb|.+\.gemspec": read_gemfile,
    r"Gemfile\.lock": read_gemfile_lock,
    r"composer\.json": read_composer_json,
    r"pom\.xml": read_maven_pom,
    r".+\.gradle(?:\.kts)?|.+\.versions\.toml": read_gradle_build,
    r".+\.(?:cs|fs|vb)proj|Directory\.\w+\.props|packages\.config": read_nuget_project,
    r"Package\.swift": read_swift_package,
    r".*(?:[Dd]ocker|Container)file(?:\.[\w-]+)?|[Mm]akefile|[Jj]ustfile|.+\.(?:sh|bash|bat|ps1|mk)"
    r"|\.github/.+\.ya?ml|\.gitlab-ci\.yml": read_install_commands,
}
_PATTERNS = [(re.compile(rf"(?:.*/)?(?:{pattern})"), reader) for pattern, reader in _READERS.items()]
_TEST_DATA = re.compile(r"(?:^|/)(?:(?:__)?fixtures(?:__)?|test[-_]?data|node_modules)/")
_PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, SyntaxError, RecursionError, configparser.Error)


@cache_per_tree
def list_dependencies(tree: Tree) -> tuple[DependencyEntry, ...]:
    members = _workspace_members(tree)
    paths = [path for path in tree if path in members or not _TEST_DATA.search(path)]
    files = [(path, reader) for path in paths if (reader := _reader(path)) or _REQUIREMENTS.search(path)]
    entries: list[DependencyEntry] = []
    for path, reader in files:  # it grows as files include others
        for entry in _read(path, _content(tree, path), reader):
            if entry.kind != "include":
                entries.append(entry)
            elif entry.name in tree and (entry.name, None) not in files:
                files.append((entry.name, None))
    versions = {package.get("name"): str(package.get("version")) for package in members.values()}
    return tuple(entry for entry in entries if not _is_linked(entry, versions))


def _is_linked(entry: DependencyEntry, versions: dict[str | None, str]) -> bool:
    """npm links a workspace instead of fetching its namesake, unless another version is asked for."""
    if entry.ecosystem != NPM_ECOSYSTEM or entry.name not in versions or entry.locked:
        return False
    major = re.search(r"\d+", entry.version)
    return not major or major[0] == versions[entry.name].partition(".")[0]


@lru_cache(maxsize=65536)
def _reader(path: str) -> ManifestReader | None:
    return next((reader for pattern, reader in _PATTERNS if pattern.fullmatch(path)), None)


def _content(tree: Tree, path: str) -> bytes:
    """A file's bytes, through links within the project."""
    for _ in range(8):
        if path not in tree or not tree[path].link:
            break
        path = resolve_project_path(tree[path].data.decode(errors="replace"), path) or ""
    return tree[path].data if path in tree and not tree[path].link else b""


def _read(path: str, data: bytes, reader: ManifestReader | None) -> tuple[DependencyEntry, ...]:
    """Without a reader, the file is a requirements file."""
    if not data.strip() or (reader is python.list_inline_script and b"# /// script" not in data):
        return ()
    return _parse(path, data, reader)


@lru_cache(maxsize=256)
def _parse(path: str, data: bytes, reader: ManifestReader | None) -> tuple[DependencyEntry, ...]:
    try:
        if reader is None:
            return tuple(python.list_requirements_file(data, path))
        text = source.decode(data).lstrip("\ufeff").replace("\r\n", "\n")
        entries = tuple(reader(text, path))
        if reader is npm.list_package_json:
            entries += tuple(read_install_commands("\n".join(json.loads(text).get("scripts", {}).values()), path))
        if not all(isinstance(entry.name, str) and isinstance(entry.version, str) for entry in entries):
            raise TypeError("names and versions must be strings")
        return entries
    except _PARSE_ERRORS:
        return (DependencyEntry("", path, str(hash(data)), "unreadable", path),)


def _workspace_members(tree: Tree) -> dict[str, PackageJson]:
    """The manifests of npm workspaces, by path."""
    with suppress(DependencyError):
        packages = NpmManifests.from_tree(tree).packages
        return {package_json_path(folder): package for folder, package in packages.items() if folder}
    return {}
