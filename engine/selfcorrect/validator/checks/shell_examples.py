"""A prompt's `$ command` examples, played in order in one shell.

Which `$` lines of a prompt are examples, which prepare for them, and which only instruct the reader.
"""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Finding
from selfcorrect.execution.check import CheckOptions, CheckResult, explain_exit, relativize_paths
from selfcorrect.execution.expected_output import ExpectedOutput, looks_like_crash
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.execution.shell import (
    CODE_FILE,
    INTERPRETER,
    SHELL_UTILITIES,
    build_shell_job,
    decode_signal_exit,
    find_missing_program,
    missing_program_finding,
    program_names,
    split_commands,
    takes_input_from_arguments,
)
from selfcorrect.parsers.compiler_output import parse_compile_errors
from selfcorrect.parsers.shell_examples import ShellExample
from selfcorrect.parsers.tracebacks import WAITS_FOR_INPUT_HINT
from selfcorrect.validator.checks.launchers import LauncherResolver, use_launchers
from selfcorrect_sandboxes import Execution

_INSTRUCTION = re.compile(
    r"(?:pip[3x]?|uv|poetry|conda|virtualenv|pytest|tox|nox|ruff|mypy|flake8|black|jest|vitest|eslint|ctest|git|docker"
    r"|apt|apt-get|brew|sudo|source|\.|curl|wget|tree|selfcorrect|exit)(?: |$)"
    r"|python[\d.]* (?:-m (?:pip|venv|pytest|unittest|doctest|mypy|ruff)\b|setup\.py|-V|--version|$)"
    r"|python[\d.]*$|node(?: --test| -v| --version|$)"
    r"|(?:npm|yarn|pnpm|make|cargo|go|mvn) (?:run )?(?:i|install|ci|add|get|link|init|new|test|check|lint)\b"
)
_BUILD = re.compile(r"(?:gcc|g\+\+|cc|clang|rustc|javac|tsc|cmake|make|(?:cargo|go|npm run) build)(?: |$)")
_OTHERS_TOOLS = frozenset({"cargo", "go", "npm", "yarn", "pnpm", "jq", "xargs", "column", "less", "for", "done", "fi"})
_READS_AS_ERROR = re.compile(r"error|usage|invalid|unknown|missing|fail|\b(?:no|not|cannot|can't|must)\b", re.I)
_SPEAKS_OF_EXIT = re.compile(r"\bexit\w*(?: \w+){0,3} `?(?:[1-9]|non-?zero)", re.I)
_SERVES = re.compile(r"\b(?:listening|serving|running)\b.{0,40}(?:\bport |:)\d{4}", re.I)
_RUNNER = re.compile(r"^(?:uv|poetry) run (?!-)")
_SHOWS_FILE = re.compile(r"cat ([\w.][\w./-]*)")


@dataclass(frozen=True)
class ShellStep:
    command: str
    line: int
    expected: ExpectedOutput | None = None
    """None for set-up, whose failure is none of the program's."""

    @property
    def is_example(self) -> bool:
        return self.expected is not None and (self.expected.output is not None or self.expected.exit_code != 0)


def is_reader_instruction(command: str, own: Collection[str] = ()) -> bool:
    parts = split_commands(_RUNNER.sub("", command))
    return any(_INSTRUCTION.match(" ".join(words)) for words in parts if words[0] not in own)


def plan_shell_steps(
    transcripts: Sequence[Sequence[ShellExample]], prose: str, own: Collection[str]
) -> list[ShellStep]:
    """`own` are names that mean the project's program, even if the system has a utility of that name."""
    steps = list(_steps(transcripts, bool(_SPEAKS_OF_EXIT.search(prose)), own))
    return steps if any(step.is_example for step in steps) else []


