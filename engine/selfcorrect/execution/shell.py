"""Shell commands: building jobs for them, finding the programs that they run, and interpreting their exit."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile, groupby

from selfcorrect.core.tree import Tree, is_inside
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
_TOP = "/work"  # stands for the top of the project while folders are resolved
_WORD_OR_SEPARATOR = re.compile(
    r"""(?:\$\((?:[^()\n]|\([^()\n]*\))*\)|"(?:\\.|[^"\\\n])*"|'[^'\n]*'|\\.|[^\s;&|()])+|[\n;&|()]"""
)
_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.S)
_REFERENCE = re.compile(r"\$\$?(?:(\w+)|\{(\w+)(?::?[-=]([^}]*))?\})")  # a Makefile doubles the `$`
_SHELL = re.compile(r"(?:.*/)?(?:ba|da|z)?sh")
_KEYWORDS = frozenset({"if", "then", "else", "do", "!", "{", "local", "readonly"})
_TAKES_FOLDER = frozenset({"go", "cargo", "cross", "env"})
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


@dataclass(frozen=True)
class Invocation:
    """One simple command in shell text, with the variables in its words expanded where they are known."""

    words: tuple[str, ...]
    variables: Mapping[str, str]
    """The environment variables that the text sets for it."""
    folder: str | None
    """Where it runs, after `cd`, `-C` and `--manifest-path`. "" is the top, and None is a folder that is computed."""


def find_invocations(text: str, programs: Collection[str]) -> Iterator[Invocation]:
    """Yield each call of one of `programs` in shell text. Its words start at the program's name."""
    for call in _read_script(text, _Shell()):
        names = [word.rpartition("/")[2] for word in call.words]
        if (start := next((index for index, name in enumerate(names) if name in programs), None)) is not None:
            variables = {**call.variables, **_assignments(call.words[:start])}
            yield Invocation((names[start], *call.words[start + 1 :]), variables, call.folder)


def commands_within(text: str, root: str) -> str:
    """Return the commands of shell text that run in `root` or below it, as text that starts from `root`.

    A command whose folder is computed is taken to run in `root`.
    """
    lines = []
    for call in _read_script(text, _Shell()):
        folder = root if call.folder is None else call.folder
        if folder == root or is_inside(folder, root):
            words = (*(f"{name}={value}" for name, value in call.variables.items()), *call.words)
            lines.append(f"(cd {shlex.quote(folder.removeprefix(root).lstrip('/') or '.')}; {shlex.join(words)})")
    return "\n".join(lines)


@dataclass
class _Shell:
    """The state that one command of a script leaves for the next."""

    folder: str | None = _TOP
    earlier_folders: tuple[str | None, ...] = ()
    values: Mapping[str, str] = field(default_factory=lambda: {"SANDBOX_WORK": _TOP})
    exported: frozenset[str] = frozenset()
    open_cases: int = 0

    def expand(self, token: str) -> list[str]:
        """Return the words that a token stands for. A variable that is not known stays as it is."""

        def value(match: re.Match[str]) -> str:
            return self.values.get(match[1] or match[2], match[0] if match[3] is None else match[3])

        word = _REFERENCE.sub(value, _unquote(token))[:_MAX_COMMAND_LENGTH]
        return word.split() if _REFERENCE.fullmatch(token) else [word]

    def run(self, words: list[str]) -> Iterator[Invocation]:
        """Apply a command that changes the state, or else yield it."""
        if not (words := list(dropwhile(_KEYWORDS.__contains__, words))):
            return
        program, *arguments = words
        if program == "export" or all(map(_ASSIGNMENT.fullmatch, words)):
            self.values = {**self.values, **_assignments(words)}
            self.exported |= {word.partition("=")[0] for word in arguments if program == "export"}
        elif program in ("case", "esac"):
            self.open_cases = max(0, self.open_cases + (1 if program == "case" else -1))
        elif program == "popd" or words[:2] == ["cd", "-"]:
            *rest, self.folder = self.earlier_folders or (self.folder,)
            self.earlier_folders = tuple(rest)
        elif program in ("cd", "pushd"):
            self.earlier_folders += (self.folder,)
            self.folder = _enter(self.folder, next((word for word in arguments if not word.startswith("-")), "~"))
        elif (script := _inline_script(words)) is not None:
            given = _assignments(words[:script])
            inner = replace(self, values={**self.values, **given}, exported=self.exported.union(given))
            yield from _read_script(words[script], inner)
        else:
            folder, words = _apply_folder_options(self.folder, words)
            variables = {name: value for name, value in self.values.items() if name in self.exported}
            if folder is None or f"{folder}/".startswith(f"{_TOP}/"):
                yield Invocation(tuple(words), variables, folder and folder[len(_TOP) + 1 :])


def _read_script(text: str, shell: _Shell) -> Iterator[Invocation]:
    """Yield the simple commands that run inside the project. Branches and loops are read once, from top to bottom."""
    outer, words = list[_Shell](), list[str]()
    for token in _WORD_OR_SEPARATOR.findall(text.replace("\\\n", " ") + "\n"):
        if token not in "\n;&|()":
            words += shell.expand(token)
            continue
        yield from shell.run(words)
        words = []
        if token == "(":
            outer.append(shell)
            shell = replace(shell, open_cases=0)
        elif token == ")" and outer and not shell.open_cases:  # in a `case`, it ends a pattern
            shell = outer.pop()


def _unquote(token: str) -> str:
    try:
        return " ".join(shlex.split(token))
    except ValueError:  # the quote goes on in another line
        return token.strip("\"'")


def _assignments(words: Sequence[str]) -> dict[str, str]:
    return {match[1]: match[2] for match in map(_ASSIGNMENT.fullmatch, words) if match}


def _inline_script(words: Sequence[str]) -> int | None:
    """Return the index of the script in a command such as `sh -c SCRIPT`, or None."""
    for index in range(2, len(words)):
        if re.fullmatch(r"-[a-z]*c", words[index - 1]) and any(map(_SHELL.fullmatch, words[: index - 1])):
            return index
    return None


def _enter(folder: str | None, path: str) -> str | None:
    if re.search(r"[$`*{]", path) or (folder is None and not path.startswith("/")):
        return None
    return posixpath.normpath(posixpath.join(folder or "", path.replace("~", "/home")))


def _apply_folder_options(folder: str | None, words: list[str]) -> tuple[str | None, list[str]]:
    """Return the folder that `-C` or `--manifest-path` leads to, and the words without those options."""
    if _TAKES_FOLDER.isdisjoint(map(posixpath.basename, words)):
        return folder, words
    kept, rest = list[str](), iter(words)
    for word in rest:
        name, _, value = word.partition("=")
        if name in ("-C", "--manifest-path") and "--" not in kept:
            path = value or next(rest, "")
            folder = _enter(folder, path if name == "-C" else path.removesuffix("Cargo.toml"))
        else:
            kept.append(word)
    return folder, kept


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
