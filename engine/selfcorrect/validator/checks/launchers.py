"""Launchers: shell scripts that let `$ tally a.csv` run the project's own program without installing it."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

from selfcorrect.core.tree import Tree
from selfcorrect.execution.shell import INTERPRETER, SHELL_UTILITIES, program_names
from selfcorrect.languages.base import Language

_NAME = re.compile(r"\w[\w.+-]{0,99}")
_ENTRY_POINT = re.compile(r"(?P<module>[\w.]+) ?: ?(?P<function>[\w.]+)")
_SEARCH_FOLDERS = ("", "src/", "bin/", "scripts/")
_MAIN_STEMS = ("server", "app", "main", "__main__", "cli", "index")


@dataclass(frozen=True)
class LauncherResolver:
    """Finds the project file or entry point that a program name in a command refers to."""

    language: Language
    named_files: tuple[str, ...] = ()
    """Source files that the prompt names, written or not."""
    tool: str | None = None
    """The program that the prompt is about. It refers to the main file if no file has its name."""

    def resolve(self, tree: Tree, commands: Iterable[str]) -> dict[str, str]:
        """Map each of the project's own programs in `commands` to a shell script that starts it."""
        names = {program.removeprefix("./") for command in commands for program in program_names(command)}
        lines = {name: self._launch_command(tree, name) for name in sorted(names) if _NAME.fullmatch(name)}
        return {name: f'#!/bin/sh\nexec {line} "$@"\n' for name, line in lines.items() if line}

    def main_command(self, tree: Tree) -> str | None:
        """Return the command that runs the project's main file, or None if there is no obvious main file."""
        tests = set(self.language.find_test_files(tree))
        sources = [path for path in tree if self.language.is_source(path) and path not in tests]
        named = [path for path in self.named_files if path in sources]
        shallow = sorted(named or sources, key=lambda path: path.count("/"))
        usual = (path for stem in _MAIN_STEMS for path in shallow if PurePosixPath(path).stem == stem)
        path = next(usual, shallow[0] if named or len(shallow) == 1 else None)
        return self._file_command(tree, path) if path else None

    def _launch_command(self, tree: Tree, name: str) -> str | None:
        if INTERPRETER.fullmatch(name):
            return None
        stems = dict.fromkeys((name, name.replace("-", "_")))
        paths = [
            f"{folder}{stem}{ending}"
            for folder in _SEARCH_FOLDERS
            for stem in stems
            for suffix in self.language.suffixes
            for ending in (suffix, f"/__main__{suffix}", "")
        ]
        if name in SHELL_UTILITIES:  # a project's test.py must not replace `test`, unless that is what was asked for
            return next((self._file_command(tree, path) for path in paths if path in self.named_files), None)
        existing = next((path for path in paths if path in tree or path in self.named_files), None)
        line = self._declared_command(tree, name) or (existing and self._file_command(tree, existing))
        return line or (self.main_command(tree) if name == self.tool else None)

    def _declared_command(self, tree: Tree, name: str) -> str | None:
        """Return the command for an entry point that pyproject.toml or package.json declares."""
        try:
            project, package = tomllib.loads(tree.text("pyproject.toml")), json.loads(tree.text("package.json") or "{}")
        except (ValueError, RecursionError):
            return None
        target = _nested_string(project, "project", "scripts", name) or _nested_string(
            project, "tool", "poetry", "scripts", name
        )
        if entry := _ENTRY_POINT.match(target):
            call = f"import sys, {entry['module']} as m; sys.argv[0] = {name!r}; sys.exit(m.{entry['function']}())"
            return f"python -c {shlex.quote(call)}"
        path = _nested_string(package, "bin", name) or (
            _nested_string(package, "bin") if _nested_string(package, "name") == name else ""
        )
        return self._file_command(tree, path.removeprefix("./")) if path else None

    def _file_command(self, tree: Tree, path: str) -> str | None:
        """Return the command that runs a file. It uses the full path, so that it still works after a `cd`."""
        full_path = f'"$SANDBOX_WORK"/{shlex.quote(path)}'
        if self.language.is_source(path) and (words := self.language.run_command(path)):
            return " ".join(full_path if word.removeprefix("./") == path else shlex.quote(word) for word in words)
        if shebang := re.match(r"#! *(\S.*)", tree.text(path)):
            return f"{shebang[1].strip()} {full_path}"
        return f"sh {full_path}" if path.endswith(".sh") else None


def use_launchers(command: str, tree: Tree, launchers: Iterable[str]) -> str:
    """Rewrite `./tally.py` to use its launcher, since authors cannot make a file executable."""
    for name in launchers:
        if not (name in tree and tree[name].executable):
            command = re.sub(rf"(^|[|;&(] ?)\./(?={re.escape(name)}(?!\S))", r"\1", command)
    return command


def _nested_string(document: object, *keys: str) -> str:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, str) else ""
