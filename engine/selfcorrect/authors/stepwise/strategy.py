"""When attempts get nowhere, a stronger model or the next suspects have their turn.

Which move comes next: repair, redraft, or none.
"""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import takewhile

from selfcorrect.authors.base import Task
from selfcorrect.authors.stepwise.session import ModelSession
from selfcorrect.core.events import Notice
from selfcorrect.core.proposal import Attempt, AttemptHistory, AuthorExhausted, Candidate, Move, RepairTarget
from selfcorrect.core.verdict import Verdict

_NO_PROGRESS = AuthorExhausted("Repairing and redrafting both keep leading to the same failure.")
_NOISE = re.compile(
    r"0x[0-9a-fA-F]+|/tmp/[^\s'\"]+|\d+(?:\.\d+)? ?(?:ms|s|seconds)\b|\d\d:\d\d:\d\d(?:\.\d+)?|\d\.\d{7,}"
)


def failure_fingerprint(verdict: Verdict) -> Hashable:
    """Equal for failures that differ only in timings, temporary paths, addresses and line numbers."""
    findings = frozenset(
        (found.kind, found.test, found.file, _NOISE.sub("", found.message)) for found in verdict.findings
    )
    return findings, verdict.violations


def stalled_attempts(history: AttemptHistory) -> list[Attempt]:
    """The model's latest attempts, back to the last progress."""
    stalled = takewhile(lambda attempt: not attempt.improved, reversed(history.attempts[history.restart_index :]))
    return [attempt for attempt in stalled if attempt.proposal.author_kind == "model"][::-1]


def choose_move(history: AttemptHistory, *, is_small: bool) -> Move | AuthorExhausted:
    return _for_small_model(history) if is_small else _for_large_model(history)


def _for_small_model(history: AttemptHistory) -> Move | AuthorExhausted:
    """It can mend a crash. Shown a wrong answer of its own it only copies it, so each try is a new sample."""
    stalled, own = (
        stalled_attempts(history),
        [each for each in history.attempts if each.proposal.author_kind == "model"],
    )
    if len(stalled) > 2 and all(each.proposal.move == "redraft" and _is_copy(each, history) for each in stalled[-2:]):
        return _NO_PROGRESS
    has_tried = any(each.proposal.move == "repair" for each in stalled)
    is_own_answer = history.best.verdict.failure in ("assertion", "timeout") and any(
        each.proposal.move != "repair" for each in own
    )
    return "redraft" if has_tried or is_own_answer else "repair"


def _for_large_model(history: AttemptHistory) -> Move | AuthorExhausted:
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
        return _NO_PROGRESS
    # A redraft that fails in a new way, and no worse, is new material for a repair.
    return "repair" if last.proposal.tree is history.best.tree and len(redrafts) > 1 else "redraft"


def _is_repeat(attempt: Attempt, history: AttemptHistory) -> bool:
    seen: tuple[Candidate | Attempt, ...] = (history.start, *_before(attempt, history).attempts)
    return failure_fingerprint(attempt.verdict) in {failure_fingerprint(each.verdict) for each in seen}


def _is_copy(attempt: Attempt, history: AttemptHistory) -> bool:
    return _before(attempt, history).has_tried(attempt.proposal.tree)


def _before(attempt: Attempt, history: AttemptHistory) -> AttemptHistory:
    return replace(history, attempts=tuple(takewhile(lambda other: other is not attempt, history.attempts)))


_SUSPECTS_AT_ONCE = 3
_MAX_STALLS_PER_SUSPECTS = 3
_MAX_STALLS_PER_MODEL = 2


@dataclass
class Escalation:
    session: ModelSession
    escalated_at: int = 0
    """How many attempts came before the last change of model or of suspects."""
    _cleared: set[RepairTarget] = field(default_factory=set)

    def next_move(
        self, task: Task, history: AttemptHistory, ranking: Callable[[], list[RepairTarget]]
    ) -> Move | AuthorExhausted:
        settings = task.contract.policy.settings
        since = replace(history, restart_index=max(history.restart_index, self.escalated_at))
        move = choose_move(since, is_small=self.session.is_small)
        is_stuck, is_last = isinstance(move, AuthorExhausted), 0 < history.attempts_used == settings.max_attempts - 1
        is_stalled = is_stuck or len(stalled_attempts(since)) >= _MAX_STALLS_PER_SUSPECTS
        may_escalate = settings.escalate_model and not self.session.is_escalated
        if may_escalate and (is_stuck or is_last or len(stalled_attempts(history)) >= _MAX_STALLS_PER_MODEL):
            self.session.emit(Notice(f"Handing over to {settings.escalate_model} (--escalate-model)."))
            self.session.is_escalated = True
            self._cleared.clear()
        elif is_stalled and len(self._waiting(history, ranking())) > _SUSPECTS_AT_ONCE:
            self._cleared.update(self.current_suspects(history, ranking()))
        else:
            return move
        self.escalated_at = len(history.attempts)
        return "repair"

    def current_suspects(self, history: AttemptHistory, ranked: list[RepairTarget]) -> list[RepairTarget]:
        return self._waiting(history, ranked)[:_SUSPECTS_AT_ONCE]

    def _waiting(self, history: AttemptHistory, ranked: list[RepairTarget]) -> list[RepairTarget]:
        """Without those that have had their turn since the last progress."""
        if not stalled_attempts(history):
            self._cleared.clear()
        return [each for each in ranked if each not in self._cleared] or ranked
