"""Whether a command did what an example shows."""

import doctest
import re
from dataclasses import dataclass, replace

from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import FailureParser, explain_exit, relative
from selfcorrect_sandboxes import Execution

_LONGEST_SHOWN = 400
_CRASH = re.compile(r"^Traceback \(most recent call last\):$|^Node\.js v\d|^panic: |^thread '.* panicked at ", re.M)


@dataclass(frozen=True)
class Claim:
    """What a command must do. What is None is left open, but a crash never meets a claim."""

    command: str
    output: str | None = None
    exit_code: int | None = 0

    def judge(self, ran: Execution, tree: Tree, bench: Bench, parse: FailureParser) -> Finding | None:
        call = clip(self.command, _LONGEST_SHOWN)
        stdout, stderr = relative(ran.stdout, ran), relative(ran.stderr, ran)
        crashed = ran.exit_code < 0 or (ran.exit_code > 0 and shows_crash(stderr))
        if ran.exceeded or crashed or (ran.exit_code and self.exit_code == 0 and self.output is None):
            return replace(explain_exit(ran, tree, bench, parse), call=call)
        if self.output is not None and not any(reads_as(self.output, text) for text in (stdout, stdout + stderr)):
            if ran.exit_code and (raised := parse(stderr, tree)):
                return replace(raised, call=call)
            return mismatch(call, tidy(self.output), tidy(stdout + stderr))
        if self.exit_code not in (None, ran.exit_code):
            return mismatch(call, f"exit code {self.exit_code}", f"exit code {ran.exit_code}")
        return None


def shows_crash(output: str) -> bool:
    return bool(_CRASH.search(output))


def tidy(text: str) -> str:
    """Without the white space that nobody can see in a prompt."""
    return "\n".join(line.rstrip() for line in text.expandtabs().split("\n")).strip("\n")


def reads_as(want: str, got: str) -> bool:
    flags = doctest.ELLIPSIS | doctest.DONT_ACCEPT_TRUE_FOR_1 | doctest.DONT_ACCEPT_BLANKLINE
    return doctest.OutputChecker().check_output(tidy(want), tidy(got), flags)


def mismatch(call: str, expected: str, actual: str) -> Finding:
    hint = _first_difference(expected, actual) if max(len(expected), len(actual)) > _LONGEST_SHOWN else None
    expected, actual = (clip(text, _LONGEST_SHOWN) or "no output" for text in (expected, actual))
    message = " ".join(f"expected {expected}, got {actual}".split())
    return Finding("assertion", message, expected=expected, actual=actual, call=call, hint=hint)


def _first_difference(expected: str, actual: str) -> str | None:
    """Clipping may hide it."""
    pairs = enumerate(zip(expected.split("\n"), actual.split("\n"), strict=False), 1)
    for number, (want, got) in pairs:
        if not reads_as(want, got):
            return f"Line {number} should be `{clip(want, 200)}`, but is `{clip(got, 200)}`."
    return None
