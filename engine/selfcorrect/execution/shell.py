"""Shell commands: what they run, how they get into the sandbox, and how they end."""

import re
import shlex
from collections.abc import Mapping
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
    """With `launchers`, even none, the project is as good as installed."""
    tools = {f"bin/{name}": File(text.encode(), executable=True) for name, text in (launchers or {}).items()}
    preamble = "" if launchers is None else _PROJECT_ON_PATH
    tools["run.sh"] = File(f"{preamble}{script}\n".encode(errors="replace"))
    return Job(tree, ("sh", _SCRIPT), stdin=stdin.encode(), tools=tools)


def build_shell_driver_job(
    driver: str, args: Mapping[str, object], tree: Tree, script: str, launchers: Mapping[str, str]
) -> Job:
    """A driver that starts the script itself. It works in images that have no Python of their own."""
    job = build_driver_job(driver, tree, {**args, "script": _SCRIPT})
    tools = {**job.tools, **build_shell_job(tree, script, launchers).tools}
    return replace(job, command=(PYTHON, *job.command[1:]), tools=tools, warm=False)


def split_commands(command: str) -> list[list[str]]:
    """The words of each simple command, from its program on. Good enough to recognise tools; never used to run them."""
    text = command[:_MAX_COMMAND_LENGTH].replace("\\\n", " ")
    if heredoc := re.search(r"<<(?!<).*", text):
        text = text[: heredoc.end()]
    lexer = shlex.shlex(text.replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:
        words = text.split()
    groups = (group for is_break, group in groupby(words, lambda word: not word.strip("|&;()")) if not is_break)
    return [found for group in groups if (found := list(dropwhile(_PREFIX.fullmatch, group)))]


def program_names(command: str) -> list[str]:
    return [words[0] for words in split_commands(command)]


def decode_signal_exit(execution: Execution) -> Execution:
    """A shell reports the signal that ended its command as 128 and the signal's number."""
    code = execution.exit_code
    return replace(execution, exit_code=128 - code) if 128 < code < 160 else execution


def find_missing_program(execution: Execution) -> str | None:
    if execution.exit_code == 0 or execution.exceeded:
        return None
    output = f"{execution.stdout}\n{execution.stderr}"
    if (execution.exit_code == 127 or "Error 127" in output) and (match := _NOT_FOUND.search(output)):
        return match["name"] or match["made"]
    match = _NO_MODULE.search(output)
    return match[1] if match else None


def missing_program_finding(program: str, test: str | None) -> Finding:
    if "/" in program:
        return Finding("dependency", f"{program} is not in the sandbox", test, hint="Files that git ignores stay out.")
    hint = "Add its package to `packages` in selfcorrect.toml, or name an `image` that has it."
    return Finding("dependency", f"`{program}` is not installed in the sandbox", test, hint=hint)


def takes_input_from_arguments(command: str) -> bool:
    """Words follow the program or its script, and nothing is piped in."""
    words = dropwhile(lambda word: INTERPRETER.fullmatch(word) or word.startswith("-"), command.split())
    return len(list(words)) > 1 and not re.search(r"[|<]", command)
