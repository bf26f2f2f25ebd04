"""The packages that other languages' manifests list, and those that install commands in scripts name."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from . import npm, python
from .entry import NPM, PYTHON, Entry, address, location, path_in_project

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


def install_commands(text: str, file: str) -> Iterator[Entry]:
    """Read commands such as `pip install NAME` in a Dockerfile, a Makefile, a shell script or a CI workflow."""
    for line in text.replace("\\\n", " ").splitlines():
        for command in INSTALL_COMMAND.finditer(line):
            if not re.search(r"(?:^|\s)#|\b(?:echo|printf)\b[^;&|]*$|\bname:", line[: command.start()]):
                ecosystem = next(name for name, value in command.groupdict().items() if value)
                for entry in _arguments(ecosystem, re.split(r"\s\d?[<>]", command["arguments"])[0], file):
                    yield replace(entry, kind="source") if entry.kind == "address" else entry


def _arguments(ecosystem: str, text: str, file: str) -> Iterator[Entry]:
    words = (word.strip("\"',") for word in re.sub(r"\$\{\{.*?\}\}", "$", text).split())
    for word in words:
        option, _, value = word.partition("=")
        if option in _INDEX_OPTIONS and (ecosystem == PYTHON or option.startswith("--")):
            yield address(ecosystem, f"{option} {value or next(words, '')}", file)
        elif option in ("-r", "--requirement", "-c", "--constraint") and ecosystem == PYTHON:
            target = value or next(words, "")
            # A command runs in the project's root, or in a folder that cannot be told.
            if "://" in target or path_in_project(target, ""):
                yield replace(python.include(target, ""), file=file)
        elif word in _OPTIONS_WITH_VALUES:
            if "://" in (target := next(words, "")):
                yield address(ecosystem, target, file)
        elif "://" in word:
            yield address(ecosystem, word, file)
        elif ecosystem == PYTHON:
            yield from python.requirements([word], file) if re.match(r"[A-Za-z][^/]*$", word) else ()
        elif found := re.fullmatch(r"(@?[A-Za-z][\w./-]*)(?:@(.*))?", word):
            spec = found[2] or ""
            is_npm = ecosystem == NPM and "$" not in spec
            yield from npm.dependency(found[1], spec, file) if is_npm else [Entry(ecosystem, found[1], spec, file=file)]


def go_mod(text: str, file: str) -> Iterator[Entry]:
    replaced = dict(re.findall(r"^\s*(?:replace\s+)?([^\s(]+)(?:[ \t]+v\S+)?\s*=>\s*(\S+)", text, re.M))
    required = re.findall(r'^\s*(?:require\s+)?"?([\w.~/-]+)"?[ \t]+(v\d\S*)[ \t]*(//.*)?$', text, re.M)
    indirect = frozenset(name for name, _, comment in required if "indirect" in comment)
    for name, version, _ in required:
        if name not in replaced and name != "retract":
            yield Entry("go", name, version, file=file, locked=name in indirect, needs=indirect - {name})
    for name, target in replaced.items():
        yield from location("go", target, file, name) if target[0] in "./" else [Entry("go", target, file=file)]


def cargo_toml(text: str, file: str) -> Iterator[Entry]:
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
            yield from location("cargo", target, file, name)
        elif not rule.get("workspace"):
            yield Entry("cargo", rule.get("package", name), str(rule.get("version", "")), file=file)


def cargo_lock(text: str, file: str) -> Iterator[Entry]:
    for package in tomllib.loads(text).get("package", ()):
        if "source" in package:
            needs = frozenset(need.split()[0] for need in package.get("dependencies", ()))
            yield Entry("cargo", package["name"], package["version"], file=file, locked=True, needs=needs)


def gemfile_lock(text: str, file: str) -> Iterator[Entry]:
    fetched = re.sub(r"^PATH\n(?: .*\n)*", "", text, flags=re.M)
    for name, version, body in re.findall(r"^    (\S+) \((.*)\)\n((?:      .*\n)*)", fetched, re.M):
        yield Entry("gem", name, version, file=file, locked=True, needs=frozenset(re.findall(r"^ +(\S+)", body, re.M)))


def composer_json(text: str, file: str) -> Iterator[Entry]:
    document = json.loads(text)
    for name, version in {**dict(document.get("require", {})), **dict(document.get("require-dev", {}))}.items():
        if "/" in name:  # the others are PHP and its extensions
            yield Entry("composer", name, version, file=file)
    for url in re.findall(r'"url": "([^"]+)"', json.dumps(document.get("repositories", []))):
        yield from location("composer", url, file)


def conda_environment(text: str, file: str) -> Iterator[Entry]:
    """conda's names for Python packages are mostly PyPI's, so they are judged as those."""
    section = re.search(r"^dependencies:(.*(?:\n(?:[ \t#-].*)?)*)", text, re.M)
    items = re.findall(r"^\s*-\s+([^#\n]+)", section[1], re.M) if section else []
    items += re.findall(r"[^\[\],]+", section[1]) if section and section[1].lstrip().startswith("[") else []
    found = python.requirements((item.strip(" \n\"'").rpartition("::")[2] for item in items), file)
    return (entry for entry in found if entry.name != "python")


def by_pattern(ecosystem: str, pattern: str) -> Callable[[str, str], Iterator[Entry]]:
    """A reader for a format whose dependencies one regular expression finds. Its groups make up the name."""

    def read(text: str, file: str) -> Iterator[Entry]:
        for match in re.finditer(pattern, re.sub(r"(?m)^\s*(?:#|//).*", "", text)):
            yield Entry(ecosystem, ":".join(filter(None, match.groups())), file=file)

    return read


gemfile = by_pattern(
    "gem", r"""(?:\bgem|\badd_\w*dependency|\bgit(?:hub)?(?::|\s*=>)?|\bsource:)[\s(]*["']([^"'\n]+)["']"""
)
maven = by_pattern(
    "maven",
    r"<(?:dependency|plugin|parent|extension)>\s*(?:<groupId>(.*?)</groupId>\s*)?<artifactId>(.*?)</artifactId>",
)
gradle = by_pattern("maven", r"""["']([\w-]+\.[\w.-]+|junit):([A-Za-z][\w.-]*)(?::[^"'\n]*)?["']""")
nuget = by_pattern("nuget", r"""<(?:Package(?:Reference|Version)\b[^>]*?\bInclude|package id)=["']([^"']+)""")
swift = by_pattern("swift", r'\.package\([^)]*?(?:url|id):\s*"([^"]+)"')
deno = by_pattern(NPM, r'"(?:npm:(@?[^@"]+)|(jsr:@?[^@"]+))')
