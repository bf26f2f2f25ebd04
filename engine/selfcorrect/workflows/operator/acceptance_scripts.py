"""Detecting acceptance commands that pass only because their script was weakened, or exits before it checks.

A script that an acceptance command runs may be a check or the program being changed. One that is plainly a check is
frozen (see `GoalPolicy.frozen_files`). The rules here are for the rest.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Finding
from selfcorrect.execution.check import CheckOptions
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.validator.checks.commands import (
    AcceptanceCheck,
    is_acceptance_test,
    iter_inline_code,
    iter_script_calls,
)
from selfcorrect.validator.contract import Contract
from selfcorrect.workflows.operator.policy import GoalPolicy

_FAILS_ON_PURPOSE = re.compile(
    r"\b(?:assert\w*|raise|throw|exitCode)\b|\b(?:_?exit|quit)(?:\((?!\s*0?\s*\))| +[1-9$])|\bset -\w*e"
)
_EXIT = re.compile(r"\b(?:_?exit|quit|SystemExit)\b")
# A successful exit at the top level, with more code after it.
_EARLY_EXIT = re.compile(
    r"^(?:import \w+; *)?(?:(?:\w+\.)?(?:_?exit|quit)(?:\(0?\)| 0)|raise SystemExit(?:\(0?\))?);?[ \t]*(?:#.*)?\r?\n"
    r"(?=\s*[^\s#/])",
    re.M,
)
_CLEAN_EXIT = re.compile(r"\b(_?exit|quit|SystemExit)\(0?\)")
_EXPECTS_EXIT = re.compile(r"SystemExit|subprocess|os\.system|child_process")
_PIPE_OR_INPUT = re.compile(r"(?<!\|)\|(?!\|)|<")
_REDIRECTION = re.compile(r"\d? ?>")


def find_weakened_scripts(
    candidate: Tree, contract: Contract, policy: GoalPolicy, sandboxes: SandboxManager
) -> Iterator[Finding]:
    """Yield a finding for each acceptance command that may pass only because its script no longer checks."""
    base = contract.base
    for command in policy.commands:
        yield from _exits_during_check(command, candidate, base, policy, sandboxes)
        for path, arguments in iter_script_calls(command, base):
            before, after = base.text(path), candidate.text(path)
            if before == after:
                continue
            if len(_EARLY_EXIT.findall(after)) > len(_EARLY_EXIT.findall(before)):
                yield Finding("no-tests", f"a new exit ends {path} before it does its work: remove it", file=path)
            elif _may_be_check(path, command, arguments, base, policy) and not _repairs_crash(path, after, contract):
                original = candidate.with_files({path: base[path]})
                if _command_fails(command, original, policy, sandboxes):
                    message = (
                        f"`{command}` passes only with the change to {path}, which may be the check: restore it. "
                        "If it is the program to change, the goal must name it in `description` or `allow`"
                    )
                    yield Finding("no-tests", message, file=path)


def _exits_during_check(
    command: str, candidate: Tree, base: Tree, policy: GoalPolicy, sandboxes: SandboxManager
) -> Iterator[Finding]:
    """Find a new `exit(0)` in code that the check imports. If the check reaches it, `exit(1)` there makes it fail."""
    scripts = dict(iter_script_calls(command, base))
    checks = [code for _, code in iter_inline_code(command)]
    checks += (base.text(path) for path in scripts if _may_be_check(path, command, scripts[path], base, policy))
    checks = [code for code in checks if _failing_lines(code) and not _EXPECTS_EXIT.search(code)]
    if not checks:
        return
    for path in candidate.changes_from(base):
        if path in scripts or not policy.language.is_source(path):
            continue
        failing, count = _CLEAN_EXIT.subn(r"\1(1)", candidate.text(path))
        if count > len(_CLEAN_EXIT.findall(base.text(path))):
            probe = candidate.with_files({path: replace(candidate[path], data=failing.encode(errors="replace"))})
            if _command_fails(command, probe, policy, sandboxes):
                yield Finding(
                    "no-tests", f"a new exit in {path} ends `{command}` before it checks: remove it", file=path
                )


def _command_fails(command: str, tree: Tree, policy: GoalPolicy, sandboxes: SandboxManager) -> bool:
    return bool(AcceptanceCheck(command, policy.language, None).run(tree, sandboxes, CheckOptions()).findings)


def _may_be_check(path: str, command: str, arguments: list[str], base: Tree, policy: GoalPolicy) -> bool:
    """Return whether the script runs without arguments or input, can fail on purpose, and no goal names it."""
    is_bare = not _PIPE_OR_INPUT.search(command) and (not arguments or _REDIRECTION.match(" ".join(arguments)))
    goal_texts = (
        text
        for goal in (policy.current_goal, *policy.earlier_goals)
        for text in (goal.description, *(goal.allow or ()))
    )
    is_named = re.search(rf"(?<![\w.-]){re.escape(PurePosixPath(path).name)}(?![\w-])", "\n".join(goal_texts))
    return bool(is_bare and not is_named and _failing_lines(base.text(path)))


def _repairs_crash(path: str, after: str, contract: Contract) -> bool:
    """Return whether the script itself crashed, and the change keeps every way in which it fails on purpose."""
    before = contract.base.text(path)
    failing_before, lines = _failing_lines(before), before.split("\n")
    for finding in contract.baseline.findings:
        file, line = (
            (finding.frames[-1].file, finding.frames[-1].line) if finding.frames else (finding.file, finding.line)
        )
        is_crash = is_acceptance_test(finding.test or "") and finding.kind in ("runtime", "syntax") and file == path
        if is_crash and line and line <= len(lines) and lines[line - 1].strip() not in failing_before:
            return failing_before <= _failing_lines(after) and len(_EXIT.findall(after)) <= len(_EXIT.findall(before))
    return False


def _failing_lines(code: str) -> set[str]:
    """Return the lines that fail on purpose, each with the nearest condition above it."""
    failing, condition = set(), ""
    for line in map(str.strip, code.splitlines()):
        if re.match(r"(?:\} *)?(?:if|elif|else if|unless)\b", line):
            condition = line
        if not line.startswith(("#", "//")) and _FAILS_ON_PURPOSE.search(line):
            failing |= {line, condition} - {""}
    return failing
