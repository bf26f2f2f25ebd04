"""The text of the commands that checks run, followed into the scripts and build files that they call."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from selfcorrect.core.tree import Tree
from selfcorrect.validator.checks.shell import INTERPRETER, invocations
from selfcorrect.validator.checks.tools import tools_in
from selfcorrect.validator.toolchains.javascript.manifest import manifest

_COMMENT = re.compile(r"(?m)(?:^|\s)#.*")
_RULE = re.compile(r"^(?P<targets>[^\s:=#][^:=#\n]*)::?(?!=)(?P<needs>.*)(?P<recipe>(?:\n+[\t ].*)*)", re.M)
_VARIABLE = re.compile(r"\$[({](\w+)[)}]")
_RULE_FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "just": ("justfile", "Justfile")}
_WHOLE_FILES = {"tox": "tox.ini", "nox": "noxfile.py", "ctest": "CMakeLists.txt", "rake": "Rakefile"}
_MOST_COMMANDS = 200


def expanded(commands: Iterable[str], tree: Tree) -> str:
    """For recognising the tools and paths that the commands use. It is never run."""
    texts = list(commands)
    for text in texts:  # it grows as it is walked
        called = (_COMMENT.sub("", each) for each in _called(text, tree))
        texts += [each for each in dict.fromkeys(called) if each not in texts][: _MOST_COMMANDS - len(texts)]
    return "\n".join(texts)


def _called(command: str, tree: Tree) -> Iterator[str]:
    calls = invocations(command)
    folders = ["", *(word for words in calls for word in map(posixpath.normpath, words) if word in tree.folders)]
    yield from (tree.text(_WHOLE_FILES[tool]) for tool in sorted(tools_in(command) & _WHOLE_FILES.keys()))
    for program, *arguments in calls:
        words = [word for word in arguments if not word.startswith("-")]
        script = words[0] if words and (INTERPRETER.fullmatch(program) or program in (".", "source")) else program
        for folder in folders:
            path = posixpath.normpath(posixpath.join(folder, script))
            if path.endswith(".sh") or re.match(r"#!.*sh\b", tree.text(path)):
                yield tree.text(path)
            for name in _RULE_FILES.get(program, ()):
                goals = [word for word in words if word not in folders and "=" not in word and not word.isdigit()]
                yield from _recipes(tree.text(posixpath.join(folder, name)), goals)
            scripts = manifest(tree, posixpath.join(folder, "package.json")).get("scripts")
            if program in ("npm", "yarn", "pnpm", "bun", "run-s", "run-p") and isinstance(scripts, dict):
                yield from (str(scripts[word]) for word in words if word in scripts)


def _recipes(makefile: str, goals: list[str]) -> Iterator[str]:
    """The recipes of the goals and of their prerequisites. Other targets may run tests that these do not."""
    values = {"MAKE": "make", **dict(re.findall(r"^(\w+)\s*[:?]?=\s*(.*)", makefile, re.M))}
    text = _VARIABLE.sub(lambda found: values.get(found[1], found[0]), makefile.replace("\\\n", " "))
    rules = [rule for rule in _RULE.finditer(text) if not rule["targets"].startswith(".")]
    wanted = goals or [rule["targets"].split()[0] for rule in rules[:1]]
    for goal in wanted:  # it grows as it is walked
        for rule in (rule for rule in rules if goal in rule["targets"].split()):
            wanted += [name for name in rule["needs"].split() if name not in wanted]
            yield re.sub(r"(?m)^\s+[@+-]*", "", rule["recipe"]) + f"\n: {rule['needs']}"
