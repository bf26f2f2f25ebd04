"""How a project runs its tests.

What `npm test` would run, as a flat list of shell commands.
"""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal

from selfcorrect.core.tree import Tree
from selfcorrect.languages.javascript.package_json import declared_packages, read_package_json, read_section
from selfcorrect.languages.javascript.test_discovery import find_test_files, is_typescript

ShellWords = tuple[str, ...]
"""As they are written, quotes and all, so that a shell still expands them."""

_TOKEN = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\$\([^)]*\)|\\.|>&|[^\s"'&|;\\])+|&&|\|\||[;|&]""")
_VARIABLE = re.compile(r"\w+=")
_WRAPPERS = (("cross-env",), ("env",), ("npx", "--no-install"), ("npx",), ("pnpm", "exec"), ("yarn", "exec"))
_PLACEHOLDER = "no test specified"


def expand_test_script(scripts: Mapping[str, str]) -> list[ShellWords]:
    """Each has its variables first, and then its program."""
    return [] if _PLACEHOLDER in scripts.get("test", _PLACEHOLDER) else list(_script("test", scripts, (), (), ()))


def split_variables(words: ShellWords) -> tuple[ShellWords, ShellWords]:
    count = next((index for index, word in enumerate(words) if not _VARIABLE.match(word)), len(words))
    return words[:count], words[count:]


def strip_quotes(word: str) -> str:
    return re.sub(r"""["']""", "", word)


def _script(
    name: str, scripts: Mapping[str, str], variables: ShellWords, extra: ShellWords, callers: ShellWords
) -> Iterator[ShellWords]:
    for each in (f"pre{name}", name, f"post{name}"):
        chain = _chain(scripts.get(each, ""))
        for index, words in enumerate(chain):
            is_last = each == name and index == len(chain) - 1
            yield from _command((*variables, *words, *(extra if is_last else ())), scripts, (*callers, name))


def _chain(script: str) -> list[ShellWords]:
    chain: list[ShellWords] = [()]
    for token in _TOKEN.findall(script):
        if token in ("&&", ";"):
            chain.append(())
        else:
            chain[-1] += (token,)
    return [words for words in chain if words]


def _command(words: ShellWords, scripts: Mapping[str, str], callers: ShellWords) -> Iterator[ShellWords]:
    variables, rest = split_variables(words)
    if wrapper := next((each for each in _WRAPPERS if rest[: len(each)] == each), None):
        yield from _command((*variables, *rest[len(wrapper) :]), scripts, callers)
        return
    names, extra = _called_scripts(rest, scripts)
    if not names:
        yield (*variables, *(rest[1:] if rest[:1] in (("yarn",), ("pnpm",)) else rest))
    for name in (name for name in names if name not in callers):
        yield from _script(name, scripts, variables, extra, callers)


def _called_scripts(words: ShellWords, scripts: Mapping[str, str]) -> tuple[list[str], ShellWords]:
    """The scripts that a command runs, and the arguments that it hands them."""
    match [word for word in words if word not in ("--silent", "-s", "--")]:
        case ["npm" | "yarn" | "pnpm", "run" | "run-script", name, *extra] | ["node", "--run", name, *extra]:
            return [strip_quotes(name)] if strip_quotes(name) in scripts else [], tuple(extra)
        case ["yarn" | "pnpm", name, *extra] | ["npm", "test" as name, *extra] if name in scripts:
            return [name], tuple(extra)
        case ["run-s" | "run-p" | "npm-run-all", *patterns]:
            shapes = [re.escape(strip_quotes(each)).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for each in patterns]
            return [name for shape in shapes for name in scripts if re.fullmatch(shape, name)], ()
    return [], ()


RunnerName = Literal["jest", "vitest", "node"]

