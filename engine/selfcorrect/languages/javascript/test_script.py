"""Works out how a project runs its tests: the commands behind `npm test`, and which of them is a test runner."""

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
"""The words of a command as written, with their quotes, so that a shell still expands them."""

_TOKEN = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\$\([^)]*\)|\\.|>&|[^\s"'&|;\\])+|&&|\|\||[;|&]""")
_VARIABLE = re.compile(r"\w+=")
_WRAPPERS = (("cross-env",), ("env",), ("npx", "--no-install"), ("npx",), ("pnpm", "exec"), ("yarn", "exec"))
_PLACEHOLDER = "no test specified"

RunnerName = Literal["jest", "vitest", "node"]

_PROGRAMS: dict[RunnerName, re.Pattern[str]] = {
    "jest": re.compile(r"(?:.*/)?jest(?:\.js)?"),
    "vitest": re.compile(r"(?:.*/)?vitest(?:\.mjs)?"),
}
_LAUNCHERS = frozenset({"node", "c8", "nyc", "dotenv"})
_RUNNER_MODULES: dict[RunnerName, str] = {"vitest": "vitest", "jest": "@jest/globals", "node": "node:test"}
_OTHER_RUNNERS = ("mocha", "ava", "jasmine", "tap", "tape", "uvu")


@dataclass(frozen=True)
class ScriptStep:
    """One command of the test script. A test runner's options can be added between `program` and `arguments`."""

    program: ShellWords
    arguments: ShellWords = ()
    runner: RunnerName | None = None
    finds_files: bool = True
    """False if the test files must be named on the runner's command line."""
    file_suffixes: ShellWords = ("",)
    """The endings of the test files to name when `finds_files` is false."""

    def __str__(self) -> str:
        return " ".join((*self.program, *self.arguments))


def plan_test_steps(tree: Tree) -> tuple[ScriptStep, ...]:
    """Return the steps that run the project's tests: its test script, or else the runner that it appears to use.

    If no step has a `runner`, the project uses a runner that is not supported.
    """
    if commands := expand_test_script(read_section(tree, "scripts")):
        return tuple(_parse_step(words, tree) for words in commands)
    packages = declared_packages(tree)
    runner = _imported_runner(tree) or _configured_runner(tree, packages)
    if not runner and (other := next((name for name in _OTHER_RUNNERS if name in packages), None)):
        return (ScriptStep((other,)),)
    if runner and runner != "node":
        return (ScriptStep((runner,), runner=runner),)
    loader = ("--import", "tsx") if "tsx" in packages and any(map(is_typescript, tree)) else ()
    return (ScriptStep(("node", "--test", *loader), runner="node", finds_files=False),)


def detect_test_runner(tree: Tree) -> RunnerName | None:
    """Return the project's test runner, or None if it is not supported."""
    return next((step.runner for step in plan_test_steps(tree) if step.runner), None)


def expand_test_script(scripts: Mapping[str, str]) -> list[ShellWords]:
    """Return the commands that `npm test` would run, with calls of other scripts expanded.

    Each command starts with its variable assignments, followed by its program.
    """
    if "test" not in scripts or _PLACEHOLDER in scripts["test"]:
        return []
    return list(_expand_script("test", scripts, variables=(), extra=(), callers=()))


def split_variables(words: ShellWords) -> tuple[ShellWords, ShellWords]:
    """Split a command into its leading `NAME=value` words and the rest."""
    count = next((index for index, word in enumerate(words) if not _VARIABLE.match(word)), len(words))
    return words[:count], words[count:]


def strip_quotes(word: str) -> str:
    """Remove all quote characters from a shell word."""
    return re.sub(r"""["']""", "", word)


def quote_paths(paths: list[str]) -> ShellWords:
    """Quote paths for a shell, with `./` before any that would be read as an option."""
    return tuple(shlex.quote(f"./{path}" if path.startswith("-") else path) for path in paths)


def _expand_script(
    name: str, scripts: Mapping[str, str], variables: ShellWords, extra: ShellWords, callers: ShellWords
) -> Iterator[ShellWords]:
    """Yield the commands of a script and of its `pre` and `post` scripts.

    Args:
        name: The script to expand.
        scripts: The `scripts` section of `package.json`.
        variables: Assignments to put before every command.
        extra: Arguments to add to the script's last command.
        callers: The scripts that are being expanded, to stop recursion.
    """
    for script_name in (f"pre{name}", name, f"post{name}"):
        commands = _split_commands(scripts.get(script_name, ""))
        for index, words in enumerate(commands):
            is_last = script_name == name and index == len(commands) - 1
            yield from _expand_command((*variables, *words, *(extra if is_last else ())), scripts, (*callers, name))


