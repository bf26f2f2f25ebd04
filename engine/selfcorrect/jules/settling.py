"""What follows from the gate's decision, and the end of an agent."""

from collections.abc import Callable
from dataclasses import dataclass

from selfcorrect.core.jules_settings import JulesSettings
from selfcorrect.gate.remote.decision import Clearance, Decision
from selfcorrect.gate.remote.errors import Unavailable
from selfcorrect.gate.remote.pulls import PullGate
from selfcorrect.jules.books import Books
from selfcorrect.jules.client import Jules
from selfcorrect.jules.state import Agent

_EVENTS = {"merged": "pr_merged", "passed": "pr_passed", "rejected": "pr_rejected", "held": "pr_held",
           "conflict": "pr_left", "closed": "pr_closed"}  # fmt: skip


@dataclass(frozen=True)
class Settler:
    jules: Jules
    gate: PullGate
    feedback: Callable[[Agent, Decision], str]
    books: Books
    table: JulesSettings

    def judge(self, agent: Agent) -> None:
        def remember(cleared: Clearance) -> None:
            agent.cleared = cleared
            self.books.record("pr_validated", f"Pull request #{agent.pr} passes as {cleared.head[:12]}.")

        assert agent.pr
        decision = self.gate.decide(agent.pr, agent.base, agent.cleared, remember)
        reason = self.books.log.line(decision.reason)
        agent.head, agent.commit = decision.result.head if decision.result else agent.head, decision.commit
        match decision.fate:
            case "failed" if agent.revisions < self.table.max_revisions:
                agent.post(self.feedback(agent, decision))
                agent.phase, agent.since, agent.reason = "revising", 0, reason
                agent.revisions, agent.cleared = agent.revisions + 1, None
                which = f"{agent.revisions} of {self.table.max_revisions}"
                self.books.record("revision_requested", f"Pull request #{agent.pr} needs revision {which}: {reason}")
            case "failed":
                agent.end("rejected", reason)
            case "conflict" if agent.conflicted != agent.head:
                agent.conflicted, agent.cleared = agent.head, None
                advice = "Resolve that to have it validated again, or leave it to be passed over."
                self.books.pause("conflict", f"Pull request #{agent.pr}: {reason} {advice}")
            case "mismatch":
                agent.end("merged", reason)
                self.books.pause("mismatch", f"Pull request #{agent.pr}: {reason}")
            case fate:
                agent.end(fate, reason)

    def finish(self, agent: Agent) -> None:
        """Its outcome is stored by now, so a pull request that comes late is never looked at."""
        state, outcome = self.books.state, agent.outcome or "lost"
        if self.table.on_reject == "close":
            for number in (*agent.superseded, *([agent.pr] if agent.pr and outcome == "rejected" else [])):
                if (pull := self.gate.github.pull(number)) and pull.is_open:
                    self.gate.github.close_pull(number)
        if agent.session and agent.state not in ("COMPLETED", "FAILED"):
            self._stop(agent.session)
        agent.reason = self.books.log.line(agent.reason or "")
        message = f"Pull request #{agent.pr}: {agent.reason}" if agent.pr else agent.reason
        event = _EVENTS.get(outcome) or f"agent_{outcome.replace('-', '_')}"
        self.books.note(event, message, alert=outcome in ("held", "unstarted", "lost"))
        state.retire(agent, self.books.clock.now())
        if state.rejections >= self.table.max_rejections:
            self.books.pause("rejections", f"{state.rejections} pull requests in a row were rejected. {message}")
        elif state.failures >= self.table.max_failures:
            self.books.pause("failures", f"{state.failures} agents in a row brought nothing to merge. {message}")

    def _stop(self, session: str) -> None:
        try:
            self.jules.archive(session)
        except Unavailable as error:
            self.books.note("warning", "The session could not be archived, and may go on working.", error)
