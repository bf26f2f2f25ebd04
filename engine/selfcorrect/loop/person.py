"""The person's say in a run."""

from dataclasses import asdict, dataclass

from selfcorrect.core.budget import Halt
from selfcorrect.core.events import Decided, Emit
from selfcorrect.core.steering import Decider, Decision, Journal
from selfcorrect_prompts import render


@dataclass
class Person:
    decider: Decider | None
    confirms: bool
    journal: Journal
    emit: Emit
    hints: tuple[str, ...] = ()

    def objection(self, attempt: int) -> str | None:
        """Why the change that was just shown may not run, in words for its author."""
        if recorded := self.journal.recall(question := f"confirm {attempt}"):
            decision = Decision(**recorded)
        else:
            decision = self.decider.confirm() if self.decider and self.confirms else Decision("accept")
            if decision.action == "stop":
                raise Halt("interrupted", "Stopped, as you asked.")
            self.journal.note(question, asdict(decision))
        if self.confirms or decision.action != "accept":
            self._heed(attempt, decision)
        return None if decision.action == "accept" else render("refusals", reason="person")

    def gives_hint(self, attempt: int, reason: str) -> bool:
        if recorded := self.journal.recall(question := f"hint {attempt}"):
            decision = Decision(**recorded)
        elif self.decider and (hint := self.decider.hint(reason)):
            self.journal.note(question, asdict(decision := Decision("accept", hint)))
        else:
            return False
        self._heed(attempt, decision, action="hint")
        return True

    def _heed(self, attempt: int, decision: Decision, action: str | None = None) -> None:
        self.hints += (decision.hint,) if decision.hint else ()
        self.emit(Decided(attempt, action or decision.action, decision.hint))
