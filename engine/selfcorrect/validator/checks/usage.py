"""Which `$` lines of a prompt are examples, which prepare for them, and which only instruct the reader."""

import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from selfcorrect.validator.checks.outputs import Claim, shows_crash
from selfcorrect.validator.checks.shell import CODE_FILE, INTERPRETER, UTILITIES, invocations, programs
from selfcorrect.validator.parsers.transcripts import Shown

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
class Step:
    command: str
    line: int
    claim: Claim | None = None
    """None for set-up, whose failure is none of the program's."""

    @property
    def is_example(self) -> bool:
        return self.claim is not None and (self.claim.output is not None or self.claim.exit_code != 0)


def is_instruction(command: str, own: Collection[str] = ()) -> bool:
    parts = invocations(_RUNNER.sub("", command))
    return any(_INSTRUCTION.match(" ".join(words)) for words in parts if words[0] not in own)


def steps_of(transcripts: Sequence[Sequence[Shown]], prose: str, own: Collection[str]) -> list[Step]:
    """`own` are names that mean the project's program, even if the system has a utility of that name."""
    steps = list(_steps(transcripts, bool(_SPEAKS_OF_EXIT.search(prose)), own))
    return steps if any(step.is_example for step in steps) else []


def tool_name(steps: Sequence[Step]) -> str | None:
    """The command that the examples are about."""
    used = (name for step in steps if step.claim and not _BUILD.match(step.command) for name in programs(step.command))
    others = UTILITIES | _OTHERS_TOOLS
    counts = Counter(name.removeprefix("./") for name in used if name not in others)
    return next((name for name, _ in counts.most_common(1) if not INTERPRETER.fullmatch(name)), None)


def _steps(transcripts: Sequence[Sequence[Shown]], may_fail: bool, own: Collection[str]) -> Iterator[Step]:
    has_run, mentioned, utilities = False, set[str](), UTILITIES.difference(own)
    last_mention = {word: shown.line for block in transcripts for shown in block for word in shown.command.split()}
    for block in transcripts:
        kept = [shown for shown in block if not is_instruction(shown.command, own) and _can_be_asked_for(shown)]
        is_synopsis = not any(_says_something(shown) for shown in kept)
        if kept:
            yield Step('cd "$SANDBOX_WORK"', kept[0].line)
        for shown in kept:
            command = _RUNNER.sub("", shown.command)
            is_utility = utilities.issuperset(programs(command))
            file = match[1] if (match := _SHOWS_FILE.fullmatch(command)) and is_utility else None
            if file and shown.output and file not in mentioned and (not has_run or last_mention[file] > shown.line):
                yield Step(_creation(file, shown.output), shown.line)
            elif _BUILD.match(command):
                yield Step(command, shown.line, Claim(command))
            elif is_utility and not (has_run and _says_something(shown)):
                yield Step(command, shown.line)
            elif not is_synopsis:
                has_run = True
                yield Step(command, shown.line, _claim(command, shown, may_fail))
            mentioned.update(command.split())


def _can_be_asked_for(shown: Shown) -> bool:
    """A pasted crash reports a bug, and a server that has started never ends."""
    return not (shows_crash(shown.output) or shown.command.endswith("&") or _SERVES.search(shown.output))


def _says_something(shown: Shown) -> bool:
    return bool(shown.output.strip(". \n")) or shown.exit_code is not None


def _claim(command: str, shown: Shown, may_fail: bool) -> Claim:
    output = shown.output if shown.output.strip(". \n") else None
    # A transcript does not show exit codes, so one that may be a refusal leaves it open.
    is_open = output is not None and shown.exit_code is None and (may_fail or _READS_AS_ERROR.search(output))
    return Claim(command, output, None if is_open else shown.exit_code or 0)


def _creation(file: str, content: str) -> str:
    """`$ cat a.csv` is how people show an input. Code, or a part of a file, does not replace what is there."""
    name = shlex.quote(file)
    write = f'mkdir -p "$(dirname {name})"; printf "%s\\n" {shlex.quote(content)} > {name}'
    return f"[ -e {name} ] || {{ {write}; }}" if CODE_FILE.search(file) or "..." in content else write
