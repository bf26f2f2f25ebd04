"""Following a session until it has a pull request to judge, or until it is given up.

What a session waits for, and what is said to it.

Starting a session: within the quota, and once, whatever becomes of the answer.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from selfcorrect.config.schema import JulesSettings
from selfcorrect.core.text import plural, truncate
from selfcorrect.github.client import GitHubClient
from selfcorrect.github.retry import RetryPolicy, ServiceUnavailable, UserActionRequired
from selfcorrect.workflows.iterate.event_log import format_timestamp
from selfcorrect.workflows.iterate.jules_client import JulesActivity, JulesClient, JulesRateLimited, JulesSession
from selfcorrect.workflows.iterate.state import AgentOutcome, AgentState, LoopWait, PendingMessage, StateStore
from selfcorrect_prompts import render

_QUOTA_WAIT = 1800
_CLOCK_SKEW = 60
_OUR_TITLE = re.compile(r"selfcorrect \d+ \[\w+\]")


@dataclass
class SessionStarter:
    jules: JulesClient
    github: GitHubClient
    source: str
    store: StateStore
    settings: JulesSettings
    retry: RetryPolicy
    _refusals: int = 0

    def step(self, agent: AgentState) -> None:
        if agent.sent is not None:
            self._find_lost_session(agent, agent.sent)
        elif agent.tries > self.settings.retries:
            agent.end("unstarted", f"Jules did not start a session in {plural(agent.tries, 'attempt')}.")
        elif self._has_quota():
            self._create(agent)

    def _has_quota(self) -> bool:
        state, now = self.store.state, self.retry.now()
        if (until := state.quota.next_available_time(now)) > now:
            state.wait = LoopWait(until=until, reason="the quota is used up")
            limit = plural(state.quota.limit, "session")
            self.store.save_and_log(
                "quota_exhausted", f"The quota of {limit} is used up. Going on at {format_timestamp(until)}."
            )
        return until <= now

    def _create(self, agent: AgentState) -> None:
        self.github.require_branch(agent.base)  # no quota is spent on work that could not be merged
        agent.sent = agent.started = now = self.retry.now()
        agent.look_until, agent.tries = now + self.settings.grace, agent.tries + 1
        self.store.state.quota.spend(now)
        self.store.save()
        try:
            session = self.jules.create_session(self.source, agent.base, agent.prompt, agent.title)
        except (JulesRateLimited, UserActionRequired) as error:
            self._refund_quota(agent)
            agent.tries -= 1
            if isinstance(error, UserActionRequired):
                raise
            self._postpone(error)
        except ServiceUnavailable as error:
            is_server_error = (error.status or 0) >= 500
            agent.look_until = self.retry.now() + max(self.settings.grace, self.settings.cooldown * is_server_error)
            until = format_timestamp(agent.look_until)
            self.store.save_and_log("error", f"A session may have started. Looking for it until {until}.", error)
        else:
            self._adopt(agent, session, "Started")

    def _find_lost_session(self, agent: AgentState, sent: float) -> None:
        """Jules has no way to repeat a request safely, so only a search that finds nothing allows another."""
        is_last, lookalike = self.retry.now() >= agent.look_until, None
        for session in self.jules.list_sessions():
            if agent.marker in session.title:
                return self._adopt(agent, session, "Found")
            lookalike = session if self._may_be_ours(session, agent, sent) else lookalike
        if not is_last:
            now = self.retry.now()
            self.retry.sleep(min(max(self.settings.poll, now - sent), 60, agent.look_until - now))
        elif lookalike:
            self._count(agent)
            agent.end("lost", f"Session {lookalike.id} may be this one under another title. Its work is not merged.")
        else:
            self._refund_quota(agent)
            self.store.save_and_log(
                "retry", f"No session was started by attempt {agent.tries} of {self.settings.retries + 1}."
            )
        return None

    def _may_be_ours(self, session: JulesSession, agent: AgentState, sent: float) -> bool:
        is_known = _OUR_TITLE.search(session.title) or any(
            session.id == old.session for old in self.store.state.history
        )
        is_timely = session.created and sent - _CLOCK_SKEW <= session.created.timestamp() <= agent.look_until
        return bool(is_timely and not is_known and (session.source, session.prompt) == (self.source, agent.prompt))

    def _adopt(self, agent: AgentState, session: JulesSession, verb: str) -> None:
        self._count(agent)
        self._refusals = 0
        agent.phase, agent.session, agent.url, agent.since = "working", session.id, session.url, self.retry.now()
        self.store.save_and_log("agent_created", f"{verb} session {session.id}. {session.url or ''}")

    def _count(self, agent: AgentState) -> None:
        """From now, which is no earlier than Jules counts it from."""
        self._refund_quota(agent)
        self.store.state.quota.spend(self.retry.now())

    def _refund_quota(self, agent: AgentState) -> None:
        self.store.state.quota.refund(agent.sent or 0)
        agent.sent = None

    def _postpone(self, error: JulesRateLimited) -> None:
        """The owner's other sessions draw on the same allowance, so Jules's word outranks our count."""
        self._refusals += 1
        excess, is_quota = self._refusals - self.settings.retries, error.status == 429
        long = max(_QUOTA_WAIT * is_quota, self.settings.cooldown)
        until = self.retry.now() + max(
            long if excess > 0 else self.retry.backoff_delay(self._refusals), error.retry_after
        )
        reason = "Jules's own quota is used up" if is_quota else "Jules takes no more sessions at once"
        self.store.state.wait = LoopWait(until=until, reason=reason)
        event = "quota_exhausted" if excess > 0 and is_quota else "retry"
        self.store.save_and_log(event, f"Waiting until {format_timestamp(until)}: {reason}.", error, alert=excess == 1)


_NUDGE, _UNSEEN = "paused", "unseen"


@dataclass(frozen=True)
class SessionMessenger:
    jules: JulesClient
    store: StateStore
    settings: JulesSettings
    retry: RetryPolicy

    def deliver(self, agent: AgentState, session: str, message: PendingMessage) -> None:
        """A message whose fate is unknown is looked for, and sent again only if it has not shown in time."""
        now = self.retry.now()
        if message.sent is not None:
            if any(message.marker in (each.message or "") for each in self.jules.list_activities(session)):
                return self._delivered(agent)
            if now < message.sent + self.settings.grace:
                return self.retry.sleep(self.settings.poll)
        if message.tries > self.settings.retries:
            return abandon_agent(agent, "failed", f"A message did not reach it in {plural(message.tries, 'attempt')}.")
        message.sent, message.tries = now, message.tries + 1
        self.store.save()
        try:
            is_taken = self.jules.send_message(session, f"{message.text}\n\n{message.marker}")
        except UserActionRequired:
            message.sent, message.tries = None, message.tries - 1
            raise
        except ServiceUnavailable as error:
            fate = "was put off" if isinstance(error, JulesRateLimited) else "may not have arrived"
            return self.store.log_event("error", f"A message {fate}.", error)
        return (
            self._delivered(agent)
            if is_taken
            else abandon_agent(agent, "failed", "The session takes no more messages.")
        )

    def approve_plan(self, session: str) -> None:
        if self.jules.approve_plan(session):
            self.store.log_event("plan_approved", "Approved its plan.")

    def answer_question(self, agent: AgentState, activities: Sequence[JulesActivity]) -> None:
        """Once for each question."""
        asked = next((each for each in reversed(activities) if each.question is not None), None)
        if (key := asked.name if asked else _UNSEEN) in agent.answered:
            return
        if not asked and not self.is_grace_period_over(agent):  # the activities can trail the state
            return
        words = truncate(asked.question or "", 300) if asked else "something that its activities do not show"
        if len({*agent.answered} - {_NUDGE}) >= self.settings.max_replies:
            abandon_agent(agent, "failed", f"It keeps asking for a person. It last asked: {words}")
            return
        agent.answered.append(key)
        agent.queue_message(render("jules_proceed"))
        self.store.save_and_log("question", f"It asks: {words}")

    def resume_paused(self, agent: AgentState) -> None:
        """Nothing is known to resume a paused session, so this is tried once."""
        if _NUDGE not in agent.answered:
            agent.answered.append(_NUDGE)
            agent.queue_message(render("jules_proceed"))

    def respond_if_waiting(self, agent: AgentState, session: str, activities: Sequence[JulesActivity]) -> None:
        """An idle session reads as completed, also while its plan or its question waits."""
        last = next((each for each in reversed(activities) if _is_turn(each)), None)
        if last and last.plan is not None:
            self.approve_plan(session)
        elif last and last.question is not None:
            self.answer_question(agent, activities)

    def is_grace_period_over(self, agent: AgentState) -> bool:
        """For as long as anything that Jules has done may take to show. The first call starts the count."""
        if agent.idle_since is None:
            agent.idle_since = self.retry.now()
        return self.retry.now() >= agent.idle_since + self.settings.grace

    def _delivered(self, agent: AgentState) -> None:
        agent.outbox, agent.since = None, agent.since or self.retry.now()
        self.store.save_and_log("message_sent", f"Sent message {agent.messages}.")


def has_finished_since(marker: str, activities: Sequence[JulesActivity]) -> bool:
    """The state can still read as completed after a message has set the session to work again."""
    told = next((index for index, each in enumerate(activities) if marker in (each.message or "")), len(activities))
    return any(each.completion is not None for each in activities[told:])


def abandon_agent(agent: AgentState, outcome: AgentOutcome, reason: str) -> None:
    """If it was revising, its pull request stands as it was last judged."""
    if agent.phase == "revising":
        agent.end("rejected", f"{agent.reason} No revision came. {reason}")
    else:
        agent.end(outcome, reason)


def _is_turn(activity: JulesActivity) -> bool:
    kinds = (activity.plan, activity.approval, activity.question, activity.message, activity.completion)
    return any(kind is not None for kind in kinds)


@dataclass(frozen=True)
class SessionPoller:
    jules: JulesClient
    github: GitHubClient
    messenger: SessionMessenger
    store: StateStore
    settings: JulesSettings
    retry: RetryPolicy

    def step(self, agent: AgentState) -> None:
        assert agent.session
        if agent.outbox:
            self.messenger.deliver(agent, agent.session, agent.outbox)
            return
        phase, deadline = agent.phase, agent.since + self.settings.agent_timeout * 60
        # The look comes first, so that work that was finished while the loop was down is not thrown away.
        self._poll(agent, agent.session, deadline)
        if agent.phase != phase:
            return
        if (left := deadline - self.retry.now()) > 0:
            self.retry.sleep(0 if agent.outbox else min(self.settings.poll, left))
        elif agent.state == "COMPLETED" and phase == "working":
            agent.end("no-pr", "It finished without a pull request.")
        else:
            abandon_agent(agent, "timeout", f"It did not finish in {self.settings.agent_timeout:g} minutes.")

    def _poll(self, agent: AgentState, id: str, deadline: float) -> None:
        try:
            session = self.jules.get_session(id)
        except ServiceUnavailable:
            # A machine that wakes after the deadline may not have its network yet.
            if self.retry.now() < deadline or not self.messenger.is_grace_period_over(agent):
                raise
            return
        if session:
            self._handle_state(agent, session)
        elif self.messenger.is_grace_period_over(agent):
            abandon_agent(agent, "failed", "The session has been deleted.")

    def _handle_state(self, agent: AgentState, session: JulesSession) -> None:
        if (state := str(session.state)) != agent.state:
            agent.state, agent.idle_since, agent.url = state, None, session.url or agent.url
            self.store.save_and_log("agent_state", state or "No state is given.")
        match state:
            case "AWAITING_PLAN_APPROVAL":
                self.messenger.approve_plan(session.id)
            case "AWAITING_USER_FEEDBACK":
                self.messenger.answer_question(agent, self.jules.list_activities(session.id))
            case "PAUSED":
                self.messenger.resume_paused(agent)
            case "FAILED":
                reasons = [each.failure for each in self.jules.list_activities(session.id) if each.failure]
                abandon_agent(
                    agent, "failed", f"Jules says: {reasons[-1]}" if reasons else "It failed, and gave no reason."
                )
            case "COMPLETED":
                self._collect(agent, session)
            case _:
                agent.idle_since = None

    def _collect(self, agent: AgentState, session: JulesSession) -> None:
        if number := self._new_work(agent, session):
            return self._take(agent, number)
        activities = self.jules.list_activities(session.id)
        self.messenger.respond_if_waiting(agent, session.id, activities)
        is_revising = agent.phase == "revising"
        if agent.outbox or agent.outcome:
            return None
        if is_revising and not has_finished_since(agent.message_marker(agent.messages), activities):
            return None
        if not self.messenger.is_grace_period_over(agent):
            return None
        if not is_revising and (number := self._by_branch(session)):
            return self._take(agent, number)
        return abandon_agent(
            agent, "no-pr", f"It finished without {'a new commit' if is_revising else 'a pull request'}."
        )

    def _new_work(self, agent: AgentState, session: JulesSession) -> int | None:
        """A revision should come as a push, but may come as another pull request."""
        newest = max((self._number(output.pull_request or "") or 0 for output in session.outputs), default=0)
        if newest > (agent.pr or 0):
            return newest
        if agent.pr and (not (pull := self.github.get_pull(agent.pr)) or not pull.is_open or pull.head != agent.head):
            return agent.pr
        return None

    def _number(self, url: str) -> int | None:
        found = re.fullmatch(
            rf"https?://([\w.-]+)(?::\d+)?/{re.escape(self.github.repo)}/pull/(\d{{1,9}})/?", url, re.I
        )
        return int(found[2]) if found and found[1].lower() in self.github.hosts else None

    def _by_branch(self, session: JulesSession) -> int | None:
        """Never by its author, who can be the repository's owner."""
        ours = (pull for pull in self.github.list_open_pulls() if pull.is_from(self.github.repo))
        return next((pull.number for pull in ours if re.search(rf"[-/]{session.id}$", pull.branch)), None)

    def _take(self, agent: AgentState, number: int) -> None:
        is_new = number != agent.pr
        agent.superseded += [agent.pr] if agent.pr and is_new else []
        agent.phase, agent.pr, agent.idle_since = "validating", number, None
        self.store.save_and_log("pr_opened" if is_new else "pr_updated", f"Pull request #{number} is ready.")
