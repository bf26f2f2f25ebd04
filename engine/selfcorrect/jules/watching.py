"""Following a session until it has a pull request to judge, or until it is given up."""

import re
from dataclasses import dataclass

from selfcorrect.core.jules_settings import JulesSettings
from selfcorrect.gate.remote.errors import Unavailable
from selfcorrect.gate.remote.github import GitHub
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.jules.books import Books
from selfcorrect.jules.client import Jules
from selfcorrect.jules.conversation import Conversation, give_up, has_finished_since
from selfcorrect.jules.records import Session
from selfcorrect.jules.state import Agent


@dataclass(frozen=True)
class Watcher:
    jules: Jules
    github: GitHub
    conversation: Conversation
    books: Books
    table: JulesSettings
    patience: Patience

    def step(self, agent: Agent) -> None:
        assert agent.session
        if agent.outbox:
            self.conversation.deliver(agent, agent.session, agent.outbox)
            return
        phase, deadline = agent.phase, agent.since + self.table.agent_timeout * 60
        # The look comes first, so that work that was finished while the loop was down is not thrown away.
        self._look(agent, agent.session, deadline)
        if agent.phase != phase:
            return
        if (left := deadline - self.patience.now()) > 0:
            self.patience.sleep(0 if agent.outbox else min(self.table.poll, left))
        elif agent.state == "COMPLETED" and phase == "working":
            agent.end("no-pr", "It finished without a pull request.")
        else:
            give_up(agent, "timeout", f"It did not finish in {self.table.agent_timeout:g} minutes.")

    def _look(self, agent: Agent, id: str, deadline: float) -> None:
        try:
            session = self.jules.session(id)
        except Unavailable:
            # A machine that wakes after the deadline may not have its network yet.
            if self.patience.now() < deadline or not self.conversation.has_idled(agent):
                raise
            return
        if session:
            self._attend(agent, session)
        elif self.conversation.has_idled(agent):
            give_up(agent, "failed", "The session has been deleted.")

    def _attend(self, agent: Agent, session: Session) -> None:
        if (state := str(session.state)) != agent.state:
            agent.state, agent.idle_since, agent.url = state, None, session.url or agent.url
            self.books.record("agent_state", state or "No state is given.")
        match state:
            case "AWAITING_PLAN_APPROVAL":
                self.conversation.approve(session.id)
            case "AWAITING_USER_FEEDBACK":
                self.conversation.answer(agent, self.jules.activities(session.id))
            case "PAUSED":
                self.conversation.nudge(agent)
            case "FAILED":
                reasons = [each.failure for each in self.jules.activities(session.id) if each.failure]
                give_up(agent, "failed", f"Jules says: {reasons[-1]}" if reasons else "It failed, and gave no reason.")
            case "COMPLETED":
                self._collect(agent, session)
            case _:
                agent.idle_since = None

    def _collect(self, agent: Agent, session: Session) -> None:
        if number := self._new_work(agent, session):
            return self._take(agent, number)
        activities = self.jules.activities(session.id)
        self.conversation.revive(agent, session.id, activities)
        is_revising = agent.phase == "revising"
        if agent.outbox or agent.outcome:
            return None
        if is_revising and not has_finished_since(agent.message_marker(agent.messages), activities):
            return None
        if not self.conversation.has_idled(agent):
            return None
        if not is_revising and (number := self._by_branch(session)):
            return self._take(agent, number)
        return give_up(agent, "no-pr", f"It finished without {'a new commit' if is_revising else 'a pull request'}.")

    def _new_work(self, agent: Agent, session: Session) -> int | None:
        """A revision should come as a push, but may come as another pull request."""
        newest = max((self._number(output.pull_request or "") or 0 for output in session.outputs), default=0)
        if newest > (agent.pr or 0):
            return newest
        if agent.pr and (not (pull := self.github.pull(agent.pr)) or not pull.is_open or pull.head != agent.head):
            return agent.pr
        return None

    def _number(self, url: str) -> int | None:
        found = re.fullmatch(
            rf"https?://([\w.-]+)(?::\d+)?/{re.escape(self.github.repo)}/pull/(\d{{1,9}})/?", url, re.I
        )
        return int(found[2]) if found and found[1].lower() in self.github.hosts else None

    def _by_branch(self, session: Session) -> int | None:
        """Never by its author, who can be the repository's owner."""
        ours = (pull for pull in self.github.open_pulls() if pull.is_from(self.github.repo))
        return next((pull.number for pull in ours if re.search(rf"[-/]{session.id}$", pull.branch)), None)

    def _take(self, agent: Agent, number: int) -> None:
        is_new = number != agent.pr
        agent.superseded += [agent.pr] if agent.pr and is_new else []
        agent.phase, agent.pr, agent.idle_since = "validating", number, None
        self.books.record("pr_opened" if is_new else "pr_updated", f"Pull request #{number} is ready.")
