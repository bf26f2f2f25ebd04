"""Verdicts, diffs and the closing summary on a terminal. Text from users and programs is never read as markup."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from selfcorrect.core.budget import format_cost
from selfcorrect.core.redaction import redact, shown
from selfcorrect.core.result import Result
from selfcorrect.core.text import clip, escape_invisible, plural
from selfcorrect.core.verdict import Evidence, Finding, Violation

EVIDENCE_IN_WORDS: dict[Evidence, str] = {
    "user-tests": "your own checks",
    "prompt-examples": "the examples in the prompt",
    "model-tests": "tests that the model wrote, which may be wrong: read them",
    "ran-only": "a clean run only; nothing checked what the code does",
}
_DIFF_STYLES = (("+++", "bold"), ("---", "bold"), ("+", "green"), ("-", "red"), ("@@", "cyan"))
_LONGEST_DIFF = 80
_MOST_LISTED = 10


def status_colour(status: str) -> str:
    return {"passed": "green", "unverified": "yellow", "running": "cyan"}.get(status, "red")


def diff_lines(diff: str, *, whole: bool = False) -> Iterator[Text]:
    lines = redact(escape_invisible(diff)).splitlines()  # even a colour code is part of the change
    kept = lines if whole else [clip(line, 300) for line in lines[:_LONGEST_DIFF]]
    for line in kept:
        yield Text(f"  {line}", next((style for start, style in _DIFF_STYLES if line.startswith(start)), "dim"))
    if hidden := len(lines) - len(kept):
        yield Text(f"  ... and {plural(hidden, 'more line')}", "dim")


def problem_lines(findings: Sequence[Finding], violations: Sequence[Violation], most: int) -> Iterator[Text]:
    findings = [finding for finding in findings if finding.kind != "no-tests"]
    for finding in findings[:most]:
        where = " at ".join(dict.fromkeys(filter(None, (finding.test, finding.place))))
        headline = " ".join(shown(finding.headline).split())
        yield Text.assemble("  ", (f"{shown(where)}: " if where else "", "bold"), clip(headline, 300))
        if finding.hint:
            yield Text(f"    {shown(finding.hint)}", "dim")
    for violation in violations[:most]:
        yield Text.assemble("  ", ("Refused: ", "bold red"), shown(violation.reason))
    if hidden := max(0, len(findings) - most) + max(0, len(violations) - most):
        yield Text(f"  ... and {hidden} more", "dim")


def summary_lines(result: Result) -> Iterator[Text]:
    yield Text.assemble((f"{result.status.upper()} ", f"bold {status_colour(result.status)}"), shown(result.message))
    yield from problem_lines(result.findings, result.violations, most=10)
    written = ", ".join(result.changed) or ("nothing" if result.run else "")
    caveat = "unverified: review it" if result.status == "unverified" else "the best attempt, which does not pass"
    apply = " ".join(filter(None, ("selfcorrect apply", result.run)))
    facts = {
        "Evidence" if result.passed else "Checked by": result.evidence
        and f"{result.evidence} ({EVIDENCE_IN_WORDS[result.evidence]})",
        "Sandbox": result.sandbox,
        "Model": result.model,
        "Fixed by": result.fixed_by == "search" and "search (a small edit, tried against the checks)",
        "Attempts": result.attempts,
        "Used": result.tokens and f"{result.seconds:.0f} s, {result.tokens:,} tokens, {format_cost(result.cost)}",
        "Diagnosis": not result.passed and result.diagnosis,
        "Dropped": ", ".join(result.dropped_tests),
        "Rewritten": ", ".join(result.rewritten_tests),
        "Written": written + (f" ({caveat})" if result.changed and not result.passed else ""),
        "Packages": result.new_packages and f"{', '.join(result.new_packages)} (new to the project)",
        "Branch": result.branch,
        "Patch": result.patch and f"{result.patch} (not applied; `{apply}` writes it)",
        "Go on with": result.status in ("budget", "interrupted") and result.run and f"selfcorrect resume {result.run}",
    }
    for label, value in facts.items():
        if value:
            yield Text.assemble((f"{label:<12}", "dim"), shown(str(value)))
    yield from _merge_lines(result)


def _merge_lines(result: Result) -> Iterator[Text]:
    facts = {
        "Merge": [f"{result.head[:12]} onto {result.base[:12]}"] if result.head and result.base else [],
        "Conflict": result.conflicts,
        "Preexisting": result.preexisting_failures,
        "Note": result.notes,
    }
    for label, values in facts.items():
        more = [f"... and {len(values) - _MOST_LISTED:,} more"] if len(values) > _MOST_LISTED else []
        for value in (*values[:_MOST_LISTED], *more):
            yield Text.assemble((f"{label:<12}", "dim"), " ".join(shown(value).split()))
