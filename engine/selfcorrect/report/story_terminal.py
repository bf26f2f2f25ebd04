"""Runs and their stories on a terminal."""

from collections.abc import Iterator, Sequence

from rich.table import Table
from rich.text import Text

from selfcorrect.core.text import plural
from selfcorrect.report.authorship import passages
from selfcorrect.report.story import USER, AuthoredFile, Chapter, Story, Summary, call_in_words, decision_in_words
from selfcorrect.report.terminal import diff_lines, problem_lines, status_colour

_BAR = 24
_EXCERPT = 6


def runs_table(runs: Sequence[Summary]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("Run", no_wrap=True)
    table.add_column("Outcome", no_wrap=True)
    table.add_column("Attempts", justify="right", no_wrap=True)
    table.add_column("Files", justify="right", no_wrap=True)
    table.add_column("Task", overflow="fold")
    for run in runs:
        task = f"{run.command}: {run.title}" + (f" (on {run.branch})" if run.branch else "")
        table.add_row(
            Text(run.run), Text(run.state, _colour(run)), str(run.attempts), str(len(run.changed)), Text(task)
        )
    return table


def story_lines(story: Story, *, full: bool) -> Iterator[Text]:
    summary = story.summary
    yield Text(summary.title, "bold")
    yield Text.assemble((f"{summary.state.upper()} ", f"bold {_colour(summary)}"), summary.message)
    for label, value in (*summary.facts.items(), *(("Note", note) for note in summary.notes)):
        yield Text.assemble((f"{label:<12}", "dim"), value)
    if story.measured:
        yield from _heading("Tests passing")
        yield from (Text(f"  {row}") for row in plot_rows(story))
    for chapter in story.chapters:
        yield from _heading(chapter.title, chapter.standing, chapter.effort)
        yield from _chapter(chapter, full)
    for file in story.files:
        yield from _heading(f"Who wrote {file.path}", file.remark)
        yield from (Text(f"  {row}", "" if is_new else "dim") for is_new, row in authored_rows(file, full=full))


def plot_rows(story: Story) -> Iterator[str]:
    """In ASCII, which every code page has."""
    for chapter, checks in story.measured:
        bar = "#" * (_BAR * checks.passing // checks.total)
        yield f"{chapter.label:<10} {bar:.<{_BAR}} {checks.passing} of {checks.total}  {chapter.standing}".rstrip()


def authored_rows(file: AuthoredFile, *, full: bool) -> Iterator[tuple[bool, str]]:
    """Each row, and whether the run wrote it."""
    width = max((len(line.author) for line in file.lines), default=0)
    for is_folded, lines in passages(file.lines):
        if is_folded and not full:
            yield False, f"{USER:<{width}}  ... {plural(len(lines), 'line')}"
        else:
            yield from (
                (line.author != USER, f"{line.author:<{width}} {line.number:>4} | {line.text}") for line in lines
            )


def _heading(title: str, *remarks: str) -> Iterator[Text]:
    yield Text()
    yield Text.assemble((title, "bold"), *((f"  {remark}", "dim") for remark in remarks if remark))


def _chapter(chapter: Chapter, full: bool) -> Iterator[Text]:
    yield from (Text(f"  {notice}", "dim") for notice in chapter.notices)
    for call in chapter.calls:
        yield Text(f"  {call_in_words(call)}", "cyan")
        yield from _quoted("prompt", call.prompt, full)
        yield from _quoted("reply", call.reply, full)
    if chapter.diagnosis:
        yield Text.assemble(("  Diagnosis: ", "bold magenta"), chapter.diagnosis)
    if chapter.targets:
        yield Text(f"  At fault: {', '.join(chapter.targets)}", "magenta")
    yield from diff_lines(chapter.diff, whole=full)
    if chapter.refusal:
        yield Text(f"  Refused: {chapter.refusal.splitlines()[0]}", "yellow")
    elif chapter.attempt and not chapter.diff:
        yield Text("  It changes nothing.", "yellow")
    if checks := chapter.checks:
        yield Text.assemble(("  Checks: ", "bold"), (checks.summary, "green" if checks.passed else "red"))
        yield from problem_lines(checks.findings, checks.violations, most=20 if full else 5)
    yield from (Text(f"  {decision_in_words(decision)}", "bold cyan") for decision in chapter.decisions)


def _quoted(label: str, text: str, full: bool) -> Iterator[Text]:
    lines = text.strip("\n").split("\n")
    if not full and len(lines) > _EXCERPT:
        lines[_EXCERPT - 1 :] = [f"... and {len(lines) - _EXCERPT + 1:,} more lines (--full)"]
    for number, line in enumerate(lines):
        yield Text(f"    {'' if number else label:<6} | {line}", "dim")


def _colour(run: Summary) -> str:
    return "dim" if run.undone else status_colour(run.outcome)
