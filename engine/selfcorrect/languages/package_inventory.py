"""Lists the packages that a project's manifests, lock files and install commands name, in any folder and language."""

import configparser
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from selfcorrect.core import source
from selfcorrect.core.tree import Tree, cache_per_tree
from selfcorrect.dependencies.entries import (
    NPM_ECOSYSTEM,
    PYTHON_ECOSYSTEM,
    DependencyEntry,
    address_entry,
    resolve_project_path,
)
from selfcorrect.dependencies.environment import DependencyError
from selfcorrect.languages.javascript.dependencies import inventory as npm
from selfcorrect.languages.javascript.dependencies.manifests import NpmManifests, PackageJson, package_json_path
from selfcorrect.languages.other_manifests import (
    read_cargo_lock,
    read_cargo_toml,
    read_composer_json,
    read_conda_environment,
    read_deno_config,
    read_gemfile,
    read_gemfile_lock,
    read_go_mod,
    read_gradle_build,
    read_maven_pom,
    read_nuget_project,
    read_swift_package,
)
from selfcorrect.languages.python.dependencies import inventory as python

INSTALL_COMMAND = re.compile(
    r"\b(?:(?P<python>(?:pip[\d.]*|pipx|pipenv|uv tool) install|(?:uv|poetry|pdm) add)"
    r"|(?P<npm>(?:npm|pnpm|bun) (?:install|i|add)|yarn (?:global )?add)"
    r"|(?P<go>go (?:get|install))|(?P<cargo>cargo (?:add|install))|(?P<gem>gem install|bundle add))"
    r"[ \t]+(?P<arguments>[^\n;&|#`)]*)"
)
# What stands before a command that is only mentioned: in a comment, a message or the name of a CI step.
_NOT_EXECUTED = re.compile(r"(?:^|\s)#|\b(?:echo|printf)\b[^;&|]*$|\bname:")
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "--index", "-f", "--find-links", "--registry", "--git")
_OPTIONS_WITH_VALUES = frozenset({
    "-t", "--target", "--prefix", "--root", "--python", "-p", "--group", "-G", "--optional", "--extra", "--cache-dir",
    "--timeout", "--retries", "--only-binary", "--no-binary", "--upgrade-strategy", "--progress-bar", "--platform",
    "--root-user-action", "--trusted-host", "--features", "--path", "--version", "--omit", "--loglevel", "--filter",
    "--workspace", "-w", "--cache", "-C", "--config-settings", "-e", "--editable",
})  # fmt: skip


def read_install_commands(text: str, file: str) -> Iterator[DependencyEntry]:
    """Yield the packages in commands such as `pip install NAME`, from a Dockerfile, Makefile, script or workflow."""
    for line in text.replace("\\\n", " ").splitlines():
        for command in INSTALL_COMMAND.finditer(line):
            if not _NOT_EXECUTED.search(line[: command.start()]):
                ecosystem = next(name for name, value in command.groupdict().items() if value)
                arguments = re.split(r"\s\d?[<>]", command["arguments"])[0]  # without redirections
                for entry in _read_install_arguments(ecosystem, arguments, file):
                    yield replace(entry, kind="source") if entry.kind == "address" else entry


