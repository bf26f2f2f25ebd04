"""The files that configured commands make a part of what passing means."""

import configparser
import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import PurePosixPath

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.execution.shell import CODE_FILE, INTERPRETER, split_commands
from selfcorrect.validator.checks.known_tools import TOOL_SETTINGS_FILES, find_tools

_CHECKING_NAME = re.compile(
    r"(?:^|[/_.-])(?:(?:run)?tests?|specs?|lint|smoke|ci)(?:$|[/_.-])|(?:^|/)(?:run_)?checks?\."
)
_READS_NEXT = frozenset({"<", "-f", "--file", "-c", "--config", "--config-file", "--rcfile", "-p", "--project"})
_RECIPES = ("*.sh", "*.mk", "[Mm]akefile", "GNUmakefile", "[Jj]ustfile")


def files_frozen_by_commands(settings: Settings, tree: Tree) -> Mapping[str, object]:
    """Each file with the part of it that counts. Never the program under test."""
    frozen: dict[str, object] = {}
    for check in settings.checks:
        frozen |= {path: tree[path] for path in _data(check.command, tree)}
    plain = [check.command for check in settings.checks if not check.is_example]
    commands = [*filter(None, (settings.test_command, settings.lint, settings.typecheck)), *plain]
    tools: set[str] = set()
    # A script or a Makefile runs further commands, so this list grows as it is walked.
    for command in commands:
        new_tools = find_tools(command) - tools
        tools |= new_tools
        found = [*_data(command, tree), *_scripts(command, tree, every=command in (settings.lint, settings.typecheck))]
        found += (path for tool in new_tools for name in TOOL_SETTINGS_FILES[tool] for path in _named(tree, name))
        for path in (path for path in dict.fromkeys(found) if path not in frozen):
            frozen[path] = tree[path]
            if any(fnmatchcase(PurePosixPath(path).name, name) for name in _RECIPES) or tree.text(path)[:2] == "#!":
                commands.append(tree.text(path))
        if new_tools & {"npm", "yarn", "pnpm"}:
            commands += _called_scripts(command, tree)
    return {**_sections(tree, tools), **frozen}


def _scripts(command: str, tree: Tree, *, every: bool) -> Iterator[str]:
    """What a command runs may be the program itself, so only its name can tell that it is a check."""
    for words in split_commands(command):
        arguments = (word for word in words[1:] if not word.startswith("-"))
        path = next(arguments, "") if INTERPRETER.fullmatch(words[0]) or words[0] in (".", "source") else words[0]
        if (path := path.removeprefix("./")) in tree and (every or _CHECKING_NAME.search(path)):
            yield path


def _data(command: str, tree: Tree) -> Iterator[str]:
    """Inputs, expected outputs and settings that a command names."""
    for words in split_commands(command):
        split = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
        paths = split[1:] if split[0] in ("diff", "cmp") else [b for a, b in pairwise(split) if a in _READS_NEXT]
        yield from (path for each in paths if (path := each.removeprefix("./")) in tree and not _is_code(path))


def _is_code(path: str) -> bool:
    return bool(CODE_FILE.search(path)) and ".config." not in path


def _named(tree: Tree, pattern: str) -> list[str]:
    return [] if ":" in pattern else [path for path in tree if fnmatchcase(path.rpartition("/")[2], pattern)]


def _called_scripts(command: str, tree: Tree) -> list[str]:
    scripts = _table(tree, "package.json", "scripts")
    words = set(command.split())
    return [str(text) for name, text in scripts.items() if name in words] if isinstance(scripts, dict) else []


def _sections(tree: Tree, tools: set[str]) -> dict[str, object]:
    sections: dict[str, dict[str, object]] = {}
    for entry in sorted({entry for tool in tools for entry in TOOL_SETTINGS_FILES[tool] if ":" in entry}):
        name, _, key = entry.partition(":")
        for path in _named(tree, name):
            if table := _table(tree, path, key):
                sections.setdefault(path, {})[key] = table
    return dict(sections)


def _table(tree: Tree, path: str, key: str) -> object:
    text = tree.text(path)
    try:
        if path.endswith((".cfg", ".ini")):
            parser = configparser.ConfigParser(interpolation=None, strict=False)
            parser.read_string(text)
            return {name: dict(parser[name]) for name in parser.sections() if name.startswith(key)}
        table: object = json.loads(text or "{}") if path.endswith(".json") else tomllib.loads(text)
    except (ValueError, RecursionError, configparser.Error):
        return text
    for part in key.split("."):
        table = table.get(part) if isinstance(table, dict) else None
    return table
