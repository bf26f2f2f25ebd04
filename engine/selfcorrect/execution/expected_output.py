"""Comparing a command's output and exit code with those that an example shows."""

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
    """The output and exit code that a command must give. None accepts any, but a crash always fails."""

    command: str
    output: str | None = None
    exit_code: int | None = 0

    def compare(
        self, execution: Execution, tree: Tree, sandboxes: SandboxManager, parse: FailureParser
    ) -> Finding | None:
        """Return a finding if the execution differs from what is expected, or None if it matches."""
        call = truncate(self.command, _MAX_SHOWN_LENGTH)
        stdout, stderr = relativize_paths(execution.stdout, execution), relativize_paths(execution.stderr, execution)
        crashed = execution.exit_code < 0 or (execution.exit_code > 0 and looks_like_crash(stderr))
        if execution.exceeded or crashed or (execution.exit_code and self.exit_code == 0 and self.output is None):
            return replace(explain_exit(execution, tree, sandboxes, parse), call=call)
        if self.output is not None and not any(output_matches(self.output, text) for text in (stdout, stdout + stderr)):
            if execution.exit_code and (parsed := parse(stderr, tree)):
                return replace(parsed, call=call)
            return mismatch_finding(call, normalize_whitespace(self.output), normalize_whitespace(stdout + stderr))
        if self.exit_code not in (None, execution.exit_code):
            return mismatch_finding(call, f"exit code {self.exit_code}", f"exit code {execution.exit_code}")
        return None


def looks_like_crash(output: str) -> bool:
    """Return whether the output holds an uncaught error of Python, Node.js, Go or Rust."""
    return bool(_CRASH.search(output))


def normalize_whitespace(text: str) -> str:
    """Expand tabs, and remove trailing spaces and outer blank lines, which cannot be seen in a prompt."""
    return "\n".join(line.rstrip() for line in text.expandtabs().split("\n")).strip("\n")


def output_matches(expected: str, actual: str) -> bool:
    """Return whether two outputs are equal, apart from invisible white space. `...` in `expected` matches any text."""
    flags = doctest.ELLIPSIS | doctest.DONT_ACCEPT_TRUE_FOR_1 | doctest.DONT_ACCEPT_BLANKLINE
    return doctest.OutputChecker().check_output(normalize_whitespace(expected), normalize_whitespace(actual), flags)


def mismatch_finding(call: str, expected: str, actual: str) -> Finding:
    """Return the assertion finding for a call whose output is not the expected one."""
    hint = _first_difference(expected, actual) if max(len(expected), len(actual)) > _MAX_SHOWN_LENGTH else None
    expected, actual = (truncate(text, _MAX_SHOWN_LENGTH) or "no output" for text in (expected, actual))
    message = " ".join(f"expected {expected}, got {actual}".split())
    return Finding("assertion", message, expected=expected, actual=actual, call=call, hint=hint)


def _first_difference(expected: str, actual: str) -> str | None:
    """Describe the first line that differs, which truncating the outputs may hide."""
    pairs = enumerate(zip(expected.split("\n"), actual.split("\n"), strict=False), 1)
    for number, (expected_line, actual_line) in pairs:
        if not output_matches(expected_line, actual_line):
            return f"Line {number} should be `{truncate(expected_line, 200)}`, but is `{truncate(actual_line, 200)}`."
    return None
