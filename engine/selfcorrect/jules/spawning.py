"""Starting a session: within the quota, and once, whatever becomes of the answer."""

import re
from dataclasses import dataclass

from selfcorrect.core.jules_settings import JulesSettings
from selfcorrect.core.text import plural
from selfcorrect.gate.remote.errors import NeedsPerson, Unavailable
from selfcorrect.gate.remote.github import GitHub
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.jules.books import Books
from selfcorrect.jules.client import Jules, Refused
from selfcorrect.jules.log import timestamp
from selfcorrect.jules.records import Session
from selfcorrect.jules.state import Agent, Wait

_QUOTA_WAIT = 1800
_CLOCK_SKEW = 60
_OUR_TITLE = re.compile(r"selfcorrect \d+ \[\w+\]")


@dataclass
class Spawner:
    jules: Jules
    github: GitHub
    source: str
    books: Books
    table: JulesSettings
    patience: Patience
    _refusals: int = 0

    def step(self, agent: Agent) -> None:
        if agent.sent is not None:
            self._look(agent, agent.sent)
        elif agent.tries > self.table.retries:
            agent.end("unstarted", f"Jules did not start a session in {plural(agent.tries, 'attempt')}.")
        elif self._has_quota():
            self._create(agent)

    def _has_quota(self) -> bool:
        state, now = self.books.state, self.patience.now()
        if (until := state.quota.free_at(now)) > now:
            state.wait = Wait(until=until, reason="the quota is used up")
            limit = plural(state.quota.limit, "session")
            self.books.record("quota_exhausted", f"The quota of {limit} is used up. Going on at {timestamp(until)}.")
        return until <= now

    def _create(self, agent: Agent) -> None:
        self.github.require_branch(agent.base)  # no quota is spent on work that could not be merged
        agent.sent = agent.started = now = self.patience.now()
        agent.look_until, agent.tries = now + self.table.grace, agent.tries + 1
        self.books.state.quota.spend(now)
        self.books.save()
        try:
            session = self.jules.create(self.source, agent.base, agent.prompt, agent.title)
        except (Refused, NeedsPerson) as error:
            self._take_back(agent)
            agent.tries -= 1
            if isinstance(error, NeedsPerson):
                raise
            self._put_off(error)
        except Unavailable as error:
            is_server_error = (error.status or 0) >= 500
            agent.look_until = self.patience.now() + max(self.table.grace, self.table.cooldown * is_server_error)
            until = timestamp(agent.look_until)
            self.books.record("error", f"A session may have started. Looking for it until {until}.", error)
        else:
            self._adopt(agent, session, "Started")

    def _look(self, agent: Agent, sent: float) -> None:
        """Jules has no way to repeat a request safely, so only a search that finds nothing allows another."""
        is_last, lookalike = self.patience.now() >= agent.look_until, None
        for session in self.jules.sessions():
            if agent.marker in session.title:
                return self._adopt(agent, session, "Found")
            lookalike = session if self._may_be_ours(session, agent, sent) else lookalike
        if not is_last:
            now = self.patience.now()
            self.patience.sleep(min(max(self.table.poll, now - sent), 60, agent.look_until - now))
        elif lookalike:
            self._count(agent)
            agent.end("lost", f"Session {lookalike.id} may be this one under another title. Its work is not merged.")
        else:
            self._take_back(agent)
            self.books.record("retry", f"No session was started by attempt {agent.tries} of {self.table.retries + 1}.")
        return None

    def _may_be_ours(self, session: Session, agent: Agent, sent: float) -> bool:
        is_known = _OUR_TITLE.search(session.title) or any(
            session.id == old.session for old in self.books.state.history
        )
        is_timely = session.created and sent - _CLOCK_SKEW <= session.created.timestamp() <= agent.look_until
        return bool(is_timely and not is_known and (session.source, session.prompt) == (self.source, agent.prompt))

    def _adopt(self, agent: Agent, session: Session, verb: str) -> None:
        self._count(agent)
        self._refusals = 0
        agent.phase, agent.session, agent.url, agent.since = "working", session.id, session.url, self.patience.now()
        self.books.record("agent_created", f"{verb} session {session.id}. {session.url or ''}")

    def _count(self, agent: Agent) -> None:
        """From now, which is no earlier than Jules counts it from."""
        self._take_back(agent)
        self.books.state.quota.spend(self.patience.now())

    def _take_back(self, agent: Agent) -> None:
        self.books.state.quota.refund(agent.sent or 0)
        agent.sent = None

    def _put_off(self, error: Refused) -> None:
        """The owner's other sessions draw on the same allowance, so Jules's word outranks our count."""
        self._refusals += 1
        excess, is_quota = self._refusals - self.table.retries, error.status == 429
        long = max(_QUOTA_WAIT * is_quota, self.table.cooldown)
        until = self.patience.now() + max(
            long if excess > 0 else self.patience.delay(self._refusals), error.retry_after
        )
        reason = "Jules's own quota is used up" if is_quota else "Jules takes no more sessions at once"
        self.books.state.wait = Wait(until=until, reason=reason)
        event = "quota_exhausted" if excess > 0 and is_quota else "retry"
        self.books.record(event, f"Waiting until {timestamp(until)}: {reason}.", error, alert=excess == 1)
