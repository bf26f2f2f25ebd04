"""Starts Jules sessions, answers them, and polls them until they have a pull request or are given up."""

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

_QUOTA_WAIT_SECONDS = 1800
_CLOCK_SKEW_SECONDS = 60
_OUR_TITLE = re.compile(r"selfcorrect \d+ \[\w+\]")
# Stored in `AgentState.answered`: a paused session was prompted, and a question without an activity was answered.
_PAUSED_KEY = "paused"
_UNSEEN_QUESTION_KEY = "unseen"


@dataclass(kw_only=True)
class SessionStarter:
    """Starts one session for each agent, within the quota, and never a second if the response is lost."""

    jules: JulesClient
    github: GitHubClient
    source: str
    store: StateStore
    settings: JulesSettings
    retry: RetryPolicy
    _refusals: int = 0

    def step(self, agent: AgentState) -> None:
        """Take the next step toward a session for `agent`: look for one that may exist, give up, or create one."""
        if agent.sent is not None:
            self._find_lost_session(agent, agent.sent)
        elif agent.tries > self.settings.retries:
            agent.end("unstarted", f"Jules did not start a session in {plural(agent.tries, 'attempt')}.")
        elif self._has_quota():
            self._create(agent)

    def _has_quota(self) -> bool:
        """Return whether the quota allows a session now. If it does not, schedule a wait."""
        state, now = self.store.state, self.retry.now()
        until = state.quota.next_available_time(now)
        if until > now:
            state.wait = LoopWait(until=until, reason="the quota is used up")
            limit = plural(state.quota.limit, "session")
            self.store.save_and_log(
                "quota_exhausted", f"The quota of {limit} is used up. Continuing at {format_timestamp(until)}."
            )
        return until <= now

    def _create(self, agent: AgentState) -> None:
        self.github.require_branch(agent.base)  # no quota is spent on work that could not be merged
        now = self.retry.now()
        agent.sent = agent.started = now
        agent.look_until = now + self.settings.grace
        agent.tries += 1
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
            seconds = self.settings.grace
            if (error.status or 0) >= 500:
                seconds = max(seconds, self.settings.cooldown)
            agent.look_until = self.retry.now() + seconds
            until = format_timestamp(agent.look_until)
            self.store.save_and_log("error", f"A session may have started. Looking for it until {until}.", error)
        else:
            self._adopt(agent, session, "Started")

    def _find_lost_session(self, agent: AgentState, sent: float) -> None:
        """Search for the session whose creation got no response.

        Creating a session is not idempotent, so another attempt is allowed only after a search that finds nothing.
        """
        is_last_search = self.retry.now() >= agent.look_until
        lookalike = None
        for session in self.jules.list_sessions():
            if agent.marker in session.title:
                self._adopt(agent, session, "Found")
                return
            if self._may_be_ours(session, agent, sent):
                lookalike = session
        if not is_last_search:
            now = self.retry.now()
            self.retry.sleep(min(max(self.settings.poll, now - sent), 60, agent.look_until - now))
        elif lookalike:
            self._charge_quota(agent)
            agent.end("lost", f"Session {lookalike.id} may be this one under another title. Its work is not merged.")
        else:
            self._refund_quota(agent)
            attempts = self.settings.retries + 1
            self.store.save_and_log("retry", f"No session was started by attempt {agent.tries} of {attempts}.")

    def _may_be_ours(self, session: JulesSession, agent: AgentState, sent: float) -> bool:
        is_known = _OUR_TITLE.search(session.title) or any(
            session.id == old.session for old in self.store.state.history
        )
        is_timely = session.created and sent - _CLOCK_SKEW_SECONDS <= session.created.timestamp() <= agent.look_until
        return bool(is_timely and not is_known and (session.source, session.prompt) == (self.source, agent.prompt))

    def _adopt(self, agent: AgentState, session: JulesSession, verb: str) -> None:
        self._charge_quota(agent)
        self._refusals = 0
        agent.phase = "working"
        agent.session = session.id
        agent.url = session.url
        agent.since = self.retry.now()
        self.store.save_and_log("agent_created", f"{verb} session {session.id}. {session.url or ''}")

    def _charge_quota(self, agent: AgentState) -> None:
        """Restart the session's quota period now, so that it never expires here before it does at Jules."""
        self._refund_quota(agent)
        self.store.state.quota.spend(self.retry.now())

    def _refund_quota(self, agent: AgentState) -> None:
        self.store.state.quota.refund(agent.sent or 0)
        agent.sent = None

    def _postpone(self, error: JulesRateLimited) -> None:
        """Schedule a wait after a refusal. The user's other sessions share the quota, so our count can be too low."""
        self._refusals += 1
        excess_refusals = self._refusals - self.settings.retries
        is_quota = error.status == 429
        if excess_refusals <= 0:
            seconds = self.retry.backoff_delay(self._refusals)
        elif is_quota:
            seconds = max(_QUOTA_WAIT_SECONDS, self.settings.cooldown)
        else:
            seconds = self.settings.cooldown
        until = self.retry.now() + max(seconds, error.retry_after)
        reason = "Jules's own quota is used up" if is_quota else "Jules takes no more sessions at once"
        self.store.state.wait = LoopWait(until=until, reason=reason)
        event = "quota_exhausted" if excess_refusals > 0 and is_quota else "retry"
        message = f"Waiting until {format_timestamp(until)}: {reason}."
        self.store.save_and_log(event, message, error, alert=excess_refusals == 1)


