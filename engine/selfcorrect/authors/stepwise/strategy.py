"""The choice of the next move: repair, redraft, turn to other suspects, escalate to a stronger model, or give up."""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import takewhile

from selfcorrect.authors.base import Task
from selfcorrect.authors.stepwise.session import ModelSession
from selfcorrect.core.events import Notice
from selfcorrect.core.proposal import Attempt, AttemptHistory, AuthorExhausted, Move, RepairTarget
from selfcorrect.core.verdict import Verdict

_NO_PROGRESS = AuthorExhausted("Repairing and redrafting both keep leading to the same failure.")
_VOLATILE_TEXT = re.compile(
    r"0x[0-9a-fA-F]+|/tmp/[^\s'\"]+|\d+(?:\.\d+)? ?(?:ms|s|seconds)\b|\d\d:\d\d:\d\d(?:\.\d+)?|\d\.\d{7,}"
)

_SUSPECTS_AT_ONCE = 3
_MAX_STALLS_PER_SUSPECTS = 3
_MAX_STALLS_PER_MODEL = 2


@dataclass
class Escalation:
    """Switches to a stronger model, or to the next suspects, when attempts stop making progress."""

    session: ModelSession
    escalated_at: int = 0
    """How many attempts came before the last change of model or of suspects."""
    _tried_suspects: set[RepairTarget] = field(default_factory=set)

    def next_move(
        self, task: Task, history: AttemptHistory, rank_suspects: Callable[[], list[RepairTarget]]
    ) -> Move | AuthorExhausted:
        """Return the next move, after switching model or suspects if that is due.

        `rank_suspects` is called only if needed, since it may run all the tests.
        """
        settings = task.contract.policy.settings
        recent = replace(history, restart_index=max(history.restart_index, self.escalated_at))
        move = choose_move(recent, is_small=self.session.is_small)
        is_stuck = isinstance(move, AuthorExhausted)
        is_last_attempt = 0 < history.attempts_used == settings.max_attempts - 1
        is_stalled = is_stuck or len(stalled_attempts(recent)) >= _MAX_STALLS_PER_SUSPECTS
        may_escalate = settings.escalate_model and not self.session.is_escalated
        if may_escalate and (is_stuck or is_last_attempt or len(stalled_attempts(history)) >= _MAX_STALLS_PER_MODEL):
            self.session.emit(Notice(f"Handing over to {settings.escalate_model} (--escalate-model)."))
            self.session.is_escalated = True
            self._tried_suspects.clear()
        elif is_stalled and len(self._untried_suspects(history, rank_suspects())) > _SUSPECTS_AT_ONCE:
            self._tried_suspects.update(self.current_suspects(history, rank_suspects()))
        else:
            return move
        self.escalated_at = len(history.attempts)
        return "repair"

    def current_suspects(self, history: AttemptHistory, ranked: list[RepairTarget]) -> list[RepairTarget]:
        """Return the few suspects to work on now."""
        return self._untried_suspects(history, ranked)[:_SUSPECTS_AT_ONCE]

    def _untried_suspects(self, history: AttemptHistory, ranked: list[RepairTarget]) -> list[RepairTarget]:
        """Return the suspects that were not tried since the last progress, or all of them if none is left."""
        if not stalled_attempts(history):
            self._tried_suspects.clear()
        return [suspect for suspect in ranked if suspect not in self._tried_suspects] or ranked


def choose_move(history: AttemptHistory, *, is_small: bool) -> Move | AuthorExhausted:
    """Return whether to repair or redraft next, or `AuthorExhausted` if neither is likely to help."""
    return _choose_for_small_model(history) if is_small else _choose_for_large_model(history)


def failure_fingerprint(verdict: Verdict) -> Hashable:
    """Return a key that is equal for failures that differ only in timings, temporary paths, addresses and lines."""
    findings = frozenset(
        (finding.kind, finding.test, finding.file, _VOLATILE_TEXT.sub("", finding.message))
        for finding in verdict.findings
    )
    return findings, verdict.violations


def stalled_attempts(history: AttemptHistory) -> list[Attempt]:
    """Return the model's attempts since the last one that made progress, the oldest first."""
    stalled = takewhile(lambda attempt: not attempt.improved, reversed(history.attempts[history.restart_index :]))
    return [attempt for attempt in stalled if attempt.proposal.author_kind == "model"][::-1]


def _choose_for_small_model(history: AttemptHistory) -> Move | AuthorExhausted:
    """Repair a crash, but redraft a wrong answer: a small model that is shown its own wrong answer copies it."""
    stalled = stalled_attempts(history)
    if len(stalled) > 2 and all(
        attempt.proposal.move == "redraft" and _repeats_code(attempt, history) for attempt in stalled[-2:]
    ):
        return _NO_PROGRESS
    if any(attempt.proposal.move == "repair" for attempt in stalled):
        return "redraft"
    has_drafted = any(
        attempt.proposal.author_kind == "model" and attempt.proposal.move != "repair" for attempt in history.attempts
    )
    is_wrong_answer = history.best.verdict.failure in ("assertion", "timeout")
    return "redraft" if has_drafted and is_wrong_answer else "repair"


def _choose_for_large_model(history: AttemptHistory) -> Move | AuthorExhausted:
    """Repair while that makes progress, and redraft after a repair that makes none."""
    stalled = stalled_attempts(history)
    moves = [attempt.proposal.move for attempt in stalled]
    if "repair" not in moves:
        return "repair"
    last = stalled[-1]
    if last.proposal.move == "repair":
        was_refused = last.proposal.refusal or last.verdict.violations
        # The model is told why its reply was refused, so it gets a second try at the same move.
        return "repair" if was_refused and moves.count("repair") == 1 else "redraft"
    redrafts = list(takewhile(lambda attempt: attempt.proposal.move == "redraft", reversed(stalled)))
    if len(redrafts) > 1 and all(_repeats_failure(attempt, history) for attempt in redrafts[:2]):
        return _NO_PROGRESS
    # A redraft that fails in a new way, and no worse, is new material for a repair.
    return "repair" if last.proposal.tree is history.best.tree and len(redrafts) > 1 else "redraft"


def _repeats_failure(attempt: Attempt, history: AttemptHistory) -> bool:
    earlier_attempts = _history_before(attempt, history).attempts
    verdicts = [history.start.verdict, *(earlier.verdict for earlier in earlier_attempts)]
    return failure_fingerprint(attempt.verdict) in set(map(failure_fingerprint, verdicts))


def _repeats_code(attempt: Attempt, history: AttemptHistory) -> bool:
    return _history_before(attempt, history).has_tried(attempt.proposal.tree)


def _history_before(attempt: Attempt, history: AttemptHistory) -> AttemptHistory:
    return replace(history, attempts=tuple(takewhile(lambda other: other is not attempt, history.attempts)))
