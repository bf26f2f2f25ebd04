"""From the stream of events to one chapter for each attempt."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from selfcorrect.core.events import Decided, Diagnosed, Event, Judged, Notice, Planned, Proposed, Replied, Searched
from selfcorrect.report.story import MODEL_TESTS, SEARCH, SEARCH_TITLE, Chapter, Checks

_MOST_FINDINGS = 20
_UNFINISHED = Chapter(move="unfinished", title="Work that led to no attempt")


def chapters_of(events: Iterable[Event], kept: Collection[int]) -> tuple[Chapter, ...]:
    """Calls, diagnoses and notices come before the proposal that they lead to; verdicts and decisions after it."""
    chapters, ahead = [Chapter(move="found", title="The project as found", attempt=0)], _UNFINISHED
    for event in events:
        match event:
            case Replied():
                ahead = replace(ahead, calls=(*ahead.calls, event))
            case Diagnosed(cause, targets):
                ahead = replace(ahead, diagnosis=cause or None, targets=targets)
            case Planned(files):
                ahead = replace(ahead, notices=(*ahead.notices, f"Plan: {', '.join(files)}"))
            case Searched():
                ahead = replace(ahead, notices=(*ahead.notices, str(event)), move=SEARCH)
            case Notice(text) if ahead.calls or ahead.move == SEARCH:
                ahead = replace(ahead, notices=(*ahead.notices, text))
            case Notice(text):
                chapters[-1] = replace(chapters[-1], notices=(*chapters[-1].notices, text))
            case Proposed():
                chapters.append(_proposed(ahead, event, chapters, event.attempt in kept))
                ahead = _UNFINISHED
            case Decided():
                chapters[-1] = replace(chapters[-1], decisions=(*chapters[-1].decisions, event))
            case Judged(attempt):  # an earlier attempt is judged again when a model's test is revised
                chapters = [
                    replace(each, checks=_checks(event)) if each.attempt == attempt else each for each in chapters
                ]
    return (*chapters, replace(ahead, move=_UNFINISHED.move)) if ahead != _UNFINISHED else tuple(chapters)


def _proposed(ahead: Chapter, event: Proposed, earlier: list[Chapter], kept: bool) -> Chapter:
    chapter = replace(ahead, move=event.move, diff=event.diff, refusal=event.refusal)
    if not event.attempt:
        return replace(chapter, title="The model's tests", author=MODEL_TESTS)
    chapter = replace(chapter, attempt=event.attempt, builds_on=event.builds_on, kept=kept)
    if event.move == "search":
        return replace(chapter, title=SEARCH_TITLE, author=SEARCH)
    drafted = any(each.author == "first draft" for each in earlier)
    author = "first draft" if event.attempt == 1 and event.move == "draft" else f"fix {event.attempt - drafted}"
    title = f"Attempt {event.attempt}: {author}" + ("" if author == "first draft" else f" ({event.move})")
    return replace(chapter, title=title, author=author)


def _checks(event: Judged) -> Checks:
    verdict = event.verdict
    counts = verdict.counts
    return Checks(
        verdict.summary,
        verdict.passed,
        counts.passed,
        counts.passed + (verdict.unmet or counts.failed + counts.errors),
        verdict.failure,
        tuple(finding for finding in verdict.findings if finding.kind != "no-tests")[:_MOST_FINDINGS],
        verdict.violations[:_MOST_FINDINGS],
        round(event.seconds, 3),
    )
