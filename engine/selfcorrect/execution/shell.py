"""Shell commands: building jobs for them, finding the programs that they run, and interpreting their exit."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import dropwhile, groupby

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.execution.driver_client import build_driver_job
from selfcorrect_sandboxes import PYTHON, TOOLS, Execution, File, Job

SHELL_UTILITIES = frozenset({
    ":", "[", "awk", "cat", "cd", "chmod", "cmp", "cp", "cut", "date", "diff", "echo", "export", "false", "find",
    "grep", "head", "ls", "mkdir", "mv", "printf", "pwd", "rm", "sed", "seq", "sleep", "sort", "tail", "tee", "test",
    "touch", "tr", "true", "uniq", "wc", "yes",
})  # fmt: skip
INTERPRETER = re.compile(r"python[\d.]*|node|deno|bun|tsx|ts-node|(?:ba|da|z)?sh|ruby|perl|php|java")
CODE_FILE = re.compile(r"\.(?:c|cc|cpp|py|[cm]?[jt]s|sh|rb|rs|go|awk|sed)$")

_SCRIPT = f"{TOOLS}/run.sh"
_PREFIX = re.compile(r"\w+=.*|env|time|exec|command|npx|if|then|else|do|!|\{", re.S)
_NOT_FOUND = re.compile(
    r"(?:^|: )(?P<name>[^\s:]+): (?:command )?not found$|^make\S*: (?P<made>[^\s:]+): No such", re.M
)
_NO_MODULE = re.compile(r"^\S*python[\d.]*: No module named (\w+)$", re.M)
_MAX_COMMAND_LENGTH = 20_000
# Stands in for installing the project, which is what its users would have done.
_PROJECT_ON_PATH = """\
export PATH="$SANDBOX_TOOLS/bin:$PATH"
export PYTHONPATH="$SANDBOX_WORK:$SANDBOX_WORK/src${PYTHONPATH:+:$PYTHONPATH}"
"""


def build_shell_job(tree: Tree, script: str, launchers: Mapping[str, str] | None = None, stdin: str = "") -> Job:
    """Return a job that runs `script` with `sh`.

    Args:
        launchers: Scripts to put on PATH, by command name. Any mapping, even an empty one, also puts the project on
            PYTHONPATH, as if it were installed.
    """
    tools = {f"bin/{name}": File(text.encode(), executable=True) for name, text in (launchers or {}).items()}
    preamble = "" if launchers is None else _PROJECT_ON_PATH
    tools["run.sh"] = File(f"{preamble}{script}\n".encode(errors="replace"))
    return Job(tree, ("sh", _SCRIPT), stdin=stdin.encode(), tools=tools)


def build_shell_driver_job(
    driver: str, args: Mapping[str, object], tree: Tree, script: str, launchers: Mapping[str, str]
) -> Job:
    """Return a job for a driver that starts `script` itself. It also works in images without Python."""
    job = build_driver_job(driver, tree, {**args, "script": _SCRIPT})
    tools = {**job.tools, **build_shell_job(tree, script, launchers).tools}
    return replace(job, command=(PYTHON, *job.command[1:]), tools=tools, warm=False)


def find_invocations(text: str, programs: Collection[str]) -> Iterator[tuple[dict[str, str], list[str]]]:
    """Yield each call of one of `programs` in shell text: the variables that are set for it, and its words."""
    exported: dict[str, str] = {}
    for command in re.split(r"[\n;&|]", text.replace("\\\n", " ")):
        try:
            words = shlex.split(command.strip("() \t"))
        except ValueError:  # a part of a quoted script
            words = command.replace('"', " ").replace("'", " ").split()
        names = [word.rpartition("/")[2] for word in words]
        start = next((index for index, name in enumerate(names) if name in programs), len(words))
        variables = {match[1]: match[2] for word in words[:start] if (match := re.fullmatch(r"(\w+)=(.*)", word))}
        if start < len(words):
            yield exported | variables, [names[start], *words[start + 1 :]]
        elif words[:1] == ["export"]:
            exported |= variables


def option_values(words: Sequence[str], *names: str) -> list[str]:
    """Return the values of an option, whether it is written `NAME VALUE` or `NAME=VALUE`."""
    values = []
    for word, following in zip(words, (*words[1:], ""), strict=False):
        name, is_joined, value = word.partition("=")
        if name in names:
            values.append(value if is_joined else following)
    return values


def split_commands(command: str) -> list[list[str]]:
    """Return the words of each simple command, starting at its program.

    The parsing is approximate: it serves to recognise tools, never to run them.
    """
    text = command[:_MAX_COMMAND_LENGTH].replace("\\\n", " ")
    if heredoc := re.search(r"<<(?!<).*", text):
        text = text[: heredoc.end()]
    lexer = shlex.shlex(text.replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = text.split()
    commands = []
    for is_separator, group in groupby(words, lambda word: not word.strip("|&;()")):
        command_words = list(dropwhile(_PREFIX.fullmatch, group))
        if command_words and not is_separator:
            commands.append(command_words)
    return commands


def program_names(command: str) -> list[str]:
    """Return the program of each simple command in a command line."""
    return [words[0] for words in split_commands(command)]


def decode_signal_exit(execution: Execution) -> Execution:
    """Return the execution with a shell's exit code 128 + N turned into -N, which stands for signal N."""
    code = execution.exit_code
    return replace(execution, exit_code=128 - code) if 128 < code < 160 else execution


def find_missing_program(execution: Execution) -> str | None:
    """Return the program or `python -m` module whose absence made the command fail, or None."""
    if execution.exit_code == 0 or execution.exceeded:
        return None
    output = f"{execution.stdout}\n{execution.stderr}"
    if (execution.exit_code == 127 or "Error 127" in output) and (match := _NOT_FOUND.search(output)):
        return match["name"] or match["made"]
    match = _NO_MODULE.search(output)
    return match[1] if match else None


def missing_program_finding(program: str, test: str | None) -> Finding:
    """Return the dependency finding for a program that is not in the sandbox, with a hint on how to add it."""
    if "/" in program:
        return Finding("dependency", f"{program} is not in the sandbox", test, hint="Files that git ignores stay out.")
    hint = "Add its package to `packages` or `system_packages` in selfcorrect.toml, or name an `image` that has it."
    return Finding("dependency", f"`{program}` is not installed in the sandbox", test, hint=hint)


def takes_input_from_arguments(command: str) -> bool:
    """Return whether arguments follow the program or its script, and nothing is piped or redirected in."""
    words = dropwhile(lambda word: INTERPRETER.fullmatch(word) or word.startswith("-"), command.split())
    return len(list(words)) > 1 and not re.search(r"[|<]", command)
