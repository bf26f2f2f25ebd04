"""Commands from the settings: those that run the code, and those that only read it."""

from dataclasses import dataclass, replace

from selfcorrect.core.check_settings import CommandSettings
from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import MODEL_TESTS_MARK, Case, Finding
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Focus, Observation, explain_exit, relative
from selfcorrect.validator.checks.launchers import Launchers, by_name
from selfcorrect.validator.checks.outputs import Claim
from selfcorrect.validator.checks.shell import absent_program, as_one_process, not_installed, programs, shell_job
from selfcorrect.validator.parsers.locations import parse_compile_errors, parse_located
from selfcorrect.validator.toolchains.base import Toolchain
from selfcorrect_sandboxes import Execution


@dataclass(frozen=True)
class Custom:
    test: str
    settings: CommandSettings
    toolchain: Toolchain

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        if focus.trace:
            return Observation()
        given = self.settings
        launchers = Launchers(self.toolchain).resolve(tree, [given.command])
        job = shell_job(tree, by_name(given.command, tree, launchers), launchers, given.stdin)
        findings = self._findings(as_one_process(bench.run(job)), tree, bench)
        case = Case(self.test, "failed" if findings else "passed", "user-tests" if given.is_example else "ran-only")
        return Observation((case,), tuple(replace(finding, test=self.test) for finding in findings))

    def _findings(self, ran: Execution, tree: Tree, bench: Bench) -> list[Finding]:
        given = self.settings
        if (program := absent_program(ran)) and given.exit_code != 127:
            is_unwritten = given.is_example and not any(map(self.toolchain.is_source, tree))
            if is_unwritten and program in programs(given.command)[:1]:
                return [Finding("import", f"`{program}` is not written yet")]
            return [not_installed(program, None)]
        finding = Claim(given.command, given.output, given.exit_code).judge(
            ran, tree, bench, self.toolchain.parse_failure
        )
        if not finding or ran.exceeded or not ran.exit_code:
            return [finding] if finding else []
        located = [] if given.is_example else _located(ran, tree)
        return parse_compile_errors(_output(ran), tree) or located or [finding]


@dataclass(frozen=True)
class Static:
    """A linter or a type checker. It can fail a tree, but runs none of it, so it is no test and gives no case."""

    test: str
    command: str

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        if focus.trace or (ran := as_one_process(bench.run(shell_job(tree, self.command)))).exit_code == 0:
            return Observation()
        if program := absent_program(ran):
            return Observation(findings=(not_installed(program, self.test),))
        if ran.exceeded or not (located := _located(ran, tree)):
            finding = explain_exit(ran, tree, bench, lambda *_: None, self.test)
            named = next((word for word in _output(ran).split() if word in tree), None)  # "Would reformat: a.py"
            return Observation(findings=(replace(finding, file=named, call=clip(self.command, 200)),))
        # No author may change a model's tests, so a fault in them could never be mended.
        mendable = (finding for finding in located if MODEL_TESTS_MARK not in tree.text(finding.file or "")[:200])
        return Observation(findings=tuple(replace(finding, test=self.test) for finding in mendable))


def _output(ran: Execution) -> str:
    return relative(f"{ran.stdout}\n{ran.stderr}", ran)


def _located(ran: Execution, tree: Tree) -> list[Finding]:
    return parse_located(_output(ran), tree)
