"""When attempts get nowhere, a stronger model or the next suspects have their turn."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from selfcorrect.authors.base import Task
from selfcorrect.authors.model.session import Session
from selfcorrect.authors.model.strategy import next_move, stalled_attempts
from selfcorrect.core.events import Notice
from selfcorrect.core.proposal import Exhausted, History, Move, Target

_SUSPECTS_AT_ONCE = 3
_PATIENCE_WITH_SUSPECTS = 3
_PATIENCE_WITH_MODEL = 2


@dataclass
class Turns:
    session: Session
    turned_at: int = 0
    """How many attempts came before the last change of model or of suspects."""
    _cleared: set[Target] = field(default_factory=set)

    def next_move(self, task: Task, history: History, ranking: Callable[[], list[Target]]) -> Move | Exhausted:
        settings = task.contract.policy.settings
        since = replace(history, fresh_start=max(history.fresh_start, self.turned_at))
        move = next_move(since, is_small=self.session.is_small)
        is_stuck, is_last = isinstance(move, Exhausted), 0 < history.spent == settings.max_attempts - 1
        is_stalled = is_stuck or len(stalled_attempts(since)) >= _PATIENCE_WITH_SUSPECTS
        may_escalate = settings.escalate_model and not self.session.is_escalated
        if may_escalate and (is_stuck or is_last or len(stalled_attempts(history)) >= _PATIENCE_WITH_MODEL):
            self.session.emit(Notice(f"Handing over to {settings.escalate_model} (--escalate-model)."))
            self.session.is_escalated = True
            self._cleared.clear()
        elif is_stalled and len(self._waiting(history, ranking())) > _SUSPECTS_AT_ONCE:
            self._cleared.update(self.suspects(history, ranking()))
        else:
            return move
        self.turned_at = len(history.attempts)
        return "repair"

    def suspects(self, history: History, ranked: list[Target]) -> list[Target]:
        return self._waiting(history, ranked)[:_SUSPECTS_AT_ONCE]

    def _waiting(self, history: History, ranked: list[Target]) -> list[Target]:
        """Without those that have had their turn since the last progress."""
        if not stalled_attempts(history):
            self._cleared.clear()
        return [each for each in ranked if each not in self._cleared] or ranked
