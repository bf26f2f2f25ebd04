"""Commands from the settings: those that run the code, and those that only read it.

A goal's `$ command`, which must exit 0.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from pathlib import PurePosixPath

from selfcorrect.config.schema import CommandSettings
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import MODEL_TESTS_HEADER, Case, Finding
from selfcorrect.execution.check import CheckOptions, CheckResult, explain_exit, relativize_paths
from selfcorrect.execution.expected_output import ExpectedOutput
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.shell import (
    INTERPRETER,
    build_shell_job,
    decode_signal_exit,
    find_missing_program,
    missing_program_finding,
    program_names,
    split_commands,
)
from selfcorrect.languages.base import Language
from selfcorrect.parsers.compiler_output import parse_compile_errors, parse_diagnostics
from selfcorrect.validator.checks.launchers import LauncherResolver, use_launchers
from selfcorrect_sandboxes import Execution

_ACCEPTANCE_PREFIX = "acceptance::"
_TIMING = re.compile(r" in [\d.]+ ?m?s\b")


@dataclass(frozen=True)
class AcceptanceCheck:
    command: str
    language: Language
    new_work_description: str | None
    """For new work, its description. A program that it names may be the one to write."""

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        test = _ACCEPTANCE_PREFIX + self.command
        if check_options.trace or (check_options.only is not None and test not in check_options.only):
            return CheckResult()
        launchers = LauncherResolver(self.language).resolve(tree, [self.command])
        ran = decode_signal_exit(
            sandboxes.run(build_shell_job(tree, use_launchers(self.command, tree, launchers), launchers))
        )
        if not ran.exit_code and not ran.exceeded:
            return CheckResult((Case(test, "passed", "ran-only"),))
        finding = self._finding(ran, tree, sandboxes)
        finding = replace(finding, test=test, call=finding.call if finding.expected else truncate(self.command, 400))
        return CheckResult((Case(test, "failed", "ran-only"),), (finding,))

    def _finding(self, ran: Execution, tree: Tree, sandboxes: SandboxManager) -> Finding:
        if program := find_missing_program(ran):
            is_wanted = self.new_work_description is not None and (
                "/" in program or program in re.findall(r"[\w-]+", self.new_work_description)
            )
            return (
                Finding("import", f"`{program}` is not written yet")
                if is_wanted
                else missing_program_finding(program, None)
            )
        finding = explain_exit(
            replace(ran, stderr=f"{ran.stdout}\n{ran.stderr}"), tree, sandboxes, self.language.parse_failure
        )
        finding = replace(finding, message=_TIMING.sub("", finding.message))  # or no two failures would be the same
        return replace(finding, kind="assertion") if finding.kind == "runtime" and not finding.frames else finding


def is_acceptance_test(test: str) -> bool:
    return test.startswith(_ACCEPTANCE_PREFIX)


def find_command_scripts(command: str, tree: Tree) -> Iterator[str]:
    """The project's files that it runs."""
    return (path for path, _ in script_calls(command, tree))


def code_of(command: str, tree: Tree) -> Iterator[tuple[str, str]]:
    """Yield the file suffix and the text of each program that `command` runs: a script, or inline code."""
    yield from ((PurePosixPath(path).suffix, tree.text(path)) for path in find_command_scripts(command, tree))
    yield from inline_code(command)


def inline_code(command: str) -> Iterator[tuple[str, str]]:
    """Yield the file suffix and the text of the code after each `python -c` or `node -e`."""
    for program, *arguments in split_commands(command):
        for option, code in pairwise(arguments):
            if program.startswith("python") and option == "-c":
                yield ".py", code
            elif program == "node" and option in ("-e", "--eval"):
                yield ".js", code


def script_calls(command: str, tree: Tree) -> Iterator[tuple[str, list[str]]]:
    """Yield each of the project's files that `command` runs, with the words that follow it."""
    for words in split_commands(command):
        is_module = False
        if INTERPRETER.fullmatch(words[0]):
            options = list(takewhile(lambda word: word.startswith("-"), words[1:]))
            is_module, words = "-m" in options, words[1 + len(options) :] or [""]
        if (path := f"{words[0].replace('.', '/')}.py" if is_module else words[0].removeprefix("./")) in tree:
            yield path, words[1:]


@dataclass(frozen=True)
class CommandCheck:
    test: str
    settings: CommandSettings
    language: Language

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if check_options.trace:
            return CheckResult()
        given = self.settings
        launchers = LauncherResolver(self.language).resolve(tree, [given.command])
        job = build_shell_job(tree, use_launchers(given.command, tree, launchers), launchers, given.stdin)
        findings = self._findings(decode_signal_exit(sandboxes.run(job)), tree, sandboxes)
        case = Case(self.test, "failed" if findings else "passed", "user-tests" if given.is_example else "ran-only")
        return CheckResult((case,), tuple(replace(finding, test=self.test) for finding in findings))

    def _findings(self, ran: Execution, tree: Tree, sandboxes: SandboxManager) -> list[Finding]:
        given = self.settings
        if (program := find_missing_program(ran)) and given.exit_code != 127:
            is_unwritten = given.is_example and not any(map(self.language.is_source, tree))
            if is_unwritten and program in program_names(given.command)[:1]:
                return [Finding("import", f"`{program}` is not written yet")]
            return [missing_program_finding(program, None)]
        finding = ExpectedOutput(given.command, given.output, given.exit_code).compare(
            ran, tree, sandboxes, self.language.parse_failure
        )
        if not finding or ran.exceeded or not ran.exit_code:
            return [finding] if finding else []
        located = [] if given.is_example else _diagnostics(ran, tree)
        return parse_compile_errors(_output(ran), tree) or located or [finding]


@dataclass(frozen=True)
class StaticCheck:
    """A linter or a type checker. It can fail a tree, but runs none of it, so it is no test and gives no case."""

    test: str
    command: str

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if (
            check_options.trace
            or (ran := decode_signal_exit(sandboxes.run(build_shell_job(tree, self.command)))).exit_code == 0
        ):
            return CheckResult()
        if program := find_missing_program(ran):
            return CheckResult(findings=(missing_program_finding(program, self.test),))
        if ran.exceeded or not (located := _diagnostics(ran, tree)):
            finding = explain_exit(ran, tree, sandboxes, lambda *_: None, self.test)
            named = next((word for word in _output(ran).split() if word in tree), None)  # "Would reformat: a.py"
            return CheckResult(findings=(replace(finding, file=named, call=truncate(self.command, 200)),))
        # No author may change a model's tests, so a fault in them could never be mended.
        mendable = (finding for finding in located if MODEL_TESTS_HEADER not in tree.text(finding.file or "")[:200])
        return CheckResult(findings=tuple(replace(finding, test=self.test) for finding in mendable))


def _output(ran: Execution) -> str:
    return relativize_paths(f"{ran.stdout}\n{ran.stderr}", ran)


def _diagnostics(ran: Execution, tree: Tree) -> list[Finding]:
    return parse_diagnostics(_output(ran), tree)
