"""The loop. Each step starts from the stored state, so a restart is only the next step.

What follows from the gate's decision, and the end of an agent.
"""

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

_EVENTS = {"merged": "pr_merged", "passed": "pr_passed", "rejected": "pr_rejected", "held": "pr_held",
           "conflict": "pr_left", "closed": "pr_closed"}  # fmt: skip


@dataclass(frozen=True)
class OutcomeHandler:
    jules: JulesClient
    gate: PullRequestGate
    feedback: Callable[[AgentState, PullDecision], str]
    store: StateStore
    settings: JulesSettings

    def validate(self, agent: AgentState) -> None:
        def remember(cleared: ApprovedMerge) -> None:
            agent.cleared = cleared
            self.store.save_and_log("pr_validated", f"Pull request #{agent.pr} passes as {cleared.head[:12]}.")

        assert agent.pr
        decision = self.gate.decide(agent.pr, agent.base, agent.cleared, remember)
        reason = self.store.log.sanitize(decision.reason)
        agent.head, agent.commit = decision.result.head if decision.result else agent.head, decision.commit
        match decision.status:
            case "failed" if agent.revisions < self.settings.max_revisions:
                agent.queue_message(self.feedback(agent, decision))
                agent.phase, agent.since, agent.reason = "revising", 0, reason
                agent.revisions, agent.cleared = agent.revisions + 1, None
                which = f"{agent.revisions} of {self.settings.max_revisions}"
                self.store.save_and_log(
                    "revision_requested", f"Pull request #{agent.pr} needs revision {which}: {reason}"
                )
            case "failed":
                agent.end("rejected", reason)
            case "conflict" if agent.conflicted != agent.head:
                agent.conflicted, agent.cleared = agent.head, None
                advice = "Resolve that to have it validated again, or leave it to be passed over."
                self.store.pause("conflict", f"Pull request #{agent.pr}: {reason} {advice}")
            case "mismatch":
                agent.end("merged", reason)
                self.store.pause("mismatch", f"Pull request #{agent.pr}: {reason}")
            case fate:
                agent.end(fate, reason)

    def finish(self, agent: AgentState) -> None:
        """Its outcome is stored by now, so a pull request that comes late is never looked at."""
        state, outcome = self.store.state, agent.outcome or "lost"
        if self.settings.on_reject == "close":
            for number in (*agent.superseded, *([agent.pr] if agent.pr and outcome == "rejected" else [])):
                if (pull := self.gate.github.get_pull(number)) and pull.is_open:
                    self.gate.github.close_pull(number)
        if agent.session and agent.state not in ("COMPLETED", "FAILED"):
            self._stop(agent.session)
        agent.reason = self.store.log.sanitize(agent.reason or "")
        message = f"Pull request #{agent.pr}: {agent.reason}" if agent.pr else agent.reason
        event = _EVENTS.get(outcome) or f"agent_{outcome.replace('-', '_')}"
        self.store.log_event(event, message, alert=outcome in ("held", "unstarted", "lost"))
        state.archive_agent(agent, self.store.clock.now())
        if state.rejections >= self.settings.max_rejections:
            self.store.pause("rejections", f"{state.rejections} pull requests in a row were rejected. {message}")
        elif state.failures >= self.settings.max_failures:
            self.store.pause("failures", f"{state.failures} agents in a row brought nothing to merge. {message}")

    def _stop(self, session: str) -> None:
        try:
            self.jules.archive_session(session)
        except ServiceUnavailable as error:
            self.store.log_event("warning", "The session could not be archived, and may go on working.", error)


_ALERT_AT_OUTAGE = 3
_LONGEST_OUTAGE = 24
"""Both in cooldowns."""


@dataclass
class IterateLoop:
    starter: SessionStarter
    poller: SessionPoller
    outcome_handler: OutcomeHandler
    base: str
    store: StateStore
    settings: JulesSettings
    retry: RetryPolicy
    _consecutive_failures: int = 0

    def run(self) -> None:
        """Until it is paused, or has had its sessions."""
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
                if agent.sent is None:  # the old ones may be what it was paused for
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
        """The step is taken again after a rest. A service gets hours to come back, and this machine only minutes."""
        self._consecutive_failures += 1
        is_remote = isinstance(error, ServiceUnavailable)
        if self._consecutive_failures > (_LONGEST_OUTAGE if is_remote else self.settings.retries):
            cause = "outage" if is_remote else "environment"
            return self.store.pause(cause, f"The same step failed {self._consecutive_failures} times. {error}")
        until = self.retry.now() + self.settings.cooldown
        self.store.state.wait = LoopWait(until=until, reason="a step failed")
        is_lasting = is_remote and self._consecutive_failures == _ALERT_AT_OUTAGE
        return self.store.save_and_log("error", f"Trying again at {format_timestamp(until)}.", error, alert=is_lasting)
