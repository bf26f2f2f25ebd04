"""The state and the log, kept together.

The folder in which one repository's loop keeps its state.

All that the loop must remember. A later format must still open this one.
"""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import filelock
from pydantic import BaseModel

from selfcorrect.config.load import user_state_dir
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.gate.decision import ApprovedMerge
from selfcorrect.github.retry import Clock
from selfcorrect.workflows.iterate.event_log import IterateLog

STATE_FORMAT = 1
_MAX_HISTORY = 100

AgentPhase = Literal["starting", "working", "validating", "revising", "ending", "ended"]
AgentOutcome = Literal[
    "merged", "passed", "rejected", "held", "conflict", "closed", "no-pr", "failed", "timeout", "unstarted", "lost"
]  # fmt: skip


class PendingMessage(BaseModel):
    """Owed to a session. Its marker shows in the session's activities once it has arrived."""

    text: str
    marker: str
    sent: float | None = None
    tries: int = 0


class AgentState(BaseModel):
    number: int
    marker: str
    """In the session's title, where it is found again if the answer to its creation is lost."""
    prompt: str
    base: str
    started: float
    phase: AgentPhase = "starting"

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
    outbox: PendingMessage | None = None
    messages: int = 0
    answered: list[str] = []

    pr: int | None = None
    head: str | None = None
    """The last commit of the pull request that was judged."""
    cleared: ApprovedMerge | None = None
    conflicted: str | None = None
    """The head whose conflict a person has been told of."""
    revisions: int = 0
    superseded: list[int] = []

    outcome: AgentOutcome | None = None
    reason: str | None = None
    commit: str | None = None
    ended: float | None = None

    @property
    def title(self) -> str:
        return f"selfcorrect {self.number} [{self.marker}]"

    @property
    def status(self) -> Literal["pending", "running", "completed"]:
        return "pending" if self.phase == "starting" else "completed" if self.outcome else "running"

    def queue_message(self, text: str) -> None:
        self.messages += 1
        self.outbox, self.idle_since = PendingMessage(text=text, marker=self.message_marker(self.messages)), None

    def message_marker(self, number: int) -> str:
        return f"[selfcorrect {self.marker}-{number}]"

    def end(self, outcome: AgentOutcome, reason: str) -> None:
        self.phase, self.outcome, self.reason, self.outbox, self.cleared = "ending", outcome, reason, None, None


class SessionQuota(BaseModel):
    """Sessions in a rolling period. One is counted before it is asked for."""

    limit: int = 100
    period: float = 24 * 3600
    spent: list[float] = []
    updated: float | None = None

    def used(self, now: float) -> list[float]:
        return sorted(time for time in self.spent if time + self.period > now)

    def next_available_time(self, now: float) -> float:
        used = self.used(now)
        return used[-self.limit] + self.period if len(used) >= self.limit else now

    def spend(self, now: float) -> None:
        self.spent, self.updated = [*self.used(now), now], now

    def refund(self, time: float) -> None:
        if time in self.spent:
            self.spent.remove(time)


class LoopPause(BaseModel):
    id: str
    time: float
    cause: str
    message: str


class LoopWait(BaseModel):
    until: float
    reason: str


class IterateState(BaseModel):
    format: int = STATE_FORMAT
    repo: str
    base: str | None = None
    agent: AgentState | None = None
    history: list[AgentState] = []
    totals: dict[str, int] = {}
    quota: SessionQuota = SessionQuota()
    pause: LoopPause | None = None
    wait: LoopWait | None = None
    rejections: int = 0
    failures: int = 0
    """With `rejections`: how many there have been since the last pull request that passed."""
    max_sessions: int | None = None
    sessions: int = 0
    """Toward `max_sessions`. The count goes on through restarts until it is reached."""

    def archive_agent(self, agent: AgentState, now: float) -> None:
        outcome = agent.outcome or "lost"
        agent.phase, agent.ended = "ended", now
        self.agent, self.history = None, [*self.history, agent][-_MAX_HISTORY:]
        self.totals[outcome] = self.totals.get(outcome, 0) + 1
        self.sessions += outcome != "unstarted"
        if outcome in ("merged", "passed"):
            self.rejections = self.failures = 0
        else:
            self.rejections, self.failures = self.rejections + (outcome == "rejected"), self.failures + 1


_STATE, _RESUME, _LOCK = "jules-state.json", "jules-resume", "jules.lock"
_LOCK_SECONDS = 2  # `jules status` holds it for a moment


