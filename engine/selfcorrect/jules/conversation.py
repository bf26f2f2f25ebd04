"""What a session waits for, and what is said to it."""

from collections.abc import Sequence
from dataclasses import dataclass

from selfcorrect.core.jules_settings import JulesSettings
from selfcorrect.core.text import clip, plural
from selfcorrect.gate.remote.errors import NeedsPerson, Unavailable
from selfcorrect.gate.remote.patience import Patience
from selfcorrect.jules.books import Books
from selfcorrect.jules.client import Jules, Refused
from selfcorrect.jules.records import Activity
from selfcorrect.jules.state import Agent, Message, Outcome
from selfcorrect_prompts import render

_NUDGE, _UNSEEN = "paused", "unseen"


@dataclass(frozen=True)
class Conversation:
    jules: Jules
    books: Books
    table: JulesSettings
    patience: Patience

    def deliver(self, agent: Agent, session: str, message: Message) -> None:
        """A message whose fate is unknown is looked for, and sent again only if it has not shown in time."""
        now = self.patience.now()
        if message.sent is not None:
            if any(message.marker in (each.message or "") for each in self.jules.activities(session)):
                return self._delivered(agent)
            if now < message.sent + self.table.grace:
                return self.patience.sleep(self.table.poll)
        if message.tries > self.table.retries:
            return give_up(agent, "failed", f"A message did not reach it in {plural(message.tries, 'attempt')}.")
        message.sent, message.tries = now, message.tries + 1
        self.books.save()
        try:
            is_taken = self.jules.send(session, f"{message.text}\n\n{message.marker}")
        except NeedsPerson:
            message.sent, message.tries = None, message.tries - 1
            raise
        except Unavailable as error:
            fate = "was put off" if isinstance(error, Refused) else "may not have arrived"
            return self.books.note("error", f"A message {fate}.", error)
        return self._delivered(agent) if is_taken else give_up(agent, "failed", "The session takes no more messages.")

    def approve(self, session: str) -> None:
        if self.jules.approve_plan(session):
            self.books.note("plan_approved", "Approved its plan.")

    def answer(self, agent: Agent, activities: Sequence[Activity]) -> None:
        """Once for each question."""
        asked = next((each for each in reversed(activities) if each.question is not None), None)
        if (key := asked.name if asked else _UNSEEN) in agent.answered:
            return
        if not asked and not self.has_idled(agent):  # the activities can trail the state
            return
        words = clip(asked.question or "", 300) if asked else "something that its activities do not show"
        if len({*agent.answered} - {_NUDGE}) >= self.table.max_replies:
            give_up(agent, "failed", f"It keeps asking for a person. It last asked: {words}")
            return
        agent.answered.append(key)
        agent.post(render("jules_proceed"))
        self.books.record("question", f"It asks: {words}")

    def nudge(self, agent: Agent) -> None:
        """Nothing is known to resume a paused session, so this is tried once."""
        if _NUDGE not in agent.answered:
            agent.answered.append(_NUDGE)
            agent.post(render("jules_proceed"))

    def revive(self, agent: Agent, session: str, activities: Sequence[Activity]) -> None:
        """An idle session reads as completed, also while its plan or its question waits."""
        last = next((each for each in reversed(activities) if _is_turn(each)), None)
        if last and last.plan is not None:
            self.approve(session)
        elif last and last.question is not None:
            self.answer(agent, activities)

    def has_idled(self, agent: Agent) -> bool:
        """For as long as anything that Jules has done may take to show. The first call starts the count."""
        if agent.idle_since is None:
            agent.idle_since = self.patience.now()
        return self.patience.now() >= agent.idle_since + self.table.grace

    def _delivered(self, agent: Agent) -> None:
        agent.outbox, agent.since = None, agent.since or self.patience.now()
        self.books.record("message_sent", f"Sent message {agent.messages}.")


def has_finished_since(marker: str, activities: Sequence[Activity]) -> bool:
    """The state can still read as completed after a message has set the session to work again."""
    told = next((index for index, each in enumerate(activities) if marker in (each.message or "")), len(activities))
    return any(each.completion is not None for each in activities[told:])


def give_up(agent: Agent, outcome: Outcome, reason: str) -> None:
    """If it was revising, its pull request stands as it was last judged."""
    if agent.phase == "revising":
        agent.end("rejected", f"{agent.reason} No revision came. {reason}")
    else:
        agent.end(outcome, reason)


def _is_turn(activity: Activity) -> bool:
    kinds = (activity.plan, activity.approval, activity.question, activity.message, activity.completion)
    return any(kind is not None for kind in kinds)
