"""The agent that the user chose, under the user's rules."""

import os
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from selfcorrect.authors.agent.client import HeadlessClient
from selfcorrect.authors.agent.conversation import AgentTimeout
from selfcorrect.authors.agent.copies import Unreadable, throwaway
from selfcorrect.authors.agent.debug_log import DebugLog
from selfcorrect.authors.agent.denial import Denied, denied_lines
from selfcorrect.authors.agent.output import Output
from selfcorrect.authors.agent.placeholders import Values, arguments
from selfcorrect.authors.agent.profile import Profile
from selfcorrect.authors.agent.sites import program_path
from selfcorrect.core.budget import Budget
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Step, Streamed
from selfcorrect.core.redaction import Redactor
from selfcorrect.core.settings import Settings
from selfcorrect.core.text import clip
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation

_MOST_LINES = 400


@dataclass(frozen=True)
class Errand:
    prompt: str
    files: Sequence[str]
    commands: Sequence[str]

    @property
    def acceptance(self) -> str | None:
        """The commands as one, for an agent that runs checks of its own."""
        parts = self.commands if len(self.commands) == 1 else [f"(\n{command}\n)" for command in self.commands]
        return " && ".join(parts) or None


@dataclass
class Turn:
    """What came of one prompt."""

    tree: Tree
    transcript: deque[str] = field(default_factory=lambda: deque(maxlen=_MOST_LINES))
    error: str = ""
    """By its own word, or by its exit."""
    trouble: str = ""
    """What we saw go wrong, in words for the agent."""


@dataclass
class Agent:
    profile: Profile
    settings: Settings
    misdeed: Violation | None = None
    """Why it was stopped for good, if it was."""
    _last_prompt: float | None = None

    @classmethod
    def chosen(cls, settings: Settings) -> "Agent":
        """Refuses now what would fail later."""
        if bool(settings.agent) == bool(settings.agent_command):
            raise UsageError("Name one agent: give --agent NAME or --agent-command 'CMD {prompt}'.")
        if bool(settings.agent_image) == settings.agent_on_host:
            raise UsageError(
                "Agents run shell commands, so say where this one may: --agent-image IMAGE for a container, or "
                "--agent-on-host, where it can do whatever you can. Give one of the two."
            )
        profile = Profile.load(settings.agent) if settings.agent else Profile.of_command(settings.agent_command or "")
        agent = cls(profile, settings)
        later = dict.fromkeys(("prompt", "prompt_line", "prompt_file", "scratch", "acceptance"), "")
        program, *_ = arguments(profile, {**later, **agent._values, "python": sys.executable}, ())
        if settings.agent_on_host:
            program_path(program, profile.env.get("PATH"))
            if settings.agent_network != "none":
                raise UsageError("--agent-network is for a container. On the host, an agent has all of your network.")
        elif unset := [name for name in settings.agent_env if name not in os.environ]:
            raise UsageError(f"--agent-env names {unset[0]}, which is not set. Export it first.")
        DebugLog(Path(settings.agent_log).expanduser() if settings.agent_log else None, None)
        return agent

    def wait_for_turn(self, budget: Budget, emit: Emit) -> None:
        due = 0 if self._last_prompt is None else self._last_prompt + self.settings.agent_interval - time.monotonic()
        if due > 0:
            emit(Step(f"Waiting {due:.0f} s between prompts (--agent-interval)"))
            time.sleep(min(due, budget.seconds_left))
        budget.check_time()

    def work(self, turn: Turn, errand: Errand, budget: Budget, emit: Emit) -> None:
        """Fills in `turn`, which keeps the transcript even if the agent is stopped."""
        settings = self.settings
        with throwaway(turn.tree, settings, self.profile.litter, emit) as (site, read_back):
            seconds = min(settings.agent_timeout, budget.seconds_left)
            client = HeadlessClient(
                self.profile,
                site,
                timeout=None,
                total_timeout=seconds,
                values={**self._values, "acceptance": errand.acceptance},
                debug_log=settings.agent_log,
            )
            try:
                with client, closing(client.stream(errand.prompt, errand.files)) as outputs:
                    self._last_prompt = time.monotonic()
                    for output in outputs:
                        self._heed(output, turn, emit)
                    if client.exit_code:
                        said = turn.error or next(reversed(turn.transcript), "")
                        turn.error = f"exit code {client.exit_code}" + (f": {clip(said, 300)}" if said else "")
            except AgentTimeout:
                budget.check_time()
                turn.trouble = f"The agent was stopped after {seconds:g} s (--agent-timeout)."
            try:
                turn.tree = read_back()
            except Unreadable as error:
                turn.trouble = str(error)

    def _heed(self, output: Output, turn: Turn, emit: Emit) -> None:
        """What is cut must be redacted first: half a secret is not found."""
        content = self.redactor.text(output.content)
        line = clip(f"$ {content}" if output.type == "tool-call" else content, 2000)
        turn.transcript.append(line)
        emit(Streamed(f"{line}\n"))
        if output.type == "error":
            turn.error = clip(content, 300)
        rules = (*self.settings.agent_deny, *self.profile.deny)
        if output.type == "tool-call" and (lines := denied_lines(output.content, rules)) is not None:
            raise Denied(clip(" ".join(self.redactor.text(lines).split()), 300))

    @cached_property
    def redactor(self) -> Redactor:
        return Redactor.for_user(self.settings.api_key)

    @property
    def _values(self) -> Values:
        settings = self.settings
        key = settings.api_key.get_secret_value() if settings.api_key else None
        has_own = "OPENAI_API_KEY" in (settings.agent_env if settings.agent_image else os.environ)
        return {
            "model": settings.model,
            "api_base": settings.api_base,
            # Clients want a key even for a server that does not.
            "api_key": key or ("none" if settings.api_base and not has_own else None),
            "context_window": str(settings.context_window) if settings.context_window else None,
            "sandbox": "unconfined" if settings.agent_image else settings.sandbox,  # the container confines it
        }
