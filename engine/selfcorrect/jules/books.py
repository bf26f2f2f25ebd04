"""The state and the log, kept together."""

import secrets
from dataclasses import dataclass

from selfcorrect.gate.remote.patience import Clock
from selfcorrect.jules.folder import Folder
from selfcorrect.jules.log import Log
from selfcorrect.jules.state import Pause, State


@dataclass
class Books:
    folder: Folder
    state: State
    log: Log
    clock: Clock

    def save(self) -> None:
        self.folder.save(self.state)

    def note(self, event: str, message: str, error: Exception | None = None, *, alert: bool = False) -> None:
        agent = self.state.agent
        about = (agent.number, agent.session, agent.pr) if agent else (None, None, None)
        self.log.write(event, message, about, error, alert)

    def record(self, event: str, message: str, error: Exception | None = None, *, alert: bool = False) -> None:
        """For an event that changed the state."""
        self.save()
        self.note(event, message, error, alert=alert)

    def pause(self, cause: str, message: str) -> None:
        """The loop raises the alert, as it does when it starts and finds a pause."""
        time, line = self.clock.now(), self.log.line(message)
        self.state.pause, self.state.wait = Pause(id=secrets.token_hex(8), time=time, cause=cause, message=line), None
        self.save()
