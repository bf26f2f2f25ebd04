"""The loop. Each step starts from the stored state, so a restart is only the next step."""

import secrets
from dataclasses import dataclass

from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.jules_settings import JulesSettings
from selfcorrect.gate.remote.errors import NeedsPerson, Unavailable
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.jules.books import Books
from selfcorrect.jules.log import timestamp
from selfcorrect.jules.settling import Settler
from selfcorrect.jules.spawning import Spawner
from selfcorrect.jules.state import Agent, Wait
from selfcorrect.jules.watching import Watcher

_ALERT_AT_OUTAGE = 3
_LONGEST_OUTAGE = 24
"""Both in cooldowns."""


@dataclass
class Loop:
    spawner: Spawner
    watcher: Watcher
    settler: Settler
    base: str
    books: Books
    table: JulesSettings
    patience: Patience
    _setbacks: int = 0

    def run(self) -> None:
        """Until it is paused, or has had its sessions."""
        state = self.books.state
        while not state.pause and (state.agent or not state.max_sessions or state.sessions < state.max_sessions):
            self.patience.shutdown.check()
            if state.wait:
                self.patience.sleep(state.wait.until - self.patience.now())
                state.wait = None
                self.books.save()
            try:
                self._step()
            except NeedsPerson as error:
                self.books.pause(error.cause, str(error))
            except EnvironmentFailure as error:
                self._ride_out(error)
            else:
                self._setbacks = 0

    def _step(self) -> None:
        state = self.books.state
        state.agent = agent = state.agent or self._next_agent()
        before = agent.model_copy(deep=True)
        match agent.phase:
            case "starting":
                if agent.sent is None:  # the old ones may be what it was paused for
                    agent.prompt, agent.base = self.table.prompt, self.base
                self.spawner.step(agent)
            case "working" | "revising":
                self.watcher.step(agent)
            case "validating":
                self.settler.judge(agent)
            case _:
                self.settler.finish(agent)
        if agent != before:
            self.books.save()

    def _next_agent(self) -> Agent:
        number, now = sum(self.books.state.totals.values()) + 1, self.patience.now()
        return Agent(number=number, marker=secrets.token_hex(6), prompt=self.table.prompt, base=self.base, started=now)

    def _ride_out(self, error: EnvironmentFailure) -> None:
        """The step is taken again after a rest. A service gets hours to come back, and this machine only minutes."""
        self._setbacks += 1
        is_remote = isinstance(error, Unavailable)
        if self._setbacks > (_LONGEST_OUTAGE if is_remote else self.table.retries):
            cause = "outage" if is_remote else "environment"
            return self.books.pause(cause, f"The same step failed {self._setbacks} times. {error}")
        until = self.patience.now() + self.table.cooldown
        self.books.state.wait = Wait(until=until, reason="a step failed")
        is_lasting = is_remote and self._setbacks == _ALERT_AT_OUTAGE
        return self.books.record("error", f"Trying again at {timestamp(until)}.", error, alert=is_lasting)
