"""A run's story as one page that needs no script and fetches nothing."""

from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from selfcorrect.report.run_report import (
    AUTHOR_MODEL_TESTS,
    AUTHOR_USER,
    CheckSummary,
    RunReport,
    StepReport,
    fold_unchanged_lines,
    format_decision,
    format_model_call,
)
from selfcorrect.report.terminal import EVIDENCE_DESCRIPTIONS

_FIX_COLOURS = 3
_DIFF_KINDS = (("+++ ", "file"), ("--- ", "file"), ("+", "added"), ("-", "removed"), ("@@", "hunk"))


@dataclass(frozen=True)
class _Column:
    """Heights are in per cent of the plot."""

    anchor: int
    chapter: StepReport
    checks: CheckSummary | None
    height: float
    filled: float


def render_run_html(story: RunReport) -> str:
    environment = Environment(
        loader=PackageLoader("selfcorrect.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"colour": _colour, "diff_kind": _diff_kind, "passages": fold_unchanged_lines}
    environment.filters |= {"call_in_words": format_model_call, "decision_in_words": format_decision}
    return environment.get_template("story.html.j2").render(
        story=story,
        run=story.summary,
        columns=_columns(story),
        evidence=EVIDENCE_DESCRIPTIONS,
        anchors={step.author: index for index, step in enumerate(story.steps) if step.author},
    )


def _columns(story: RunReport) -> list[_Column]:
    """An attempt that was never run keeps its place, so that the gap shows."""
    if not (most := max((checks.total for _, checks in story.steps_with_tests), default=0)):
        return []
    columns = []
    for index, step in enumerate(story.steps):
        if checks := step.checks if step.checks and step.checks.total else None:
            height, filled = 100 * checks.total / most, 100 * checks.passing / checks.total
            columns.append(_Column(index, step, checks, round(height, 1), round(filled, 1)))
        elif step.attempt:
            columns.append(_Column(index, step, None, 0, 0))
    return columns


def _colour(author: str) -> str:
    if author.startswith("fix "):
        return f"by-fix{int(author.removeprefix('fix ')) % _FIX_COLOURS}"
    return {AUTHOR_USER: "by-user", AUTHOR_MODEL_TESTS: "by-tests"}.get(author, "by-draft")


def _diff_kind(line: str) -> str:
    return next((kind for start, kind in _DIFF_KINDS if line.startswith(start)), "same")
