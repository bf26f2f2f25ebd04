"""All that the loop must remember. A later format must still open this one."""

from typing import Literal

from pydantic import BaseModel

from selfcorrect.gate.remote.decision import Clearance

FORMAT = 1
_REMEMBERED = 100

Phase = Literal["starting", "working", "validating", "revising", "ending", "ended"]
Outcome = Literal[
    "merged", "passed", "rejected", "held", "conflict", "closed", "no-pr", "failed", "timeout", "unstarted", "lost"
]  # fmt: skip


class Message(BaseModel):
    """Owed to a session. Its marker shows in the session's activities once it has arrived."""

    text: str
    marker: str
    sent: float | None = None
    tries: int = 0


class Agent(BaseModel):
    number: int
    marker: str
    """In the session's title, where it is found again if the answer to its creation is lost."""
    prompt: str
    base: str
    started: float
    phase: Phase = "starting"

    sent: float | None = None
    """When a request to create the session went out whose result is not known."""
    look_until: float = 0
    tries: int = 0
    session: str | None = None
    url: str | None = None

    since: float = 0
    """When its time began: at its creation, and anew when it has been asked for a revision. 0 until then."""
    state: str | None = None
    idle_since: float | None = None
    outbox: Message | None = None
    messages: int = 0
    answered: list[str] = []

    pr: int | None = None
    head: str | None = None
    """The last commit of the pull request that was judged."""
    cleared: Clearance | None = None
    conflicted: str | None = None
    """The head whose conflict a person has been told of."""
    revisions: int = 0
    superseded: list[int] = []

    outcome: Outcome | None = None
    reason: str | None = None
    commit: str | None = None
    ended: float | None = None

    @property
    def title(self) -> str:
        return f"selfcorrect {self.number} [{self.marker}]"

    @property
    def status(self) -> Literal["pending", "running", "completed"]:
        return "pending" if self.phase == "starting" else "completed" if self.outcome else "running"

    def post(self, text: str) -> None:
        self.messages += 1
        self.outbox, self.idle_since = Message(text=text, marker=self.message_marker(self.messages)), None

    def message_marker(self, number: int) -> str:
        return f"[selfcorrect {self.marker}-{number}]"

    def end(self, outcome: Outcome, reason: str) -> None:
        self.phase, self.outcome, self.reason, self.outbox, self.cleared = "ending", outcome, reason, None, None


class Quota(BaseModel):
    """Sessions in a rolling period. One is counted before it is asked for."""

    limit: int = 100
    period: float = 24 * 3600
    spent: list[float] = []
    updated: float | None = None

    def used(self, now: float) -> list[float]:
        return sorted(time for time in self.spent if time + self.period > now)

    def free_at(self, now: float) -> float:
        used = self.used(now)
        return used[-self.limit] + self.period if len(used) >= self.limit else now

    def spend(self, now: float) -> None:
        self.spent, self.updated = [*self.used(now), now], now

    def refund(self, time: float) -> None:
        if time in self.spent:
            self.spent.remove(time)


class Pause(BaseModel):
    id: str
    time: float
    cause: str
    message: str


class Wait(BaseModel):
    until: float
    reason: str


class State(BaseModel):
    format: int = FORMAT
    repo: str
    base: str | None = None
    agent: Agent | None = None
    history: list[Agent] = []
    totals: dict[str, int] = {}
    quota: Quota = Quota()
    pause: Pause | None = None
    wait: Wait | None = None
    rejections: int = 0
    failures: int = 0
    """With `rejections`: how many there have been since the last pull request that passed."""
    max_sessions: int | None = None
    sessions: int = 0
    """Toward `max_sessions`. The count goes on through restarts until it is reached."""

    def retire(self, agent: Agent, now: float) -> None:
        outcome = agent.outcome or "lost"
        agent.phase, agent.ended = "ended", now
        self.agent, self.history = None, [*self.history, agent][-_REMEMBERED:]
        self.totals[outcome] = self.totals.get(outcome, 0) + 1
        self.sessions += outcome != "unstarted"
        if outcome in ("merged", "passed"):
            self.rejections = self.failures = 0
        else:
            self.rejections, self.failures = self.rejections + (outcome == "rejected"), self.failures + 1