def find_tool_name(steps: Sequence[ShellStep]) -> str | None:
    """The command that the examples are about."""
    used = (
        name
        for step in steps
        if step.expected and not _BUILD.match(step.command)
        for name in program_names(step.command)
    )
    others = SHELL_UTILITIES | _OTHERS_TOOLS
    counts = Counter(name.removeprefix("./") for name in used if name not in others)
    return next((name for name, _ in counts.most_common(1) if not INTERPRETER.fullmatch(name)), None)


def _steps(transcripts: Sequence[Sequence[ShellExample]], may_fail: bool, own: Collection[str]) -> Iterator[ShellStep]:
    has_run, mentioned, utilities = False, set[str](), SHELL_UTILITIES.difference(own)
    last_mention = {word: shown.line for block in transcripts for shown in block for word in shown.command.split()}
    for block in transcripts:
        kept = [shown for shown in block if not is_reader_instruction(shown.command, own) and _can_be_asked_for(shown)]
        is_synopsis = not any(_says_something(shown) for shown in kept)
        if kept:
            yield ShellStep('cd "$SANDBOX_WORK"', kept[0].line)
        for shown in kept:
            command = _RUNNER.sub("", shown.command)
            is_utility = utilities.issuperset(program_names(command))
            file = match[1] if (match := _SHOWS_FILE.fullmatch(command)) and is_utility else None
            if file and shown.output and file not in mentioned and (not has_run or last_mention[file] > shown.line):
                yield ShellStep(_create_file_command(file, shown.output), shown.line)
            elif _BUILD.match(command):
                yield ShellStep(command, shown.line, ExpectedOutput(command))
            elif is_utility and not (has_run and _says_something(shown)):
                yield ShellStep(command, shown.line)
            elif not is_synopsis:
                has_run = True
                yield ShellStep(command, shown.line, _expected_output(command, shown, may_fail))
            mentioned.update(command.split())


def _can_be_asked_for(shown: ShellExample) -> bool:
    """A pasted crash reports a bug, and a server that has started never ends."""
    return not (looks_like_crash(shown.output) or shown.command.endswith("&") or _SERVES.search(shown.output))


def _says_something(shown: ShellExample) -> bool:
    return bool(shown.output.strip(". \n")) or shown.exit_code is not None


def _expected_output(command: str, shown: ShellExample, may_fail: bool) -> ExpectedOutput:
    output = shown.output if shown.output.strip(". \n") else None
    # A transcript does not show exit codes, so one that may be a refusal leaves it open.
    is_open = output is not None and shown.exit_code is None and (may_fail or _READS_AS_ERROR.search(output))
    return ExpectedOutput(command, output, None if is_open else shown.exit_code or 0)


def _create_file_command(file: str, content: str) -> str:
    """`$ cat a.csv` is how people show an input. Code, or a part of a file, does not replace what is there."""
    name = shlex.quote(file)
    write = f'mkdir -p "$(dirname {name})"; printf "%s\\n" {shlex.quote(content)} > {name}'
    return f"[ -e {name} ] || {{ {write}; }}" if CODE_FILE.search(file) or "..." in content else write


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
_MAX_OUTPUT_LENGTH = 200_000
_WANTS_ARGUMENTS = "The example gives arguments, and no input. Read the values from sys.argv, and ask nothing."
_ONLY_DEFINES = "The program only defines things. End it with top-level code that uses them and prints the result."


