"""A goal's `$ command`, which must exit 0."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from pathlib import PurePosixPath

from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Finding
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Focus, Observation, explain_exit
from selfcorrect.validator.checks.launchers import Launchers, by_name
from selfcorrect.validator.checks.shell import (
    INTERPRETER,
    absent_program,
    as_one_process,
    invocations,
    not_installed,
    shell_job,
)
from selfcorrect.validator.toolchains.base import Toolchain
from selfcorrect_sandboxes import Execution

_PREFIX = "acceptance::"
_TIMING = re.compile(r" in [\d.]+ ?m?s\b")


@dataclass(frozen=True)
class Acceptance:
    command: str
    toolchain: Toolchain
    wanted: str | None
    """For new work, its description. A program that it names may be the one to write."""

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        test = _PREFIX + self.command
        if focus.trace or (focus.only is not None and test not in focus.only):
            return Observation()
        launchers = Launchers(self.toolchain).resolve(tree, [self.command])
        ran = as_one_process(bench.run(shell_job(tree, by_name(self.command, tree, launchers), launchers)))
        if not ran.exit_code and not ran.exceeded:
            return Observation((Case(test, "passed", "ran-only"),))
        finding = self._finding(ran, tree, bench)
        finding = replace(finding, test=test, call=finding.call if finding.expected else clip(self.command, 400))
        return Observation((Case(test, "failed", "ran-only"),), (finding,))

    def _finding(self, ran: Execution, tree: Tree, bench: Bench) -> Finding:
        if program := absent_program(ran):
            is_wanted = self.wanted is not None and ("/" in program or program in re.findall(r"[\w-]+", self.wanted))
            return Finding("import", f"`{program}` is not written yet") if is_wanted else not_installed(program, None)
        finding = explain_exit(
            replace(ran, stderr=f"{ran.stdout}\n{ran.stderr}"), tree, bench, self.toolchain.parse_failure
        )
        finding = replace(finding, message=_TIMING.sub("", finding.message))  # or no two failures would be the same
        return replace(finding, kind="assertion") if finding.kind == "runtime" and not finding.frames else finding


def is_acceptance(test: str) -> bool:
    return test.startswith(_PREFIX)


def scripts_of(command: str, tree: Tree) -> Iterator[str]:
    """The project's files that it runs."""
    return (path for path, _ in script_calls(command, tree))


def code_of(command: str, tree: Tree) -> Iterator[tuple[str, str]]:
    """Yield the file suffix and the text of each program that `command` runs: a script, or inline code."""
    yield from ((PurePosixPath(path).suffix, tree.text(path)) for path in scripts_of(command, tree))
    yield from inline_code(command)


def inline_code(command: str) -> Iterator[tuple[str, str]]:
    """Yield the file suffix and the text of the code after each `python -c` or `node -e`."""
    for program, *arguments in invocations(command):
        for option, code in pairwise(arguments):
            if program.startswith("python") and option == "-c":
                yield ".py", code
            elif program == "node" and option in ("-e", "--eval"):
                yield ".js", code


def script_calls(command: str, tree: Tree) -> Iterator[tuple[str, list[str]]]:
    """Yield each of the project's files that `command` runs, with the words that follow it."""
    for words in invocations(command):
        is_module = False
        if INTERPRETER.fullmatch(words[0]):
            options = list(takewhile(lambda word: word.startswith("-"), words[1:]))
            is_module, words = "-m" in options, words[1 + len(options) :] or [""]
        if (path := f"{words[0].replace('.', '/')}.py" if is_module else words[0].removeprefix("./")) in tree:
            yield path, words[1:]
