"""Lists the packages in the manifests of Go, Rust, Ruby, PHP, Java, .NET, Swift, conda and Deno.

Each reader takes a file's text and its path, and yields an entry for each package or address in it.
"""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from typing import Any

from selfcorrect.dependencies.entries import NPM_ECOSYSTEM, DependencyEntry, location_entries
from selfcorrect.languages.python.dependencies import inventory as python


def read_go_mod(text: str, file: str) -> Iterator[DependencyEntry]:
    """Yield the modules that a `go.mod` requires, after its `replace` directives."""
    replaced = dict(re.findall(r"^\s*(?:replace\s+)?([^\s(]+)(?:[ \t]+v\S+)?\s*=>\s*(\S+)", text, re.M))
    required = re.findall(r'^\s*(?:require\s+)?"?([\w.~/-]+)"?[ \t]+(v\d\S*)[ \t]*(//.*)?$', text, re.M)
    indirect = frozenset(name for name, _, comment in required if "indirect" in comment)
    for name, version, _ in required:
        if name not in replaced and name != "retract":
            yield DependencyEntry("go", name, version, file=file, locked=name in indirect, requires=indirect - {name})
    for name, target in replaced.items():
        if target[0] in "./":
            yield from location_entries("go", target, file, name)
        else:
            yield DependencyEntry("go", target, file=file)


def read_cargo_toml(text: str, file: str) -> Iterator[DependencyEntry]:
    """Yield the crates in every dependency, patch and replace table of a `Cargo.toml`."""

    def crates(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            if re.fullmatch(r"(?:(?:dev|build)[-_])?dependencies|replace", key):
                yield from value.items()
            elif key == "patch":
                yield from (item for patches in value.values() for item in patches.items())
            elif isinstance(value, dict) and key not in ("package", "features"):
                yield from crates(value)

    for name, declaration in crates(tomllib.loads(text)):
        rule = declaration if isinstance(declaration, dict) else {"version": declaration}
        if target := rule.get("git") or rule.get("path"):
            yield from location_entries("cargo", target, file, name)
        elif not rule.get("workspace"):
            yield DependencyEntry("cargo", rule.get("package", name), str(rule.get("version", "")), file=file)


def read_cargo_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    """Yield the crates in a `Cargo.lock`, apart from the workspace's own."""
    for package in tomllib.loads(text).get("package", ()):
        if "source" in package:
            requires = frozenset(dependency.split()[0] for dependency in package.get("dependencies", ()))
            yield DependencyEntry(
                "cargo", package["name"], package["version"], file=file, locked=True, requires=requires
            )


def read_gemfile_lock(text: str, file: str) -> Iterator[DependencyEntry]:
    """Yield the gems in a `Gemfile.lock`, apart from those at a local path."""
    fetched = re.sub(r"^PATH\n(?: .*\n)*", "", text, flags=re.M)
    for name, version, body in re.findall(r"^    (\S+) \((.*)\)\n((?:      .*\n)*)", fetched, re.M):
        yield DependencyEntry(
            "gem", name, version, file=file, locked=True, requires=frozenset(re.findall(r"^ +(\S+)", body, re.M))
        )


def read_composer_json(text: str, file: str) -> Iterator[DependencyEntry]:
    """Yield the packages and repositories in a `composer.json`."""
    document = json.loads(text)
    for name, version in {**dict(document.get("require", {})), **dict(document.get("require-dev", {}))}.items():
        if "/" in name:  # the others are PHP and its extensions
            yield DependencyEntry("composer", name, version, file=file)
    for url in re.findall(r'"url": "([^"]+)"', json.dumps(document.get("repositories", []))):
        yield from location_entries("composer", url, file)


def read_conda_environment(text: str, file: str) -> Iterator[DependencyEntry]:
    """Yield the packages in a conda environment file. They count as PyPI's, whose names they mostly share."""
    section = re.search(r"^dependencies:(.*(?:\n(?:[ \t#-].*)?)*)", text, re.M)
    listing = section[1] if section else ""
    items = re.findall(r"^\s*-\s+([^#\n]+)", listing, re.M)
    if listing.lstrip().startswith("["):
        items += re.findall(r"[^\[\],]+", listing)
    entries = python.list_requirements((item.strip(" \n\"'").rpartition("::")[2] for item in items), file)
    return (entry for entry in entries if entry.name != "python")


def make_regex_reader(ecosystem: str, pattern: str) -> Callable[[str, str], Iterator[DependencyEntry]]:
    """Return a reader that finds packages with one regular expression. Its groups, joined by `:`, are the name."""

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