def _read_install_arguments(ecosystem: str, text: str, file: str) -> Iterator[DependencyEntry]:
    words = (word.strip("\"',") for word in re.sub(r"\$\{\{.*?\}\}", "$", text).split())
    for word in words:
        option, _, value = word.partition("=")
        if option in _INDEX_OPTIONS and (ecosystem == PYTHON_ECOSYSTEM or option.startswith("--")):
            yield address_entry(ecosystem, f"{option} {value or next(words, '')}", file)
        elif option in ("-r", "--requirement", "-c", "--constraint") and ecosystem == PYTHON_ECOSYSTEM:
            target = value or next(words, "")
            # A command runs in the project's root, or in a folder that is not known.
            if "://" in target or resolve_project_path(target, ""):
                yield replace(python.include_entry(target, ""), file=file)
        elif word in _OPTIONS_WITH_VALUES:
            if "://" in (target := next(words, "")):
                yield address_entry(ecosystem, target, file)
        elif "://" in word:
            yield address_entry(ecosystem, word, file)
        elif ecosystem == PYTHON_ECOSYSTEM:
            if re.match(r"[A-Za-z][^/]*$", word):
                yield from python.list_requirements([word], file)
        elif match := re.fullmatch(r"(@?[A-Za-z][\w./-]*)(?:@(.*))?", word):
            name, version = match[1], match[2] or ""
            if ecosystem == NPM_ECOSYSTEM and "$" not in version:
                yield from npm.npm_entries(name, version, file)
            else:
                yield DependencyEntry(ecosystem, name, version, file=file)


ManifestReader = Callable[[str, str], Iterable[DependencyEntry]]

_REQUIREMENTS_FILE = re.compile(
    r"(?:^|/)(?:[^/]*(?:requirements?|constraints)[^/]*|(?:[^/]*[-_.])?(?:reqs|deps)(?:[-_.][^/]*)?"
    r"|(?:requirements|reqs)(?:\.d)?/.+)\.(?:txt|in|pip)$",
    re.I,
)
# By file name. This table follows `read_install_commands` because it refers to it.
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
    """Return every package and address that the project's files name, apart from those in test data.

    A file that cannot be parsed gives one entry of the kind "unreadable".
    """
    members = _workspace_members(tree)
    paths = [path for path in tree if path in members or not _TEST_DATA.search(path)]
    files = [(path, reader) for path in paths if (reader := _find_reader(path)) or _REQUIREMENTS_FILE.search(path)]
    entries: list[DependencyEntry] = []
    for path, reader in files:  # the list grows as files include others
        for entry in _read_manifest(path, _read_through_links(tree, path), reader):
            if entry.kind != "include":
                entries.append(entry)
            elif entry.name in tree and (entry.name, None) not in files:
                files.append((entry.name, None))
    versions = {package.get("name"): str(package.get("version")) for package in members.values()}
    return tuple(entry for entry in entries if not _is_workspace_link(entry, versions))


def _is_workspace_link(entry: DependencyEntry, versions: dict[str | None, str]) -> bool:
    """Return whether npm would link a workspace for this entry. It does so unless another version is asked for."""
    if entry.ecosystem != NPM_ECOSYSTEM or entry.name not in versions or entry.locked:
        return False
    major = re.search(r"\d+", entry.version)
    return not major or major[0] == versions[entry.name].partition(".")[0]


@lru_cache(maxsize=65536)
def _find_reader(path: str) -> ManifestReader | None:
    return next((reader for pattern, reader in _PATTERNS if pattern.fullmatch(path)), None)


def _read_through_links(tree: Tree, path: str) -> bytes:
    """Return a file's bytes, following symbolic links within the project."""
    for _ in range(8):
        if path not in tree or not tree[path].link:
            break
        path = resolve_project_path(tree[path].data.decode(errors="replace"), path) or ""
    return tree[path].data if path in tree and not tree[path].link else b""


def _read_manifest(path: str, data: bytes, reader: ManifestReader | None) -> tuple[DependencyEntry, ...]:
    """Return the entries of one file. With no reader, it is read as a requirements file."""
    if not data.strip() or (reader is python.list_inline_script and b"# /// script" not in data):
        return ()
    return _parse_manifest(path, data, reader)


@lru_cache(maxsize=256)
def _parse_manifest(path: str, data: bytes, reader: ManifestReader | None) -> tuple[DependencyEntry, ...]:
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
    """Return the manifests of the npm workspaces, by path."""
    with suppress(DependencyError):
        packages = NpmManifests.from_tree(tree).packages
        return {package_json_path(folder): package for folder, package in packages.items() if folder}
    return {}
