"""The outer loop's steps. Each starts from the stored state, so a restart simply takes the next step.

An agent goes from `starting` through `working` and `validating` to `ending`. A change that fails goes back to it as
`revising`, and after that to our own model as `repairing`.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from selfcorrect.config.schema import IterateSettings
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.gate.decision import ApprovedMerge, PullDecision
from selfcorrect.github.retry import RetryPolicy, ServiceUnavailable, UserActionRequired
from selfcorrect.workflows.iterate.backends.base import AgentBackend
from selfcorrect.workflows.iterate.base_check import BaseCheck
from selfcorrect.workflows.iterate.event_log import format_timestamp
from selfcorrect.workflows.iterate.sessions import SessionPoller, SessionStarter
from selfcorrect.workflows.iterate.state import AgentState, LoopWait, StateStore
from selfcorrect.workflows.iterate.targets.base import MergeTarget
from selfcorrect_prompts import render

_OUTCOME_EVENTS = {"merged": "pr_merged", "passed": "pr_passed", "rejected": "pr_rejected", "held": "pr_held",
           "conflict": "pr_left", "closed": "pr_closed"}  # fmt: skip
# How many failed steps in a row, one cooldown apart, make an outage raise an alert, and pause the loop.
_OUTAGE_ALERT_FAILURES = 3
_OUTAGE_PAUSE_FAILURES = 24


@dataclass(kw_only=True)
class IterateLoop:
    """Runs one agent after another, moving each through its phases."""

    backend: AgentBackend
    repairer: AgentBackend | None
    """Takes over a change that its agent could not make pass."""
    target: MergeTarget
    base_check: BaseCheck
    feedback: Callable[[AgentState, PullDecision], str]
    store: StateStore
    settings: IterateSettings
    retry: RetryPolicy
    _consecutive_failures: int = 0

    def __post_init__(self) -> None:
        backend, store, settings, retry = self.backend, self.store, self.settings, self.retry
        self._starter = SessionStarter(backend=backend, target=self.target, store=store, settings=settings, retry=retry)
        self._poller = SessionPoller(backend=backend, store=store, settings=settings, retry=retry)

    def run(self) -> None:
        """Take steps until the loop is paused or has finished `max_sessions` sessions."""
        state = self.store.state
        while not state.pause and (state.agent or not state.max_sessions or state.sessions < state.max_sessions):
            self.retry.shutdown.raise_if_requested()
            self._check_base()
            if state.wait:
                self.retry.sleep(state.wait.until - self.retry.now())
                state.wait = None
                self.store.save()
            try:
                self._step()
            except EnvironmentFailure as error:
                self._handle_failure(error)
            else:
                self._consecutive_failures = 0

    def _check_base(self) -> None:
        """Run the base's checks while the first agent works. Every later step waits for them."""
        agent = self.store.state.agent
        phase = agent.phase if agent else "starting"
        if phase == "working" and self.backend.works_here and not self.store.state.wait:
            self.base_check.start_in_background()
        elif phase != "starting" or self.store.state.wait:
            self.base_check.require()

    def _step(self) -> None:
        state = self.store.state
        state.agent = agent = state.agent or self._next_agent()
        before = agent.model_copy(deep=True)
        if agent.phase == "starting" and agent.sent is None:
            self._assign(agent)
        match agent.phase:
            case "starting" | "working" | "revising" if agent.backend != self.backend.name:
                agent.give_up("failed", f"It belongs to {agent.backend}, and the loop now runs {self.backend.name}.")
            case "starting":
                self._starter.step(agent)
            case "working" | "revising":
                self._poller.step(agent)
            case "repairing":
                self._repair(agent)
            case "validating":
                self._validate(agent)
            case _:
                self._finish(agent)
        if agent.phase == "validating" != before.phase:
            event = "pr_updated" if agent.change == before.change else "pr_opened"
            self.store.save_and_log(event, f"{agent.change} is ready. {agent.summary or ''}")
        elif agent != before:
            self.store.save()

    def _next_agent(self) -> AgentState:
        number, now = sum(self.store.state.totals.values()) + 1, self.retry.now()
        return AgentState(
            number=number, marker=secrets.token_hex(6), prompt=self.settings.prompt, base=self.target.base, started=now
        )

    def _assign(self, agent: AgentState) -> None:
        """Give an agent without a session the current settings: the old ones may have caused a pause."""
        agent.backend, agent.base, agent.wants_tests = self.backend.name, self.target.base, self.base_check.needs_tests
        agent.prompt = render("iterate_untested") if agent.wants_tests else self.settings.prompt

    def _repair(self, agent: AgentState) -> None:
        if not self.repairer:  # it was switched off at a restart
            agent.end("rejected", agent.reason or "")
            return
        self.store.log_event("repairing", f"{agent.change} still fails, so our own model tries to repair it.")
        try:
            self.repairer.poll(agent)
        except (ServiceUnavailable, UserActionRequired):
            raise
        except EnvironmentFailure as error:  # the loop can go on without its model
            agent.give_up("failed", str(error))

    def _validate(self, agent: AgentState) -> None:
        """Validate the agent's change, and then request a revision, pause the loop or end the agent."""

        def save_approval(approved: ApprovedMerge) -> None:
            agent.cleared = approved
            self.store.save_and_log("pr_validated", f"{agent.change} passes as {approved.head[:12]}.")

        decision = self.target.decide(agent, save_approval, partial(self._alert_if_needed, agent))
        self._alert_if_needed(agent, decision)
        reason = self.store.log.sanitize(decision.reason)
        if decision.result:
            agent.head = decision.result.head
        if self.store.state.pause:
            return
        agent.commit = decision.commit
        if decision.status == "failed":
            self._handle_failed_change(agent, decision, reason)
        elif decision.status != "mismatch":
            agent.end(decision.status, reason)
        if decision.status == "merged" and agent.wants_tests:
            self.base_check.needs_tests = False

    def _alert_if_needed(self, agent: AgentState, decision: PullDecision) -> None:
        """Alert the user to a decision that needs a person. This comes before its publication, which may hang."""
        head, reason = decision.result.head if decision.result else agent.head, self.store.log.sanitize(decision.reason)
        if self.store.state.pause:
            return
        match decision.status:
            case "held" if head and agent.announced != head:
                agent.announced = head
                self.store.save_and_log("pr_held", f"{agent.change}: {reason}", alert=True)
            case "conflict" if agent.conflicted != head:
                agent.conflicted, agent.cleared = head, None
                advice = "Resolve that to have it validated again, or leave it to be passed over."
                self.store.pause("conflict", f"{agent.change}: {reason} {advice}")
            case "mismatch":
                agent.commit = decision.commit
                agent.end("merged", reason)
                self.store.pause("mismatch", f"{agent.change}: {reason}")

    def _handle_failed_change(self, agent: AgentState, decision: PullDecision, reason: str) -> None:
        assert decision.result
        result, limit = decision.result, self.settings.max_revisions
        agent.cleared = None
        findings, rules = result.verdict.code_findings, {violation.kind for violation in result.violations}
        untested = result.untested_lines or result.unmeasured_files
        agent.untested = list(untested) if "untested-code" in rules and not findings else []
        # A change that breaks any other rule is not worth saving: its repair would mostly undo it.
        has_fault = bool(findings or agent.untested) and rules <= {"untested-code"}
        agent.is_repairable = bool(self.repairer) and has_fault and not agent.is_repaired
        if agent.revisions >= limit or agent.is_repaired or agent.backend != self.backend.name:
            agent.reject(reason)
            return
        agent.queue_message(self.feedback(agent, decision))
        agent.phase = "revising"
        agent.since = 0
        agent.reason = reason
        agent.revisions += 1
        progress = f"{agent.revisions} of {limit}"
        self.store.save_and_log("revision_requested", f"{agent.change} needs revision {progress}: {reason}")

    def _finish(self, agent: AgentState) -> None:
        """Report an agent's outcome, clean up after it, and move it to the history.

        Its outcome is already stored, so a pull request that arrives later is ignored.
        """
        if not agent.is_counted:
            self._report_outcome(agent)
        self.target.clean_up(agent)
        if agent.backend == self.backend.name:
            self.backend.abandon(agent)
        self.store.state.archive_agent(agent, self.store.clock.now())

    def _report_outcome(self, agent: AgentState) -> None:
        """Count and log the outcome, and pause the loop after too many failures in a row."""
        state, outcome = self.store.state, agent.outcome or "lost"
        agent.reason = self.store.log.sanitize(agent.reason or "")
        message = f"{agent.change}: {agent.reason}" if agent.change else agent.reason
        if not (outcome == "held" and agent.announced and agent.announced == agent.head):
            event = _OUTCOME_EVENTS.get(outcome) or f"agent_{outcome.replace('-', '_')}"
            self.store.log_event(event, message, alert=outcome in ("held", "unstarted", "lost"))
        state.count_outcome(agent)
        if state.rejections >= self.settings.max_rejections:
            self.store.pause("rejections", f"{state.rejections} changes in a row were rejected. {message}")
        elif state.failures >= self.settings.max_failures:
            self.store.pause("failures", f"{state.failures} agents in a row brought nothing to merge. {message}")
        else:
            self.store.save()

    def _handle_failure(self, error: EnvironmentFailure) -> None:
        """Schedule the failed step again after a cooldown, or pause.

        A remote service gets hours to recover, and this machine only minutes.
        """
        self._consecutive_failures += 1
        is_remote = isinstance(error, ServiceUnavailable)
        if self.store.state.pause:
            self.store.log_event("warning", "A request failed after the loop had paused.", error)
        elif isinstance(error, UserActionRequired):
            self.store.pause(error.cause, str(error))
        elif self._consecutive_failures > (_OUTAGE_PAUSE_FAILURES if is_remote else self.settings.retries):
            cause = "outage" if is_remote else "environment"
            self.store.pause(cause, f"The same step failed {self._consecutive_failures} times. {error}")
        else:
            until = self.retry.now() + self.settings.cooldown
            self.store.state.wait = LoopWait(until=until, reason="a step failed")
            is_lasting = is_remote and self._consecutive_failures == _OUTAGE_ALERT_FAILURES
            self.store.save_and_log("error", f"Trying again at {format_timestamp(until)}.", error, alert=is_lasting)
