"""Which move comes next: repair, redraft, or none."""

import re
from collections.abc import Hashable
from itertools import takewhile

from selfcorrect.core.proposal import Attempt, Exhausted, History, Move
from selfcorrect.core.verdict import Verdict

_NOISE = re.compile(
    r"0x[0-9a-fA-F]+|/tmp/[^\s'\"]+|\d+(?:\.\d+)? ?(?:ms|s|seconds)\b|\d\d:\d\d:\d\d(?:\.\d+)?|\d\.\d{7,}"
)


def fingerprint(verdict: Verdict) -> Hashable:
    """Equal for failures that differ only in timings, temporary paths, addresses and line numbers."""
    findings = frozenset(
        (found.kind, found.test, found.file, _NOISE.sub("", found.message)) for found in verdict.findings
    )
    return findings, verdict.violations


def next_move(history: History) -> Move | Exhausted:
    """A small model copies the code that it is shown, so a repair that gets nowhere is followed by a redraft."""
    stalled = list(takewhile(lambda attempt: not attempt.improved, reversed(history.attempts[history.fresh_start :])))[
        ::-1
    ]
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
        return Exhausted("Repairing and redrafting both keep leading to the same failure.")
    # A redraft that fails in a new way, and no worse, is new material for a repair.
    return "repair" if last.proposal.tree is history.best.tree and len(redrafts) > 1 else "redraft"


def _is_repeat(attempt: Attempt, history: History) -> bool:
    earlier = takewhile(lambda other: other is not attempt, history.attempts)
    seen = {fingerprint(history.start.verdict), *(fingerprint(other.verdict) for other in earlier)}
    return fingerprint(attempt.verdict) in seen