_PROGRAMS: dict[RunnerName, re.Pattern[str]] = {
    "jest": re.compile(r"(?:.*/)?jest(?:\.js)?"),
    "vitest": re.compile(r"(?:.*/)?vitest(?:\.mjs)?"),
}
_LAUNCHERS = frozenset({"node", "c8", "nyc", "dotenv"})
_IMPORTED: dict[RunnerName, str] = {"vitest": "vitest", "jest": "@jest/globals", "node": "node:test"}
_OTHER_RUNNERS = ("mocha", "ava", "jasmine", "tap", "tape", "uvu")


@dataclass(frozen=True)
class ScriptStep:
    """One command. For a test runner, more options fit between `program` and `arguments`."""

    program: ShellWords
    arguments: ShellWords = ()
    runner: RunnerName | None = None
    finds_files: bool = True
    """False for a runner that is to be given the test files."""
    file_suffixes: ShellWords = ("",)
    """Which of the test files such a runner takes."""

    def __str__(self) -> str:
        return " ".join((*self.program, *self.arguments))


def plan_test_steps(tree: Tree) -> tuple[ScriptStep, ...]:
    """If no step has a runner, the project uses one that is not known here."""
    if commands := expand_test_script(read_section(tree, "scripts")):
        return tuple(_step(words, tree) for words in commands)
    packages = declared_packages(tree)
    runner = _imported(tree) or _configured(tree, packages)
    if not runner and (other := next((name for name in _OTHER_RUNNERS if name in packages), None)):
        return (ScriptStep((other,)),)
    if runner and runner != "node":
        return (ScriptStep((runner,), runner=runner),)
    loader = ("--import", "tsx") if "tsx" in packages and any(map(is_typescript, tree)) else ()
    return (ScriptStep(("node", "--test", *loader), runner="node", finds_files=False),)


def detect_test_runner(tree: Tree) -> RunnerName | None:
    return next((step.runner for step in plan_test_steps(tree) if step.runner), None)


def _step(words: ShellWords, tree: Tree) -> ScriptStep:
    variables, command = split_variables(words)
    # What follows `|` or `||` could only hide the runner's exit code.
    own = tuple(takewhile(lambda word: word not in ("|", "||", "&"), command))
    for index, word in enumerate(own if own and own[0] in _LAUNCHERS else own[:1]):
        program, arguments = (*variables, *own[: index + 1]), own[index + 1 :]
        if runner := next((name for name, shape in _PROGRAMS.items() if shape.fullmatch(word)), None):
            return ScriptStep(program, arguments, runner)
        if word in ("react-scripts", "craco") and arguments[:1] == ("test",):
            return ScriptStep((*program, "test"), arguments[1:], "jest")
        if word == "borp" and not arguments and "tsconfig.json" not in tree:  # with one, it compiles first
            endings = (".test.js", ".test.mjs", ".test.cjs")
            return ScriptStep(
                (*program[:-1], "node", "--test"), runner="node", finds_files=False, file_suffixes=endings
            )
        if word in ("node", "tsx") and ("--test" in arguments or _runs_node_tests(arguments, tree)):
            return ScriptStep((*program, "--test"), tuple(each for each in arguments if each != "--test"), "node")
    return ScriptStep(words)


def _runs_node_tests(arguments: ShellWords, tree: Tree) -> bool:
    """`node calc.test.js` does what `node --test calc.test.js` does."""
    return bool(arguments) and "node:test" in tree.text(strip_quotes(arguments[-1]).removeprefix("./"))


def _imported(tree: Tree) -> RunnerName | None:
    texts = [tree.text(path) for path in find_test_files(tree)]
    shapes = {runner: re.compile(rf"""(?:from|require\()\s*["']{name}["']""") for runner, name in _IMPORTED.items()}
    return next((runner for runner, shape in shapes.items() if any(map(shape.search, texts))), None)


def _configured(tree: Tree, packages: set[str]) -> RunnerName | None:
    for runner in _PROGRAMS:
        if (
            runner in packages
            or runner in read_package_json(tree)
            or any(path.startswith(f"{runner}.config.") for path in tree)
        ):
            return runner
    return None


def quote_paths(paths: list[str]) -> ShellWords:
    return tuple(shlex.quote(f"./{path}" if path.startswith("-") else path) for path in paths)