def _split_commands(script: str) -> list[ShellWords]:
    commands: list[ShellWords] = [()]
    for token in _TOKEN.findall(script):
        if token in ("&&", ";"):
            commands.append(())
        else:
            commands[-1] += (token,)
    return [words for words in commands if words]


def _expand_command(words: ShellWords, scripts: Mapping[str, str], callers: ShellWords) -> Iterator[ShellWords]:
    variables, rest = split_variables(words)
    if wrapper := next((prefix for prefix in _WRAPPERS if rest[: len(prefix)] == prefix), None):
        yield from _expand_command((*variables, *rest[len(wrapper) :]), scripts, callers)
        return
    names, extra = _called_scripts(rest, scripts)
    if not names:
        yield (*variables, *(rest[1:] if rest[:1] in (("yarn",), ("pnpm",)) else rest))
    for name in (name for name in names if name not in callers):
        yield from _expand_script(name, scripts, variables, extra, callers)


def _called_scripts(words: ShellWords, scripts: Mapping[str, str]) -> tuple[list[str], ShellWords]:
    """Return the scripts that a command runs, and the arguments that it passes to them."""
    match [word for word in words if word not in ("--silent", "-s", "--")]:
        case ["npm" | "yarn" | "pnpm", "run" | "run-script", name, *extra] | ["node", "--run", name, *extra]:
            return [strip_quotes(name)] if strip_quotes(name) in scripts else [], tuple(extra)
        case ["yarn" | "pnpm", name, *extra] | ["npm", "test" as name, *extra] if name in scripts:
            return [name], tuple(extra)
        case ["run-s" | "run-p" | "npm-run-all", *patterns]:
            regexes = [
                re.escape(strip_quotes(pattern)).replace(r"\*\*", ".*").replace(r"\*", "[^:]*") for pattern in patterns
            ]
            return [name for regex in regexes for name in scripts if re.fullmatch(regex, name)], ()
    return [], ()


def _parse_step(words: ShellWords, tree: Tree) -> ScriptStep:
    variables, command = split_variables(words)
    # What follows `|` or `||` could only hide the runner's exit code.
    main_command = tuple(takewhile(lambda word: word not in ("|", "||", "&"), command))
    program_words = main_command if main_command and main_command[0] in _LAUNCHERS else main_command[:1]
    for index, word in enumerate(program_words):
        program, arguments = (*variables, *main_command[: index + 1]), main_command[index + 1 :]
        if runner := next((name for name, pattern in _PROGRAMS.items() if pattern.fullmatch(word)), None):
            return ScriptStep(program, arguments, runner)
        if word in ("react-scripts", "craco") and arguments[:1] == ("test",):
            return ScriptStep((*program, "test"), arguments[1:], "jest")
        if word == "borp" and not arguments and "tsconfig.json" not in tree:  # with a tsconfig, borp compiles
            endings = (".test.js", ".test.mjs", ".test.cjs")
            return ScriptStep(
                (*program[:-1], "node", "--test"), runner="node", finds_files=False, file_suffixes=endings
            )
        if word in ("node", "tsx") and ("--test" in arguments or _runs_node_tests(arguments, tree)):
            return ScriptStep(
                (*program, "--test"), tuple(argument for argument in arguments if argument != "--test"), "node"
            )
    return ScriptStep(words)


def _runs_node_tests(arguments: ShellWords, tree: Tree) -> bool:
    """Return whether the last argument is a file that uses `node:test`. Running it equals `node --test FILE`."""
    return bool(arguments) and "node:test" in tree.text(strip_quotes(arguments[-1]).removeprefix("./"))


def _imported_runner(tree: Tree) -> RunnerName | None:
    texts = [tree.text(path) for path in find_test_files(tree)]
    patterns = {
        runner: re.compile(rf"""(?:from|require\()\s*["']{name}["']""") for runner, name in _RUNNER_MODULES.items()
    }
    return next((runner for runner, pattern in patterns.items() if any(map(pattern.search, texts))), None)


def _configured_runner(tree: Tree, packages: set[str]) -> RunnerName | None:
    for runner in _PROGRAMS:
        if (
            runner in packages
            or runner in read_package_json(tree)
            or any(path.startswith(f"{runner}.config.") for path in tree)
        ):
            return runner
    return None