@dataclass(frozen=True)
class ShellExamplesCheck:
    steps: tuple[ShellStep, ...]
    launchers: LauncherResolver

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        if check_options.trace:
            return CheckResult()
        launchers = self.launchers.resolve(tree, (step.command for step in self.steps))
        script = "\n".join(_script_line(number, step, tree, launchers) for number, step in enumerate(self.steps))
        execution = sandboxes.run(build_shell_job(tree, _PREAMBLE + script, launchers))
        cases, findings, unreached = list[Case](), list[Finding](), list[Case]()
        is_over = False
        for number, step in enumerate(self.steps):
            case = Case(f"prompt::line {step.line}", "error", "prompt-examples")
            if is_over:
                unreached += [case] if step.is_example else []
                continue
            ran, is_over = _step_execution(execution, number, step)
            finding = self._finding(step.expected, ran, tree, sandboxes) if step.expected else None
            if (
                finding
                and finding.hint == WAITS_FOR_INPUT_HINT
                and takes_input_from_arguments(step.command)
                and not _dialogue(step)
            ):
                finding = replace(finding, hint=_WANTS_ARGUMENTS)
            if is_over and not finding:
                finding = replace(explain_exit(ran, tree, sandboxes, lambda *_: None), call=truncate(step.command, 400))
            findings += [replace(finding, test=case.id)] if finding else []
            cases += [replace(case, outcome="failed" if finding else "passed")] if step.is_example else []
        return CheckResult(tuple(cases), tuple(findings), not_run=tuple(unreached))

    def _finding(self, claim: ExpectedOutput, ran: Execution, tree: Tree, sandboxes: SandboxManager) -> Finding | None:
        language = self.launchers.language
        if (program := find_missing_program(ran)) and claim.exit_code != 127:
            if program == self.launchers.tool or "/" in program or f"-m {program}" in claim.command:
                hint = f"Write it as {program.rpartition('/')[2].partition('.')[0]}{language.suffixes[0]}."
                return Finding("import", f"`{program}` does not exist yet", call=claim.command, hint=hint)
            return missing_program_finding(program, None)
        if ran.exit_code and _NO_SCRIPT.match(ran.stderr):
            return Finding("import", "its script does not exist yet", call=claim.command)
        finding = claim.compare(ran, tree, sandboxes, language.parse_failure)
        if finding and not ran.exit_code and not ran.stderr.strip() and self._only_defines(tree):
            return replace(finding, hint=_ONLY_DEFINES)
        return next(iter(parse_compile_errors(relativize_paths(ran.stderr, ran), tree)), finding) if finding else None

    def _only_defines(self, tree: Tree) -> bool:
        outlines = [self.launchers.language.outline(tree.text(path)) for path in self.launchers.named_files]
        kinds = {statement.kind for outline in outlines for statement in outline.statements}
        return "function" in kinds and kinds <= {"function", "class", "import", "docstring"}


def _script_line(number: int, step: ShellStep, tree: Tree, launchers: Mapping[str, str]) -> str:
    command = use_launchers(step.command, tree, launchers)
    if here := _HERE_STRING.match(command):
        command = f"printf '%s\\n' {here[2]} | {here[1]}{command[here.end() :]}"
    typed = "".join(f"{answer}\n" for _, answer in _dialogue(step))
    return f"play_ {number} {shlex.quote(command)} {shlex.quote(typed)}"


def _step_execution(execution: Execution, number: int, step: ShellStep) -> tuple[Execution, bool]:
    """One command's share of the run, and whether the run ended in it. As on a terminal, there is one stream."""
    files = {kind: execution.artifacts.get(f"{number}.{kind}", b"") for kind in ("in", "out", "unread", "code")}
    output = truncate(files["out"].decode(errors="replace"), _MAX_OUTPUT_LENGTH)
    if not files["code"].strip().isdigit():
        return replace(execution, stdout="", stderr=output or execution.stderr), True
    if files["unread"] != files["in"] and int(files["code"]) == 0:
        output = _with_echo(output, _dialogue(step))
    # The output stands as stderr, where tracebacks are looked for.
    ran = decode_signal_exit(replace(execution, exit_code=int(files["code"]), stdout="", stderr=output))
    return (ran if ran.exit_code and ran.exceeded != "time" else replace(ran, exceeded=None)), False


def _dialogue(step: ShellStep) -> list[tuple[str, str]]:
    """Lines such as `Name? Ada`, which may hold what a person typed. The last line is always the program's own."""
    lines = (
        (step.expected.output or "").split("\n")[:-1] if step.expected and not re.search(r"[|<]", step.command) else []
    )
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
