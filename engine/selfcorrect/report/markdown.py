"""A result as a comment on a pull request. Whatever a branch can choose stands in code spans or fences, as text."""

import re
from collections.abc import Iterator, Sequence

from selfcorrect.core.redaction import shown
from selfcorrect.core.result import Result
from selfcorrect.core.text import clip
from selfcorrect.core.verdict import Finding
from selfcorrect.report.terminal import EVIDENCE_IN_WORDS

MAX_BYTES = 60_000
_MOST_CHARACTERS = 65_000  # GitHub takes 65,536
_MOST_ITEMS = 20
_CUT = "*The report was cut here. `--junit` has every case.*"


def markdown_report(result: Result, max_bytes: int = MAX_BYTES) -> str:
    """Cut between blocks only, so that no fence stays open."""
    kept: list[str] = []
    room = max_bytes - len(_CUT) - 1
    for block in _blocks(result):
        room -= len(block.encode()) + 2
        if room < 0:
            kept.append(_CUT)
            break
        kept.append(block)
    return "\n\n".join(kept) + "\n"


def pull_request_comment(report: str, outcome: str) -> str:
    """Jules obeys its name even inside a fence, so that is broken up."""
    text = f"{report}\n{fenced(outcome, 1000)}\n" if outcome else report
    return re.sub(r"(?i)@(?=(?:google-labs-)?jules)", "@\N{WORD JOINER}", text)[:_MOST_CHARACTERS]


def _blocks(result: Result) -> Iterator[str]:
    verdict = result.verdict
    yield f"## selfcorrect: {result.status}"
    yield fenced(result.message, 1000)
    if result.status == "unverified":
        yield "The checks are green, but they do not show that the request is done. This is not a pass."
    facts = {
        "Merge": result.head and result.base and f"{span(result.head[:12])} onto {span(result.base[:12])}",
        "Evidence" if result.passed else "Checked by": result.evidence and EVIDENCE_IN_WORDS[result.evidence],
        "Sandbox": result.sandbox,
    }
    if any(facts.values()):
        yield "\n".join(f"- **{label}:** {value}" for label, value in facts.items() if value)
    yield from _section("New packages", result.new_packages)
    yield from _section("Conflicts", result.conflicts)
    yield from _section("Refused", [violation.reason for violation in verdict.violations])
    if findings := [finding for finding in verdict.findings if finding.kind != "no-tests"]:
        yield f"### Failures ({len(findings):,})"
        yield from map(failure_block, findings[:_MOST_ITEMS])
        yield from _more(findings)
    yield from _section("Tests dropped or skipped", result.dropped_tests)
    yield from _section("Tests rewritten", result.rewritten_tests)
    yield from _section("Failing on the base too", result.preexisting_failures)
    yield from _section("Notes", result.notes)


def _section(title: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        yield f"### {title} ({len(items):,})"
        yield "\n".join(f"- {span(item)}" for item in items[:_MOST_ITEMS])
        yield from _more(items)


def _more(items: Sequence[object]) -> Iterator[str]:
    if len(items) > _MOST_ITEMS:
        yield f"... and {len(items) - _MOST_ITEMS:,} more."


def failure_block(finding: Finding) -> str:
    where = " at ".join(map(span, dict.fromkeys(filter(None, (finding.test, finding.place)))))
    text = "\n\n".join(dict.fromkeys(filter(None, (finding.headline, finding.hint, finding.detail))))
    return f"**{finding.kind}** {where}".rstrip() + f"\n\n{fenced(text, 2000)}"


def span(text: str) -> str:
    text = clip(" ".join(_fenceable(text).split()), 400)
    ticks = _ticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def fenced(text: str, limit: int | None = None, language: str = "text") -> str:
    text = _fenceable(text).strip("\n")
    text = clip(text, limit) if limit else text
    ticks = _ticks(text, 3)
    return f"{ticks}{language}\n{text}\n{ticks}"


def _fenceable(text: str) -> str:
    """Long runs of backticks are broken up, since parsers count only so many in a delimiter."""
    return re.sub("`{20}(?=`)", r"\g<0> ", shown(text))


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
