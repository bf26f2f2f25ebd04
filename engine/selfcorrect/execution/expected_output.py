"""Whether a command did what an example shows."""

import doctest
import re
from dataclasses import dataclass, replace

from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.execution.check import FailureParser, explain_exit, relativize_paths
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect_sandboxes import Execution

_MAX_SHOWN_LENGTH = 400
_CRASH = re.compile(r"^Traceback \(most recent call last\):$|^Node\.js v\d|^panic: |^thread '.* panicked at ", re.M)


@dataclass(frozen=True)
class ExpectedOutput:
    """What a command must do. What is None is left open, but a crash never meets a claim."""

    command: str
    output: str | None = None
    exit_code: int | None = 0

    def compare(self, ran: Execution, tree: Tree, sandboxes: SandboxManager, parse: FailureParser) -> Finding | None:
        call = truncate(self.command, _MAX_SHOWN_LENGTH)
        stdout, stderr = relativize_paths(ran.stdout, ran), relativize_paths(ran.stderr, ran)
        crashed = ran.exit_code < 0 or (ran.exit_code > 0 and looks_like_crash(stderr))
        if ran.exceeded or crashed or (ran.exit_code and self.exit_code == 0 and self.output is None):
            return replace(explain_exit(ran, tree, sandboxes, parse), call=call)
        if self.output is not None and not any(output_matches(self.output, text) for text in (stdout, stdout + stderr)):
            if ran.exit_code and (raised := parse(stderr, tree)):
                return replace(raised, call=call)
            return mismatch_finding(call, normalize_whitespace(self.output), normalize_whitespace(stdout + stderr))
        if self.exit_code not in (None, ran.exit_code):
            return mismatch_finding(call, f"exit code {self.exit_code}", f"exit code {ran.exit_code}")
        return None


def looks_like_crash(output: str) -> bool:
    return bool(_CRASH.search(output))


def normalize_whitespace(text: str) -> str:
    """Without the white space that nobody can see in a prompt."""
    return "\n".join(line.rstrip() for line in text.expandtabs().split("\n")).strip("\n")


def output_matches(want: str, got: str) -> bool:
    flags = doctest.ELLIPSIS | doctest.DONT_ACCEPT_TRUE_FOR_1 | doctest.DONT_ACCEPT_BLANKLINE
    return doctest.OutputChecker().check_output(normalize_whitespace(want), normalize_whitespace(got), flags)


def mismatch_finding(call: str, expected: str, actual: str) -> Finding:
    hint = _first_difference(expected, actual) if max(len(expected), len(actual)) > _MAX_SHOWN_LENGTH else None
    expected, actual = (truncate(text, _MAX_SHOWN_LENGTH) or "no output" for text in (expected, actual))
    message = " ".join(f"expected {expected}, got {actual}".split())
    return Finding("assertion", message, expected=expected, actual=actual, call=call, hint=hint)


def _first_difference(expected: str, actual: str) -> str | None:
    """Clipping may hide it."""
    pairs = enumerate(zip(expected.split("\n"), actual.split("\n"), strict=False), 1)
    for number, (want, got) in pairs:
        if not output_matches(want, got):
            return f"Line {number} should be `{truncate(want, 200)}`, but is `{truncate(got, 200)}`."
    return None
