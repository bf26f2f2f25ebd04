"""A run's story as Markdown. Whatever a model, a program or a file's name can choose stands in spans or fences.

A result as a comment on a pull request. Whatever a branch can choose stands in code spans or fences, as text.
"""

import re
from collections.abc import Iterator, Sequence

from selfcorrect.core.redaction import sanitize
from selfcorrect.core.result import Result
from selfcorrect.core.text import truncate
from selfcorrect.core.verdict import Finding
from selfcorrect.report.run_report import RunReport, StepReport, format_decision, format_model_call
from selfcorrect.report.terminal import EVIDENCE_DESCRIPTIONS, render_attributed_lines, render_pass_chart

MAX_REPORT_BYTES = 60_000
_MAX_COMMENT_CHARACTERS = 65_000  # GitHub takes 65,536
_MAX_ITEMS = 20
_CUT = "*The report was cut here. `--junit` has every case.*"


def render_result_markdown(result: Result, max_bytes: int = MAX_REPORT_BYTES) -> str:
    """Cut between blocks only, so that no fence stays open."""
    kept: list[str] = []
    room = max_bytes - len(_CUT) - 1
    for block in _result_blocks(result):
        room -= len(block.encode()) + 2
        if room < 0:
            kept.append(_CUT)
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def render_pull_request_comment(report: str, outcome: str) -> str:
    """Jules obeys its name even inside a fence, so that is broken up."""
    text = f"{report}\n{code_block(outcome, 1000)}\n" if outcome else report
    return re.sub(r"(?i)@(?=(?:google-labs-)?jules)", "@\N{WORD JOINER}", text)[:_MAX_COMMENT_CHARACTERS]


def _result_blocks(result: Result) -> Iterator[str]:
    verdict = result.verdict
    yield f"## selfcorrect: {result.status}"
    yield code_block(result.message, 1000)
    if result.status == "unverified":
        yield "The checks are green, but they do not show that the request is done. This is not a pass."
    facts = {
        "Merge": result.head and result.base and f"{code_span(result.head[:12])} onto {code_span(result.base[:12])}",
        "Evidence" if result.passed else "Checked by": result.evidence and EVIDENCE_DESCRIPTIONS[result.evidence],
        "Sandbox": result.sandbox,
    }
    if any(facts.values()):
        yield "\n".join(f"- **{label}:** {value}" for label, value in facts.items() if value)
    yield from _section("New packages", result.new_packages)
    yield from _section("Conflicts", result.conflicts)
    yield from _section("Refused", [violation.reason for violation in verdict.violations])
    if findings := [finding for finding in verdict.findings if finding.kind != "no-tests"]:
        yield f"### Failures ({len(findings):,})"
        yield from map(render_finding, findings[:_MAX_ITEMS])
        yield from _more(findings)
    yield from _section("Tests dropped or skipped", result.dropped_tests)
    yield from _section("Tests rewritten", result.rewritten_tests)
    yield from _section("Failing on the base too", result.preexisting_failures)
    yield from _section("Notes", result.notes)


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield f"### {title} ({len(items):,})"
        yield "\n".join(f"- {code_span(item)}" for item in items[:_MAX_ITEMS])
        yield from _more(items)


def _more(items: Sequence[object]) -> Iterator[str]:
    if len(items) > _MAX_ITEMS:
        yield f"... and {len(items) - _MAX_ITEMS:,} more."


def render_finding(finding: Finding) -> str:
    where = " at ".join(map(code_span, dict.fromkeys(filter(None, (finding.test, finding.location)))))
    text = "\n\n".join(dict.fromkeys(filter(None, (finding.headline, finding.hint, finding.detail))))
    return f"**{finding.kind}** {where}".rstrip() + f"\n\n{code_block(text, 2000)}"


def code_span(text: str) -> str:
    text = truncate(" ".join(_fenceable(text).split()), 400)
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def code_block(text: str, limit: int | None = None, language: str = "text") -> str:
    text = _fenceable(text).strip("\n")
    text = truncate(text, limit) if limit else text
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _fenceable(text: str) -> str:
    """Long runs of backticks are broken up, since parsers count only so many in a delimiter."""
    return re.sub("`{20}(?=`)", r"\g<0> ", sanitize(text))


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def render_run_markdown(story: RunReport) -> str:
    return "\n\n".join(_run_blocks(story)) + "\n"


def _run_blocks(story: RunReport) -> Iterator[str]:
    summary = story.summary
    yield f"# selfcorrect: {summary.state}"
    yield code_block("\n".join((summary.message, *summary.notes)))
    yield "\n".join(f"- **{label}:** {code_span(value)}" for label, value in summary.facts.items())
    if summary.goal:
        yield from ("## Task", code_block(summary.goal))
    if story.steps_with_tests:
        yield from ("## Tests passing", code_block("\n".join(render_pass_chart(story))))
    for step in story.steps:
        yield from _step_blocks(step)
    if story.files:
        yield "## Who wrote each line"
    for file in story.files:
        yield f"### {code_span(file.path)}" + (f" ({file.remark})" if file.remark else "")
        if file.lines:
            yield code_block("\n".join(row for _, row in render_attributed_lines(file, full=False)))


def _step_blocks(step: StepReport) -> Iterator[str]:
    yield f"## {step.title}"
    if remarks := "; ".join(filter(None, (step.disposition, step.usage))):
        yield f"*{remarks}*"
    parts = {
        "Notes": "\n".join(step.notices),
        "Diagnosis": "\n".join(filter(None, (step.diagnosis, *(f"At fault: {each}" for each in step.targets)))),
        "Change": step.diff,
        "Refused": step.refusal,
        "Your decision": "\n".join(map(format_decision, step.decisions)),
    }
    for label, text in parts.items():
        if text:
            yield from (f"**{label}**", code_block(text, language="diff" if label == "Change" else "text"))
    if checks := step.checks:
        yield f"**Checks:** {code_span(checks.summary)}"
        yield from map(render_finding, checks.findings)
        yield from (f"**refused** {code_span(violation.reason)}" for violation in checks.violations)
    for call in step.calls:
        yield f"### Model call {code_span(format_model_call(call))}"
        yield from ("Prompt:", code_block(call.prompt), "Reply:", code_block(call.reply))
