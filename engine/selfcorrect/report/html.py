"""A run's story as one page that needs no script and fetches nothing."""

from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from selfcorrect.report.authorship import passages
from selfcorrect.report.story import MODEL_TESTS, USER, Chapter, Checks, Story, call_in_words, decision_in_words
from selfcorrect.report.terminal import EVIDENCE_IN_WORDS

_FIX_COLOURS = 3
_DIFF_KINDS = (("+++ ", "file"), ("--- ", "file"), ("+", "added"), ("-", "removed"), ("@@", "hunk"))


@dataclass(frozen=True)
class _Column:
    """Heights are in per cent of the plot."""

    anchor: int
    chapter: Chapter
    checks: Checks | None
    height: float
    filled: float


def story_html(story: Story) -> str:
    environment = Environment(
        loader=PackageLoader("selfcorrect.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"colour": _colour, "diff_kind": _diff_kind, "passages": passages}
    environment.filters |= {"call_in_words": call_in_words, "decision_in_words": decision_in_words}
    return environment.get_template("story.html.j2").render(
        story=story,
        run=story.summary,
        columns=_columns(story),
        evidence=EVIDENCE_IN_WORDS,
        anchors={chapter.author: index for index, chapter in enumerate(story.chapters) if chapter.author},
    )


def _columns(story: Story) -> list[_Column]:
    """An attempt that was never run keeps its place, so that the gap shows."""
    if not (most := max((checks.total for _, checks in story.measured), default=0)):
        return []
    columns = []
    for index, chapter in enumerate(story.chapters):
        if checks := chapter.checks if chapter.checks and chapter.checks.total else None:
            height, filled = 100 * checks.total / most, 100 * checks.passing / checks.total
            columns.append(_Column(index, chapter, checks, round(height, 1), round(filled, 1)))
        elif chapter.attempt:
            columns.append(_Column(index, chapter, None, 0, 0))
    return columns


def _colour(author: str) -> str:
    if author.startswith("fix "):
        return f"by-fix{int(author.removeprefix('fix ')) % _FIX_COLOURS}"
    return {USER: "by-user", MODEL_TESTS: "by-tests"}.get(author, "by-draft")


def _diff_kind(line: str) -> str:
    return next((kind for start, kind in _DIFF_KINDS if line.startswith(start)), "same")
