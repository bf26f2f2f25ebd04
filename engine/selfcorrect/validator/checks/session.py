"""A prompt's `$ command` examples, played in order in one shell."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace

from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Finding
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Focus, Observation, explain_exit, relative
from selfcorrect.validator.checks.launchers import Launchers, by_name
from selfcorrect.validator.checks.outputs import Claim
from selfcorrect.validator.checks.shell import (
    absent_program,
    as_one_process,
    is_fed_by_arguments,
    not_installed,
    shell_job,
)
from selfcorrect.validator.checks.usage import Step
from selfcorrect.validator.parsers.locations import parse_compile_errors
from selfcorrect.validator.parsers.tracebacks import WANTS_INPUT
from selfcorrect_sandboxes import Execution

# Transcripts come from bash or zsh, whose `echo` takes -e. A command's input is a file, to see whether it was read.
_PREAMBLE = """\
echo() { case $1 in -e) shift; printf '%b\\n' "$*" ;; -n) shift; printf %s "$*" ;; *) printf '%s\\n' "$*" ;; esac; }
play_() {
    printf %s "$3" > "$SANDBOX_OUT/$1.in"
    { command eval "$2" > "$SANDBOX_OUT/$1.out" 2>&1; code_=$?; cat > "$SANDBOX_OUT/$1.unread"; } < "$SANDBOX_OUT/$1.in"
    echo $code_ > "$SANDBOX_OUT/$1.code"
}
"""
_HERE_STRING = re.compile(r"""([^|;&<]+)<<< ?("[^"]*"|'[^']*'|[^\s|;&]+)""")
_NO_SCRIPT = re.compile(r"\S*python[\d.]*: can't open file")
_QUESTION = re.compile(r"(.*?[?:>] )(\S.*)")
_LONGEST_OUTPUT = 200_000
_WANTS_ARGUMENTS = "The example gives arguments, and no input. Read the values from sys.argv, and ask nothing."
_ONLY_DEFINES = "The program only defines things. End it with top-level code that uses them and prints the result."


@dataclass(frozen=True)
class Session:
    steps: tuple[Step, ...]
    launchers: Launchers

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        if focus.trace:
            return Observation()
        launchers = self.launchers.resolve(tree, (step.command for step in self.steps))
        script = "\n".join(_line(number, step, tree, launchers) for number, step in enumerate(self.steps))
        execution = bench.run(shell_job(tree, _PREAMBLE + script, launchers))
        cases, findings, unreached = list[Case](), list[Finding](), list[Case]()
        is_over = False
        for number, step in enumerate(self.steps):
            case = Case(f"prompt::line {step.line}", "error", "prompt-examples")
            if is_over:
                unreached += [case] if step.is_example else []
                continue
            ran, is_over = _part(execution, number, step)
            finding = self._finding(step.claim, ran, tree, bench) if step.claim else None
            if finding and finding.hint == WANTS_INPUT and is_fed_by_arguments(step.command) and not _dialogue(step):
                finding = replace(finding, hint=_WANTS_ARGUMENTS)
            if is_over and not finding:
                finding = replace(explain_exit(ran, tree, bench, lambda *_: None), call=clip(step.command, 400))
            findings += [replace(finding, test=case.id)] if finding else []
            cases += [replace(case, outcome="failed" if finding else "passed")] if step.is_example else []
        return Observation(tuple(cases), tuple(findings), unreached=tuple(unreached))

    def _finding(self, claim: Claim, ran: Execution, tree: Tree, bench: Bench) -> Finding | None:
        toolchain = self.launchers.toolchain
        if (program := absent_program(ran)) and claim.exit_code != 127:
            if program == self.launchers.tool or "/" in program or f"-m {program}" in claim.command:
                hint = f"Write it as {program.rpartition('/')[2].partition('.')[0]}{toolchain.suffixes[0]}."
                return Finding("import", f"`{program}` does not exist yet", call=claim.command, hint=hint)
            return not_installed(program, None)
        if ran.exit_code and _NO_SCRIPT.match(ran.stderr):
            return Finding("import", "its script does not exist yet", call=claim.command)
        finding = claim.judge(ran, tree, bench, toolchain.parse_failure)
        if finding and not ran.exit_code and not ran.stderr.strip() and self._only_defines(tree):
            return replace(finding, hint=_ONLY_DEFINES)
        return next(iter(parse_compile_errors(relative(ran.stderr, ran), tree)), finding) if finding else None

    def _only_defines(self, tree: Tree) -> bool:
        outlines = [self.launchers.toolchain.outline(tree.text(path)) for path in self.launchers.named]
        kinds = {statement.kind for outline in outlines for statement in outline.statements}
        return "function" in kinds and kinds <= {"function", "class", "import", "docstring"}


def _line(number: int, step: Step, tree: Tree, launchers: Mapping[str, str]) -> str:
    command = by_name(step.command, tree, launchers)
    if here := _HERE_STRING.match(command):
        command = f"printf '%s\\n' {here[2]} | {here[1]}{command[here.end() :]}"
    typed = "".join(f"{answer}\n" for _, answer in _dialogue(step))
    return f"play_ {number} {shlex.quote(command)} {shlex.quote(typed)}"


def _part(execution: Execution, number: int, step: Step) -> tuple[Execution, bool]:
    """One command's share of the run, and whether the run ended in it. As on a terminal, there is one stream."""
    files = {kind: execution.artifacts.get(f"{number}.{kind}", b"") for kind in ("in", "out", "unread", "code")}
    output = clip(files["out"].decode(errors="replace"), _LONGEST_OUTPUT)
    if not files["code"].strip().isdigit():
        return replace(execution, stdout="", stderr=output or execution.stderr), True
    if files["unread"] != files["in"] and int(files["code"]) == 0:
        output = _with_echo(output, _dialogue(step))
    # The output stands as stderr, where tracebacks are looked for.
    ran = as_one_process(replace(execution, exit_code=int(files["code"]), stdout="", stderr=output))
    return (ran if ran.exit_code and ran.exceeded != "time" else replace(ran, exceeded=None)), False


def _dialogue(step: Step) -> list[tuple[str, str]]:
    """Lines such as `Name? Ada`, which may hold what a person typed. The last line is always the program's own."""
    lines = (step.claim.output or "").split("\n")[:-1] if step.claim and not re.search(r"[|<]", step.command) else []
    return [(match[1], match[2]) for match in map(_QUESTION.fullmatch, lines) if match]


def _with_echo(output: str, dialogue: list[tuple[str, str]]) -> str:
    """What a terminal would have shown: each answer after its question."""
    shown = []
    for question, answer in dialogue:
        before, found, after = output.partition(question)
        if found:
            shown.append(f"{before}{question}{answer}\n")
            output = after.removeprefix(f"{answer}\n")
    return "".join(shown) + output