@dataclass(frozen=True, kw_only=True)
class SessionMessenger:
    """Sends messages to a session, approves its plans and answers its questions."""

    jules: JulesClient
    store: StateStore
    settings: JulesSettings
    retry: RetryPolicy

    def deliver(self, agent: AgentState, session_id: str, message: PendingMessage) -> None:
        """Send a pending message. If an earlier attempt may have arrived, resend only after the grace period."""
        now = self.retry.now()
        if message.sent is not None:
            activities = self.jules.list_activities(session_id)
            if any(message.marker in (activity.message or "") for activity in activities):
                self._mark_delivered(agent)
                return
            if now < message.sent + self.settings.grace:
                self.retry.sleep(self.settings.poll)
                return
        if message.tries > self.settings.retries:
            abandon_agent(agent, "failed", f"A message did not reach it in {plural(message.tries, 'attempt')}.")
            return
        message.sent = now
        message.tries += 1
        self.store.save()
        try:
            is_accepted = self.jules.send_message(session_id, f"{message.text}\n\n{message.marker}")
        except UserActionRequired:
            message.sent = None
            message.tries -= 1
            raise
        except ServiceUnavailable as error:
            outcome = "was put off" if isinstance(error, JulesRateLimited) else "may not have arrived"
            self.store.log_event("error", f"A message {outcome}.", error)
            return
        if is_accepted:
            self._mark_delivered(agent)
        else:
            abandon_agent(agent, "failed", "The session takes no more messages.")

    def approve_plan(self, session_id: str) -> None:
        """Approve the session's plan, and log that."""
        if self.jules.approve_plan(session_id):
            self.store.log_event("plan_approved", "Approved its plan.")

    def answer_question(self, agent: AgentState, activities: Sequence[JulesActivity]) -> None:
        """Answer the latest question, once, by telling the session to proceed. Give up after too many questions."""
        question = next((activity for activity in reversed(activities) if activity.question is not None), None)
        key = question.name if question else _UNSEEN_QUESTION_KEY
        if key in agent.answered:
            return
        if not question and not self.is_grace_period_over(agent):  # activities can lag behind the state
            return
        text = truncate(question.question or "", 300) if question else "something that its activities do not show"
        if len({*agent.answered} - {_PAUSED_KEY}) >= self.settings.max_replies:
            abandon_agent(agent, "failed", f"It keeps asking for a person. It last asked: {text}")
            return
        agent.answered.append(key)
        agent.queue_message(render("jules_proceed"))
        self.store.save_and_log("question", f"It asks: {text}")

    def resume_paused(self, agent: AgentState) -> None:
        """Tell a paused session to proceed. This is tried only once, since no way to resume one is documented."""
        if _PAUSED_KEY not in agent.answered:
            agent.answered.append(_PAUSED_KEY)
            agent.queue_message(render("jules_proceed"))

    def respond_if_waiting(self, agent: AgentState, session_id: str, activities: Sequence[JulesActivity]) -> None:
        """Respond to a pending plan or question. Jules reports an idle session as completed even while one waits."""
        last = next((activity for activity in reversed(activities) if _is_turn(activity)), None)
        if last and last.plan is not None:
            self.approve_plan(session_id)
        elif last and last.question is not None:
            self.answer_question(agent, activities)

    def is_grace_period_over(self, agent: AgentState) -> bool:
        """Return whether Jules has had time to show all that it has done. The first call starts the period."""
        if agent.idle_since is None:
            agent.idle_since = self.retry.now()
        return self.retry.now() >= agent.idle_since + self.settings.grace

    def _mark_delivered(self, agent: AgentState) -> None:
        agent.outbox = None
        agent.since = agent.since or self.retry.now()
        self.store.save_and_log("message_sent", f"Sent message {agent.messages}.")