@dataclass(frozen=True)
class StateFolder:
    path: Path

    @classmethod
    def locate(cls, state_dir: str | None, repo: str | None) -> "StateFolder":
        """With neither, the only loop that there is."""
        if state_dir:
            return cls(Path(state_dir).expanduser().absolute())
        if repo:
            return cls(_home() / repo.lower())
        found = sorted(path.parent for path in _home().glob(f"*/*/{_STATE}"))
        if len(found) != 1:
            names = ", ".join(path.relative_to(_home()).as_posix() for path in found)
            problem = f"There are several loops: {names}" if found else f"There is no loop in {_home()}"
            raise UsageError(f"{problem}. Name one with --repo or --state-dir, or start one with `jules run`.")
        return cls(found[0])

    @property
    def log_path(self) -> Path:
        return self.path / "jules-events.jsonl"

    @property
    def mirror_path(self) -> Path:
        return self.path / "jules-mirror"

    @contextmanager
    def lock(self, repo: str) -> Iterator[None]:
        """The repository is locked too, so that another --state-dir does not make room for a second loop."""
        with ExitStack() as stack:
            for folder in dict.fromkeys(path.resolve() for path in (self.path, _home() / repo.lower())):
                with _writing_in(folder):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                    try:
                        stack.enter_context(filelock.FileLock(folder / _LOCK, timeout=_LOCK_SECONDS))
                    except filelock.Timeout:
                        raise UsageError(
                            f"Another loop is running on {repo} or in {self.path}. Stop it first."
                        ) from None
            yield

    def is_locked(self) -> bool:
        try:
            with filelock.FileLock(self.path / _LOCK, timeout=0):
                return False
        except OSError as error:
            return isinstance(error, filelock.Timeout)

    def load(self, repo: str | None) -> IterateState | None:
        file = self.path / _STATE
        try:
            values = json.loads(file.read_bytes())
            if values["format"] > STATE_FORMAT:
                raise UsageError(f"{file} was written by a newer selfcorrect. Upgrade.")
            state = IterateState.model_validate(values)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise EnvironmentFailure(
                f"Cannot read {file}: {getattr(error, 'strerror', 'it is damaged')}. Restore it, or move it away to "
                "start afresh; the quota and the current agent are then forgotten."
            ) from None
        if repo and state.repo.lower() != repo.lower():
            raise UsageError(f"{self.path} holds the loop of {state.repo}. Give {repo} a --state-dir of its own.")
        return state

    def save(self, state: IterateState) -> None:
        self._write_atomically(_STATE, json.dumps(state.model_dump(mode="json"), separators=(",", ":")))

    def request_resume(self, pause: LoopPause) -> None:
        """Only the loop writes its state, so the request is a file of its own, which names the one pause."""
        self._write_atomically(_RESUME, pause.id)

    def is_resume_requested(self, pause: LoopPause) -> bool:
        with suppress(OSError):
            return (self.path / _RESUME).read_bytes() == pause.id.encode()
        return False

    def _write_atomically(self, name: str, text: str) -> None:
        """Whole or not at all, and on the disk before anything is done on the strength of it."""
        draft = self.path / f"{name}.new"
        with _writing_in(self.path):
            with draft.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path / name)
        with suppress(OSError), ExitStack() as stack:  # not every system can do this to a folder
            stack.callback(os.close, handle := os.open(self.path, os.O_RDONLY))
            os.fsync(handle)


@contextmanager
def _writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EnvironmentFailure(
            f"Cannot write in {folder}: {error.strerror}. Check the disk and permissions."
        ) from None


def _home() -> Path:
    return user_state_dir() / "jules"


@dataclass
class StateStore:
    folder: StateFolder
    state: IterateState
    log: IterateLog
    clock: Clock

    def save(self) -> None:
        self.folder.save(self.state)

    def log_event(self, event: str, message: str, error: Exception | None = None, *, alert: bool = False) -> None:
        agent = self.state.agent
        about = (agent.number, agent.session, agent.pr) if agent else (None, None, None)
        self.log.write(event, message, about, error, alert)

    def save_and_log(self, event: str, message: str, error: Exception | None = None, *, alert: bool = False) -> None:
        """For an event that changed the state."""
        self.save()
        self.log_event(event, message, error, alert=alert)

    def pause(self, cause: str, message: str) -> None:
        """The loop raises the alert, as it does when it starts and finds a pause."""
        time, line = self.clock.now(), self.log.sanitize(message)
        self.state.pause, self.state.wait = (
            LoopPause(id=secrets.token_hex(8), time=time, cause=cause, message=line),
            None,
        )
        self.save()
