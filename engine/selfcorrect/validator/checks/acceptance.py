"""A goal's `$ command`, which must exit 0."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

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
    for program, *arguments in invocations(command):
        names = (word for word in arguments if not word.startswith("-"))
        if (path := (next(names, "") if INTERPRETER.fullmatch(program) else program).removeprefix("./")) in tree:
            yield path
