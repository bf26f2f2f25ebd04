"""The packages that `package.json` and the lock files of npm, Yarn, pnpm and Bun list."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from selfcorrect.dependencies.entries import (
    NPM_ECOSYSTEM,
    DependencyEntry,
    address_entry,
    host_entries,
    location_entries,
)
from selfcorrect.languages.javascript.dependencies.manifests import DEPENDENCY_SECTIONS
from selfcorrect.languages.javascript.dependencies.new_packages import NPM_ALIAS, NPM_NAME, NPM_RANGE

_NAME_AND_SPEC = re.compile(rf"({NPM_NAME})@(.*)")


def list_package_json(text: str, file: str) -> Iterator[DependencyEntry]:
    package = json.loads(text)
    for section in DEPENDENCY_SECTIONS:
        for name, spec in package.get(section, {}).items():
            yield from npm_entries(name, spec, file)
    for table in (package.get("overrides"), package.get("resolutions"), package.get("pnpm", {}).get("overrides")):
        yield from _overrides(table or {}, file)


def npm_entries(name: str, spec: str, file: str) -> list[DependencyEntry]:
    if alias := NPM_ALIAS.fullmatch(spec):
        name, spec = alias[1], alias[2] or ""
    if spec.startswith("workspace:"):
        return []
    if spec.startswith(("catalog:", "patch:", "npm:")) or NPM_RANGE.fullmatch(spec):
        return [DependencyEntry(NPM_ECOSYSTEM, name, spec, file=file)]
    is_path = spec.startswith(("file:", "link:", "portal:", "."))  # npm takes `owner/name` for a GitHub repository
    return (
        location_entries(NPM_ECOSYSTEM, spec, file, name)
        if is_path
        else [address_entry(NPM_ECOSYSTEM, f"{name} @ {spec}", file)]
    )


def _overrides(table: dict[str, Any], file: str) -> Iterator[DependencyEntry]:
    """An override that only sets a version installs nothing new."""
    for key, spec in table.items():
        if isinstance(spec, dict):
            yield from _overrides(spec, file)
        elif not NPM_RANGE.fullmatch(spec):
            yield from npm_entries(key, spec, file)


def list_package_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    lock = json.loads(text)
    entries = [*lock["packages"].items()] if "packages" in lock else [*_nested(lock)]
    yield from host_entries(NPM_ECOSYSTEM, [str(entry.get("resolved", "")) for _, entry in entries], file)
    for path, entry in entries:
        if "node_modules/" in path and not entry.get("link"):
            name, resolved = entry.get("name") or path.rpartition("node_modules/")[2], entry.get("resolved") or ""
            needs = [need for section in (*DEPENDENCY_SECTIONS, "requires") for need in entry.get(section, {}).items()]
            yield from _locked(name, entry.get("version", ""), resolved, needs, file)


def _nested(entry: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The entries of a lock of version 1, in the shape of later versions."""
    for name, inner in entry.get("dependencies", {}).items():
        yield f"node_modules/{name}", {**inner, "dependencies": {}}
        yield from _nested(inner)


def list_yarn_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    yield from host_entries(NPM_ECOSYSTEM, re.findall(r'^ +resolved "?(\S+)', text, re.M), file)
    text = re.sub(r'npm:(?=[^a-zA-Z@][^@"\n]*["\n])', "", text)  # Yarn 2 puts it before plain versions too
    for heading, body in re.findall(r'^"?([^\s#"].*):\n((?: .*\n?)*)', text, re.M):
        fields = dict(re.findall(r'^  (\w+):? "?([^"\n]+)', body, re.M))
        if wanted := _NAME_AND_SPEC.match(fields.get("resolution") or re.split(r'[",]', heading)[0]):
            for entry in npm_entries(wanted[1], wanted[2], file):
                if entry.kind != "package":
                    yield replace(entry, locked=True)
                    continue
                needs = re.findall(rf'^    "?({NPM_NAME})"?:? "?([^"\n]*)', body, re.M)
                yield from _locked(entry.name, fields.get("version", ""), fields.get("resolved", ""), needs, file)


def list_pnpm_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    yield from host_entries(NPM_ECOSYSTEM, re.findall(r"\btarball: '?([^\s,}']+)", text), file)
    packages = text.partition("\npackages:\n")[2]
    for name, spec, body in re.findall(
        rf"^  '?/?({NPM_NAME})[@/]([^\s(']+?)(?:[('].*)?:(?: {{}})?\n((?:   .*\n?)*)", packages, re.M
    ):
        needs = re.findall(rf"^      '?({NPM_NAME})'?: '?([^\s(']*)", body, re.M)
        needs = [(need, f"npm:{version}" if "@" in version else version) for need, version in needs]
        yield from _locked(name, spec, "", needs, file)


def list_bun_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    for resolution, *details in json.loads(re.sub(r",(\s*[}\]])", r"\1", text)).get("packages", {}).values():
        yield from host_entries(NPM_ECOSYSTEM, [each for each in details if isinstance(each, str)], file)
        tables = (
            each.get(section, {}) for each in details if isinstance(each, dict) for section in DEPENDENCY_SECTIONS
        )
        if found := _NAME_AND_SPEC.fullmatch(resolution):
            yield from _locked(found[1], found[2], "", [need for table in tables for need in table.items()], file)


def _locked(
    name: str, version: str, resolved: str, needs: list[tuple[str, str]], file: str
) -> Iterator[DependencyEntry]:
    needed = frozenset(entry.name for need in needs for entry in npm_entries(*need, file))
    for entry in npm_entries(name, version, file):
        # The tarball is what gets installed, whatever the entry is called.
        is_release = not resolved or f"/{entry.name}/-/" in re.sub(r"(?i)%2f", "/", resolved)
        if is_release:
            yield replace(entry, locked=True, requires=needed)
        else:
            yield from (
                replace(each, locked=True)
                for each in location_entries(NPM_ECOSYSTEM, resolved.partition("#")[0], file, name)
            )


def list_pnpm_workspace(text: str, file: str) -> Iterator[DependencyEntry]:
    """Read the aliases and addresses in pnpm's catalogs and overrides."""
    for name, spec in re.findall(rf"""^ +["']?({NPM_NAME})["']?: +["']?(\w[\w+]*:[^\s"']+)""", text, re.M):
        yield from npm_entries(name, spec, file)


def list_registry_settings(text: str, file: str) -> Iterator[DependencyEntry]:
    """Read `.npmrc`, `.yarnrc`, `.yarnrc.yml` or `bunfig.toml`."""
    found = re.findall(r"""^[^#;\n]*(?:registry(?:Server)?|url)["']?\s*[=: ]\s*["']?([^\s"']+)""", text, re.M | re.I)
    return (address_entry(NPM_ECOSYSTEM, url, file) for url in found)
