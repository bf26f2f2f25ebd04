"""Validates an agent's work, and words the result for the agent and for the user."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from selfcorrect.core.events import ignore_event
from selfcorrect.core.redaction import sanitize
from selfcorrect.core.result import Result
from selfcorrect.core.text import plural, truncate
from selfcorrect.core.verdict import CHANGED_BEHAVIOR, Finding, format_paths
from selfcorrect.gate import GateOptions
from selfcorrect.project.changes import Changes
from selfcorrect.runs.changes import validate_changes

_MAX_LISTED = 5
_MAX_LINE = 400


@dataclass(frozen=True)
class Judgement:
    """What the hook makes of a result."""

    passed: bool
    summary: str
    """For the user."""
    reason: str = ""
    """What the agent must put right. Empty if nothing is wrong, or if only the user can decide or repair it."""
    violations: Sequence[str] = ()
    """The broken rules in `reason`."""


def judge_changes(root: Path, changes: Changes, reported: Collection[str]) -> Judgement:
    """Validate `changes`. The user knows of the violations in `reported`, so the agent is not blamed for them."""
    if changes.is_empty:
        return Judgement(passed=True, summary="")
    options = GateOptions(allow_leftovers=True, assess_tests=False)
    result = validate_changes(root, changes, "the files before the agent's changes", {}, ignore_event, options)
    return judge_result(result, reported)


def judge_result(result: Result, reported: Collection[str]) -> Judgement:
    """Split a result into what the agent can put right, and what the user must know."""
    broken = [each.reason for each in result.violations if each.kind != CHANGED_BEHAVIOR]
    violations = [reason for reason in broken if reason not in reported]
    # Without tests or a working sandbox, the project needs settings, which the agent may not change.
    findings = [each for each in result.findings if each.kind != "no-tests" or each.is_unfinished_work]
    to_repair = [*violations, *map(_describe, findings if result.failure != "environment" else ())]
    summary = "\n".join(_summarize(result, [*broken, *map(_describe, findings)]))
    if not to_repair:
        return Judgement(result.passed, summary)
    advice = "Fix the code. Do not weaken, skip or delete tests, and do not change their settings."
    if violations:
        advice += " Restore what was weakened or removed. If the user asked for that very change, keep it and say so."
    reason = "\n".join(("selfcorrect checked your changes, and they do not pass:", *_bullets(to_repair), advice))
    return Judgement(False, summary, reason, violations)


def _summarize(result: Result, problems: Sequence[str]) -> Iterator[str]:
    if result.passed:
        yield f"The changes pass: {result.tests}."
    elif result.only_changes_behavior:
        yield _line(" ".join((f"The changes need your review: {result.tests}.", *result.verdict.gaps)))
    elif result.failure == "environment":
        yield "The changes could not be checked, because the sandbox lacks something:"
    elif problems:
        yield "The changes do not pass:"
    else:
        yield _line(f"The changes are not verified. {result.message}")
    yield from _bullets(problems)
    if result.behavior_changes:
        yield "Tests now expect something else. Check that you want this:"
        yield from _bullets(result.behavior_changes)
    if old := result.preexisting_failures:
        yield _line(f"{plural(len(old), 'failure')} from before the session still there: {format_paths(old)}")


def _describe(finding: Finding) -> str:
    where = " at ".join(dict.fromkeys(filter(None, (finding.test, finding.location))))
    return " ".join(filter(None, (where and f"{where}:", finding.headline, finding.hint and f"({finding.hint})")))


def _bullets(items: Sequence[str]) -> Iterator[str]:
    yield from (f"- {_line(item)}" for item in items[:_MAX_LISTED])
    if len(items) > _MAX_LISTED:
        yield f"- and {len(items) - _MAX_LISTED:,} more"


def _line(text: str) -> str:
    return truncate(" ".join(sanitize(text).split()), _MAX_LINE)
