"""A run's story as Markdown. Whatever a model, a program or a file's name can choose stands in spans or fences."""

from collections.abc import Iterator

from selfcorrect.report.markdown import failure_block, fenced, span
from selfcorrect.report.story import Chapter, Story, call_in_words, decision_in_words
from selfcorrect.report.story_terminal import authored_rows, plot_rows


def story_markdown(story: Story) -> str:
    return "\n\n".join(_blocks(story)) + "\n"


def _blocks(story: Story) -> Iterator[str]:
    summary = story.summary
    yield f"# selfcorrect: {summary.state}"
    yield fenced("\n".join((summary.message, *summary.notes)))
    yield "\n".join(f"- **{label}:** {span(value)}" for label, value in summary.facts.items())
    if summary.goal:
        yield from ("## Task", fenced(summary.goal))
    if story.measured:
        yield from ("## Tests passing", fenced("\n".join(plot_rows(story))))
    for chapter in story.chapters:
        yield from _chapter(chapter)
    if story.files:
        yield "## Who wrote each line"
    for file in story.files:
        yield f"### {span(file.path)}" + (f" ({file.remark})" if file.remark else "")
        if file.lines:
            yield fenced("\n".join(row for _, row in authored_rows(file, full=False)))


def _chapter(chapter: Chapter) -> Iterator[str]:
    yield f"## {chapter.title}"
    if remarks := "; ".join(filter(None, (chapter.standing, chapter.effort))):
        yield f"*{remarks}*"
    parts = {
        "Notes": "\n".join(chapter.notices),
        "Diagnosis": "\n".join(filter(None, (chapter.diagnosis, *(f"At fault: {each}" for each in chapter.targets)))),
        "Change": chapter.diff,
        "Refused": chapter.refusal,
        "Your decision": "\n".join(map(decision_in_words, chapter.decisions)),
    }
    for label, text in parts.items():
        if text:
            yield from (f"**{label}**", fenced(text, language="diff" if label == "Change" else "text"))
    if checks := chapter.checks:
        yield f"**Checks:** {span(checks.summary)}"
        yield from map(failure_block, checks.findings)
        yield from (f"**refused** {span(violation.reason)}" for violation in checks.violations)
    for call in chapter.calls:
        yield f"### Model call {span(call_in_words(call))}"
        yield from ("Prompt:", fenced(call.prompt), "Reply:", fenced(call.reply))
