"""The outer loop's steps. Each starts from the stored state, so a restart simply takes the next step."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass

from selfcorrect.config.schema import JulesSettings
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.gate.decision import ApprovedMerge, PullDecision
from selfcorrect.gate.pull_request import PullRequestGate
from selfcorrect.github.retry import RetryPolicy, ServiceUnavailable, UserActionRequired
from selfcorrect.workflows.iterate.event_log import format_timestamp
from selfcorrect.workflows.iterate.jules_client import JulesClient
from selfcorrect.workflows.iterate.jules_sessions import SessionPoller, SessionStarter
from selfcorrect.workflows.iterate.state import AgentState, LoopWait, StateStore

_OUTCOME_EVENTS = {"merged": "pr_merged", "passed": "pr_passed", "rejected": "pr_rejected", "held": "pr_held",
           "conflict": "pr_left", "closed": "pr_closed"}  # fmt: skip
# How many failed steps in a row, one cooldown apart, make an outage raise an alert, and pause the loop.
_OUTAGE_ALERT_FAILURES = 3
_OUTAGE_PAUSE_FAILURES = 24


@dataclass(frozen=True, kw_only=True)
class OutcomeHandler:
    """Takes an agent's pull request through the gate, acts on the decision, and cleans up after the agent."""

    jules: JulesClient
    gate: PullRequestGate
    feedback: Callable[[AgentState, PullDecision], str]
    store: StateStore
    settings: JulesSettings

    def validate(self, agent: AgentState) -> None:
        """Validate the agent's pull request, and then request a revision, pause the loop or end the agent."""

        def save_approval(approved: ApprovedMerge) -> None:
            agent.cleared = approved
            self.store.save_and_log("pr_validated", f"Pull request #{agent.pr} passes as {approved.head[:12]}.")

        assert agent.pr
        decision = self.gate.decide(agent.pr, agent.base, approved=agent.cleared, on_approved=save_approval)
        reason = self.store.log.sanitize(decision.reason)
        if decision.result:
            agent.head = decision.result.head
        agent.commit = decision.commit
        match decision.status:
            case "failed" if agent.revisions < self.settings.max_revisions:
                self._request_revision(agent, decision, reason)
            case "failed":
                agent.end("rejected", reason)
            case "conflict" if agent.conflicted != agent.head:
                agent.conflicted = agent.head
                agent.cleared = None
                advice = "Resolve that to have it validated again, or leave it to be passed over."
                self.store.pause("conflict", f"Pull request #{agent.pr}: {reason} {advice}")
            case "mismatch":
                agent.end("merged", reason)
                self.store.pause("mismatch", f"Pull request #{agent.pr}: {reason}")
            case outcome:
                agent.end(outcome, reason)

    def finish(self, agent: AgentState) -> None:
        """Clean up after an agent, move it to the history, and pause the loop after too many failures in a row.

        Its outcome is already stored, so a pull request that arrives later is ignored.
        """
        state, outcome = self.store.state, agent.outcome or "lost"
        if self.settings.on_reject == "close":
            numbers = list(agent.superseded)
            if agent.pr and outcome == "rejected":
                numbers.append(agent.pr)
            for number in numbers:
                pull = self.gate.github.get_pull(number)
                if pull and pull.is_open:
                    self.gate.github.close_pull(number)
        if agent.session and agent.state not in ("COMPLETED", "FAILED"):
            self._archive_session(agent.session)
        agent.reason = self.store.log.sanitize(agent.reason or "")
        message = f"Pull request #{agent.pr}: {agent.reason}" if agent.pr else agent.reason
        event = _OUTCOME_EVENTS.get(outcome) or f"agent_{outcome.replace('-', '_')}"
        self.store.log_event(event, message, alert=outcome in ("held", "unstarted", "lost"))
        state.archive_agent(agent, self.store.clock.now())
        if state.rejections >= self.settings.max_rejections:
            self.store.pause("rejections", f"{state.rejections} pull requests in a row were rejected. {message}")
        elif state.failures >= self.settings.max_failures:
            self.store.pause("failures", f"{state.failures} agents in a row brought nothing to merge. {message}")

    def _request_revision(self, agent: AgentState, decision: PullDecision, reason: str) -> None:
        agent.queue_message(self.feedback(agent, decision))
        agent.phase = "revising"
        agent.since = 0
        agent.reason = reason
        agent.revisions += 1
        agent.cleared = None
        progress = f"{agent.revisions} of {self.settings.max_revisions}"
        self.store.save_and_log("revision_requested", f"Pull request #{agent.pr} needs revision {progress}: {reason}")

    def _archive_session(self, session: str) -> None:
        try:
            self.jules.archive_session(session)
        except ServiceUnavailable as error:
            self.store.log_event("warning", "The session could not be archived, and may keep working.", error)


@dataclass(kw_only=True)
class IterateLoop:
    """Runs one agent after another, moving each through its phases."""

    starter: SessionStarter
    poller: SessionPoller
    outcome_handler: OutcomeHandler
    base: str
    store: StateStore
    settings: JulesSettings
    retry: RetryPolicy
    _consecutive_failures: int = 0

    def run(self) -> None:
        """Take steps until the loop is paused or has finished `max_sessions` sessions."""
        state = self.store.state
        while not state.pause and (state.agent or not state.max_sessions or state.sessions < state.max_sessions):
            self.retry.shutdown.raise_if_requested()
            if state.wait:
                self.retry.sleep(state.wait.until - self.retry.now())
                state.wait = None
                self.store.save()
            try:
                self._step()
            except UserActionRequired as error:
                self.store.pause(error.cause, str(error))
            except EnvironmentFailure as error:
                self._handle_outage(error)
            else:
                self._consecutive_failures = 0

    def _step(self) -> None:
        state = self.store.state
        state.agent = agent = state.agent or self._next_agent()
        before = agent.model_copy(deep=True)
        match agent.phase:
            case "starting":
                if agent.sent is None:  # use the current settings: the old ones may have caused a pause
                    agent.prompt, agent.base = self.settings.prompt, self.base
                self.starter.step(agent)
            case "working" | "revising":
                self.poller.step(agent)
            case "validating":
                self.outcome_handler.validate(agent)
            case _:
                self.outcome_handler.finish(agent)
        if agent != before:
            self.store.save()

    def _next_agent(self) -> AgentState:
        number, now = sum(self.store.state.totals.values()) + 1, self.retry.now()
        return AgentState(
            number=number, marker=secrets.token_hex(6), prompt=self.settings.prompt, base=self.base, started=now
        )

    def _handle_outage(self, error: EnvironmentFailure) -> None:
        """Schedule the failed step again after a cooldown, or pause.

        A remote service gets hours to recover, and this machine only minutes.
        """
        self._consecutive_failures += 1
        is_remote = isinstance(error, ServiceUnavailable)
        if self._consecutive_failures > (_OUTAGE_PAUSE_FAILURES if is_remote else self.settings.retries):
            cause = "outage" if is_remote else "environment"
            self.store.pause(cause, f"The same step failed {self._consecutive_failures} times. {error}")
            return
        until = self.retry.now() + self.settings.cooldown
        self.store.state.wait = LoopWait(until=until, reason="a step failed")
        is_lasting = is_remote and self._consecutive_failures == _OUTAGE_ALERT_FAILURES
        self.store.save_and_log("error", f"Trying again at {format_timestamp(until)}.", error, alert=is_lasting)