@dataclass(frozen=True, kw_only=True)
class SessionPoller:
    """Polls a session until it has a pull request to validate, fails or times out."""

    jules: JulesClient
    github: GitHubClient
    messenger: SessionMessenger
    store: StateStore
    settings: JulesSettings
    retry: RetryPolicy

    def step(self, agent: AgentState) -> None:
        """Deliver the agent's pending message, or else poll its session once and wait for the next poll."""
        assert agent.session
        if agent.outbox:
            self.messenger.deliver(agent, agent.session, agent.outbox)
            return
        phase, deadline = agent.phase, agent.since + self.settings.agent_timeout * 60
        # Poll before checking the deadline, so that work that finished while the loop was down is kept.
        self._poll(agent, agent.session, deadline)
        if agent.phase != phase:
            return
        remaining = deadline - self.retry.now()
        if remaining > 0:
            self.retry.sleep(0 if agent.outbox else min(self.settings.poll, remaining))
        elif agent.state == "COMPLETED" and phase == "working":
            agent.end("no-pr", "It finished without a pull request.")
        else:
            abandon_agent(agent, "timeout", f"It did not finish in {self.settings.agent_timeout:g} minutes.")

    def _poll(self, agent: AgentState, session_id: str, deadline: float) -> None:
        try:
            session = self.jules.get_session(session_id)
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
        state = str(session.state)
        if state != agent.state:
            agent.state = state
            agent.idle_since = None
            agent.url = session.url or agent.url
            self.store.save_and_log("agent_state", state or "No state is given.")
        match state:
            case "AWAITING_PLAN_APPROVAL":
                self.messenger.approve_plan(session.id)
            case "AWAITING_USER_FEEDBACK":
                self.messenger.answer_question(agent, self.jules.list_activities(session.id))
            case "PAUSED":
                self.messenger.resume_paused(agent)
            case "FAILED":
                reasons = [activity.failure for activity in self.jules.list_activities(session.id) if activity.failure]
                abandon_agent(
                    agent, "failed", f"Jules says: {reasons[-1]}" if reasons else "It failed, and gave no reason."
                )
            case "COMPLETED":
                self._handle_completed(agent, session)
            case _:
                agent.idle_since = None

    def _handle_completed(self, agent: AgentState, session: JulesSession) -> None:
        if number := self._find_new_work(agent, session):
            self._start_validating(agent, number)
            return
        activities = self.jules.list_activities(session.id)
        self.messenger.respond_if_waiting(agent, session.id, activities)
        if agent.outbox or agent.outcome:
            return
        is_revising = agent.phase == "revising"
        if is_revising and not has_finished_since(agent.message_marker(agent.messages), activities):
            return
        if not self.messenger.is_grace_period_over(agent):
            return
        if is_revising:
            abandon_agent(agent, "no-pr", "It finished without a new commit.")
        elif number := self._find_pull_by_branch(session):
            self._start_validating(agent, number)
        else:
            abandon_agent(agent, "no-pr", "It finished without a pull request.")

    def _find_new_work(self, agent: AgentState, session: JulesSession) -> int | None:
        """Return the number of a new or changed pull request. A revision may be a push or another pull request."""
        newest = max((self._parse_pull_number(output.pull_request or "") or 0 for output in session.outputs), default=0)
        if newest > (agent.pr or 0):
            return newest
        if agent.pr:
            pull = self.github.get_pull(agent.pr)
            if not pull or not pull.is_open or pull.head != agent.head:
                return agent.pr
        return None

    def _parse_pull_number(self, url: str) -> int | None:
        match = re.fullmatch(
            rf"https?://([\w.-]+)(?::\d+)?/{re.escape(self.github.repo)}/pull/(\d{{1,9}})/?", url, re.I
        )
        return int(match[2]) if match and match[1].lower() in self.github.hosts else None

    def _find_pull_by_branch(self, session: JulesSession) -> int | None:
        """Find the session's pull request by its branch name. Its author is no guide, as that can be the user."""
        ours = (pull for pull in self.github.list_open_pulls() if pull.is_from(self.github.repo))
        return next((pull.number for pull in ours if re.search(rf"[-/]{session.id}$", pull.branch)), None)

    def _start_validating(self, agent: AgentState, number: int) -> None:
        is_new = number != agent.pr
        if agent.pr and is_new:
            agent.superseded.append(agent.pr)
        agent.phase = "validating"
        agent.pr = number
        agent.idle_since = None
        self.store.save_and_log("pr_opened" if is_new else "pr_updated", f"Pull request #{number} is ready.")


def has_finished_since(marker: str, activities: Sequence[JulesActivity]) -> bool:
    """Return whether the session completed after it received the message that contains `marker`.

    The session's state cannot tell: it may still be "completed" after a message has restarted the work.
    """
    for index, activity in enumerate(activities):
        if marker in (activity.message or ""):
            return any(later.completion is not None for later in activities[index:])
    return False


def abandon_agent(agent: AgentState, outcome: AgentOutcome, reason: str) -> None:
    """End an agent with `outcome`. If it was revising, its pull request stays rejected instead."""
    if agent.phase == "revising":
        agent.end("rejected", f"{agent.reason} No revision came. {reason}")
    else:
        agent.end(outcome, reason)


def _is_turn(activity: JulesActivity) -> bool:
    kinds = (activity.plan, activity.approval, activity.question, activity.message, activity.completion)
    return any(kind is not None for kind in kinds)
