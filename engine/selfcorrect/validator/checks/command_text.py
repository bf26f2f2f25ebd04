"""Finds the text of the scripts, Makefile recipes and npm scripts that a command calls."""

import posixpath
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from selfcorrect.core.tree import Tree
from selfcorrect.execution.shell import INTERPRETER, split_commands
from selfcorrect.languages.javascript.package_json import read_package_json
from selfcorrect.validator.checks.known_tools import find_tools

_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
_RULE = re.compile(r"^(?P<targets>[^\s:=#][^:=#\n]*)::?(?!=)(?P<needs>.*)(?P<recipe>(?:\n+[\t ].*)*)", re.M)
_VARIABLE = re.compile(r"\$[({](\w+)[)}]")
_RULE_FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_WHOLE_FILES = {"tox": "tox.ini", "nox": "noxfile.py", "ctest": "CMakeLists.txt", "rake": "Rakefile"}
_MAX_COMMANDS = 200
_OWN_FOLDER = re.compile(r"""\$\(dirname (?:-- )?"?\$\{?(?:0|BASH_SOURCE(?:\[0\])?)\}?"?\)""")


def expand_commands(commands: Iterable[str], tree: Tree) -> str:
    """Return the text of the commands and of the scripts, Makefile recipes and npm scripts that they call.

    The text is only searched for tools and paths, and never run.
    """
    return "\n".join(script.text for script in _with_called_scripts(commands, tree))


def expand_as_script(commands: Iterable[str], tree: Tree) -> str:
    """Like `expand_commands`, with each command in a subshell, and a `cd` to the folder in which each script starts."""
    lines = []
    for command in commands:
        lines += ["(", command]
        for text, folder, path in _with_called_scripts([command], tree)[1:]:
            own_folder = f"$SANDBOX_WORK/{posixpath.dirname(path)}".replace("\\", "")
            lines += [f"cd $SANDBOX_WORK/{shlex.quote(folder)}", _OWN_FOLDER.sub(own_folder, text)]
        lines.append(")")
    return "\n".join(lines)


class _Script(NamedTuple):
    text: str
    folder: str = ""
    """The folder in which it starts."""
    path: str = ""


def _with_called_scripts(commands: Iterable[str], tree: Tree) -> list[_Script]:
    scripts = list(map(_Script, commands))
    for script in scripts:  # the list grows during the loop
        called = (each._replace(text=_COMMENT.sub("", each.text)) for each in _called_scripts(script.text, tree))
        new = [each for each in dict.fromkeys(called) if each.text and each not in scripts]
        scripts += new[: _MAX_COMMANDS - len(scripts)]
    return scripts


def _called_scripts(command: str, tree: Tree) -> Iterator[_Script]:
    calls = split_commands(command)
    folders = ["", *(word for words in calls for word in map(posixpath.normpath, words) if word in tree.folders)]
    yield from (_Script(tree.text(_WHOLE_FILES[tool])) for tool in sorted(find_tools(command) & _WHOLE_FILES.keys()))
    for program, *arguments in calls:
        words = [word for word in arguments if not word.startswith("-")]
        script = words[0] if words and (INTERPRETER.fullmatch(program) or program in (".", "source")) else program
        for folder in folders:
            path = posixpath.normpath(posixpath.join(folder, script))
            if path.endswith(".sh") or re.match(r"#!.*sh\b", tree.text(path)):
                yield _Script(tree.text(path), folder, path)
            for name in _RULE_FILES.get(program, ()):
                goals = [word for word in words if word not in folders and "=" not in word and not word.isdigit()]
                yield from (_Script(text, folder) for text in _recipes(tree.text(posixpath.join(folder, name)), goals))
            scripts = read_package_json(tree, posixpath.join(folder, "package.json")).get("scripts")
            if program in ("npm", "yarn", "pnpm", "bun", "run-s", "run-p") and isinstance(scripts, dict):
                yield from (_Script(str(scripts[word]), folder) for word in words if word in scripts)


def _recipes(makefile: str, goals: list[str]) -> Iterator[str]:
    """Yield the recipes of the goals and of their prerequisites. Other targets may run tests that these do not."""
    values = {"MAKE": "make", **dict(re.findall(r"^(\w+)\s*[:?]?=\s*(.*)", makefile, re.M))}
    text = _VARIABLE.sub(lambda match: values.get(match[1], match[0]), makefile.replace("\\\n", " "))
    rules = [rule for rule in _RULE.finditer(text) if not rule["targets"].startswith(".")]
    wanted = goals or [rule["targets"].split()[0] for rule in rules[:1]]
    for goal in wanted:  # the list grows during the loop
        for rule in (rule for rule in rules if goal in rule["targets"].split()):
            wanted += [name for name in rule["needs"].split() if name not in wanted]
            recipe = re.sub(r"(?m)^\s+[@+-]*", "", rule["recipe"])
            if ".ONESHELL" not in makefile:  # each line has a shell of its own, so a `cd` ends with it
                recipe = re.sub(r"(?m)^.*\bcd .*", r"(\g<0>\n)", recipe)
            yield f"{recipe}\n: {rule['needs']}"
