"""Which move comes next: repair, redraft, or none."""

import re
from collections.abc import Hashable
from dataclasses import replace
from itertools import takewhile

from selfcorrect.core.proposal import Attempt, Candidate, Exhausted, History, Move
from selfcorrect.core.verdict import Verdict

_IN_CIRCLES = Exhausted("Repairing and redrafting both keep leading to the same failure.")
_NOISE = re.compile(
    r"0x[0-9a-fA-F]+|/tmp/[^\s'\"]+|\d+(?:\.\d+)? ?(?:ms|s|seconds)\b|\d\d:\d\d:\d\d(?:\.\d+)?|\d\.\d{7,}"
)


def fingerprint(verdict: Verdict) -> Hashable:
    """Equal for failures that differ only in timings, temporary paths, addresses and line numbers."""
    findings = frozenset(
        (found.kind, found.test, found.file, _NOISE.sub("", found.message)) for found in verdict.findings
    )
    return findings, verdict.violations


def stalled_attempts(history: History) -> list[Attempt]:
    """The model's latest attempts, back to the last progress."""
    stalled = takewhile(lambda attempt: not attempt.improved, reversed(history.attempts[history.fresh_start :]))
    return [attempt for attempt in stalled if attempt.proposal.maker == "model"][::-1]


def next_move(history: History, *, is_small: bool) -> Move | Exhausted:
    return _for_small_model(history) if is_small else _for_large_model(history)


def _for_small_model(history: History) -> Move | Exhausted:
    """It can mend a crash. Shown a wrong answer of its own it only copies it, so each try is a new sample."""
    stalled, own = stalled_attempts(history), [each for each in history.attempts if each.proposal.maker == "model"]
    if len(stalled) > 2 and all(each.proposal.move == "redraft" and _is_copy(each, history) for each in stalled[-2:]):
        return _IN_CIRCLES
    has_tried = any(each.proposal.move == "repair" for each in stalled)
    is_own_answer = history.best.verdict.failure in ("assertion", "timeout") and any(
        each.proposal.move != "repair" for each in own
    )
    return "redraft" if has_tried or is_own_answer else "repair"


def _for_large_model(history: History) -> Move | Exhausted:
    """Repairs while they help. One that gets nowhere is followed by a redraft."""
    stalled = stalled_attempts(history)
    moves = [attempt.proposal.move for attempt in stalled]
    if "repair" not in moves:
        return "repair"
    last = stalled[-1]
    if last.proposal.move == "repair":
        was_refused = last.proposal.refusal or last.verdict.violations
        # Told what was wrong with its reply, a model deserves a second go at the same move.
        return "repair" if was_refused and moves.count("repair") == 1 else "redraft"
    redrafts = list(takewhile(lambda attempt: attempt.proposal.move == "redraft", reversed(stalled)))
    if len(redrafts) > 1 and all(_is_repeat(each, history) for each in redrafts[:2]):
        return _IN_CIRCLES
    # A redraft that fails in a new way, and no worse, is new material for a repair.
    return "repair" if last.proposal.tree is history.best.tree and len(redrafts) > 1 else "redraft"


def _is_repeat(attempt: Attempt, history: History) -> bool:
    seen: tuple[Candidate | Attempt, ...] = (history.start, *_before(attempt, history).attempts)
    return fingerprint(attempt.verdict) in {fingerprint(each.verdict) for each in seen}


def _is_copy(attempt: Attempt, history: History) -> bool:
    return _before(attempt, history).has_tried(attempt.proposal.tree)


def _before(attempt: Attempt, history: History) -> History:
    return replace(history, attempts=tuple(takewhile(lambda other: other is not attempt, history.attempts)))
