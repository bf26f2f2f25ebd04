"""How a project runs its tests."""

import re
import shlex
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from selfcorrect.core.tree import Tree
from selfcorrect.validator.toolchains.javascript import scripts
from selfcorrect.validator.toolchains.javascript.layout import is_typescript, test_files
from selfcorrect.validator.toolchains.javascript.manifest import declared_packages, manifest, table
from selfcorrect.validator.toolchains.javascript.scripts import Words, unquoted

Runner = Literal["jest", "vitest", "node"]

_PROGRAMS: dict[Runner, re.Pattern[str]] = {
    "jest": re.compile(r"(?:.*/)?jest(?:\.js)?"),
    "vitest": re.compile(r"(?:.*/)?vitest(?:\.mjs)?"),
}
_LAUNCHERS = frozenset({"node", "c8", "nyc", "dotenv"})
_IMPORTED: dict[Runner, str] = {"vitest": "vitest", "jest": "@jest/globals", "node": "node:test"}
_OTHER_RUNNERS = ("mocha", "ava", "jasmine", "tap", "tape", "uvu")


@dataclass(frozen=True)
class Step:
    """One command. For a test runner, more options fit between `program` and `arguments`."""

    program: Words
    arguments: Words = ()
    runner: Runner | None = None
    finds_files: bool = True
    """False for a runner that is to be given the test files."""
    endings: Words = ("",)
    """Which of the test files such a runner takes."""

    def __str__(self) -> str:
        return " ".join((*self.program, *self.arguments))


def plan(tree: Tree) -> tuple[Step, ...]:
    """If no step has a runner, the project uses one that is not known here."""
    if commands := scripts.commands(table(tree, "scripts")):
        return tuple(_step(words, tree) for words in commands)
    packages = declared_packages(tree)
    runner = _imported(tree) or _configured(tree, packages)
    if not runner and (other := next((name for name in _OTHER_RUNNERS if name in packages), None)):
        return (Step((other,)),)
    if runner and runner != "node":
        return (Step((runner,), runner=runner),)
    loader = ("--import", "tsx") if "tsx" in packages and any(map(is_typescript, tree)) else ()
    return (Step(("node", "--test", *loader), runner="node", finds_files=False),)


def runner_of(tree: Tree) -> Runner | None:
    return next((step.runner for step in plan(tree) if step.runner), None)


def _step(words: Words, tree: Tree) -> Step:
    variables, command = scripts.split_variables(words)
    # What follows `|` or `||` could only hide the runner's exit code.
    own = tuple(takewhile(lambda word: word not in ("|", "||", "&"), command))
    for index, word in enumerate(own if own and own[0] in _LAUNCHERS else own[:1]):
        program, arguments = (*variables, *own[: index + 1]), own[index + 1 :]
        if runner := next((name for name, shape in _PROGRAMS.items() if shape.fullmatch(word)), None):
            return Step(program, arguments, runner)
        if word in ("react-scripts", "craco") and arguments[:1] == ("test",):
            return Step((*program, "test"), arguments[1:], "jest")
        if word == "borp" and not arguments and "tsconfig.json" not in tree:  # with one, it compiles first
            endings = (".test.js", ".test.mjs", ".test.cjs")
            return Step((*program[:-1], "node", "--test"), runner="node", finds_files=False, endings=endings)
        if word in ("node", "tsx") and ("--test" in arguments or _runs_node_tests(arguments, tree)):
            return Step((*program, "--test"), tuple(each for each in arguments if each != "--test"), "node")
    return Step(words)


def _runs_node_tests(arguments: Words, tree: Tree) -> bool:
    """`node calc.test.js` does what `node --test calc.test.js` does."""
    return bool(arguments) and "node:test" in tree.text(unquoted(arguments[-1]).removeprefix("./"))


def _imported(tree: Tree) -> Runner | None:
    texts = [tree.text(path) for path in test_files(tree)]
    shapes = {runner: re.compile(rf"""(?:from|require\()\s*["']{name}["']""") for runner, name in _IMPORTED.items()}
    return next((runner for runner, shape in shapes.items() if any(map(shape.search, texts))), None)


def _configured(tree: Tree, packages: set[str]) -> Runner | None:
    for runner in _PROGRAMS:
        if runner in packages or runner in manifest(tree) or any(path.startswith(f"{runner}.config.") for path in tree):
            return runner
    return None


def quoted(paths: list[str]) -> Words:
    return tuple(shlex.quote(f"./{path}" if path.startswith("-") else path) for path in paths)
