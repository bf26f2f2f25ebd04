"""A check runs something in the sandbox and says what it saw. Whether that is enough is for the contract."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from selfcorrect.core.setting_types import format_size
from selfcorrect.core.text import clip, plain
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Failure, Finding, Violation
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.parsers.tracebacks import parse_stack_dump
from selfcorrect_sandboxes import Execution
from selfcorrect_sandboxes.runner.artifacts import MOST_FILES as MOST_ARTIFACTS

# By Linux's numbers, since the host's own may differ from its containers'.
_SIGNALS = {
    1: "SIGHUP", 2: "SIGINT", 3: "SIGQUIT", 4: "SIGILL", 5: "SIGTRAP", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE",
    9: "SIGKILL", 11: "SIGSEGV", 13: "SIGPIPE", 14: "SIGALRM", 15: "SIGTERM", 24: "SIGXCPU", 25: "SIGXFSZ",
}  # fmt: skip

FailureParser = Callable[[str, Tree], Finding | None]
Coverage = Mapping[str, Mapping[str, Collection[int]]]
"""For each test, the lines that it ran in each file."""


@dataclass(frozen=True)
class Observation:
    cases: tuple[Case, ...] = ()
    findings: tuple[Finding, ...] = ()
    violations: tuple[Violation, ...] = ()
    unreached: tuple[Case, ...] = ()
    """Tests that exist, but that a failure kept from running."""
    deselected: frozenset[str] = frozenset()
    coverage: Coverage = field(default_factory=dict)
    loaded: frozenset[str] = frozenset()
    """Source files that it was seen to import."""
    complete: bool = True
    """It ran to its end, so a test that it does not list is missing rather than unreached."""


@dataclass(frozen=True)
class Focus:
    only: Collection[str] | None = None
    """Tests to run, where the check can pick."""
    trace: bool = False
    loaded: frozenset[str] = frozenset()
    """Files that an earlier check has imported, so that the fast path need not try them again."""


class Check(Protocol):
    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation: ...


def relative(text: str, execution: Execution) -> str:
    """Output with paths as the user knows them."""
    return plain(text).replace(f"{execution.workdir}/", "")


def source_line(tree: Tree, path: str, number: int) -> str:
    return "".join(tree.text(path).split("\n")[number - 1 : number]).strip()


def explain_exit(
    execution: Execution, tree: Tree, bench: Bench, parse: FailureParser, test: str | None = None
) -> Finding:
    """Why a command did not end well, from its exit and its output alone."""
    stderr = relative(execution.stderr, execution)
    raised = parse(stderr, tree)
    output = clip((stderr.strip() or relative(execution.stdout, execution)).strip(), 4000)
    if execution.exceeded:
        kind, message = _breach(execution, bench)
    elif raised:
        return replace(raised, test=test)
    else:
        kind, message = "runtime", f"it {describe_exit(execution.exit_code)}"
        message += f": {clip(output.splitlines()[-1], 300)}" if output and execution.exit_code > 0 else ""
    frames = parse_stack_dump(stderr, tree) or (raised.frames if raised else ())
    file, line = (frames[-1].file, frames[-1].line) if frames else (None, None)
    # After a stack dump there is only the interpreter's own noise.
    detail = output.partition("Fatal Python error: Aborted")[0].strip()
    return Finding(kind, message, test, file, line, frames=frames, detail=detail)


def describe_exit(code: int) -> str:
    return f"was killed by {_SIGNALS.get(-code, 'a signal')}" if code < 0 else f"exited with code {code}"


def _breach(execution: Execution, bench: Bench) -> tuple[Failure, str]:
    limits = bench.limits
    match execution.exceeded:
        case "time":
            return "timeout", f"timed out after {bench.timeout:g} s (--timeout)"
        case "memory":
            return "memory", f"ran out of memory: the limit is {format_size(limits.memory)} (--memory)"
        case "disk":
            return "limit", f"filled the disk: the limit is {format_size(limits.disk)} (--disk)"
        case "artifacts":
            size = format_size(limits.artifacts)
            return "limit", f"its reports are too large: the limit is {size} in all, and {MOST_ARTIFACTS:,} files"
        case _:
            return "limit", f"started too many processes or threads: the limit is {limits.processes} (--processes)"
