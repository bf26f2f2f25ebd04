"""The agent that the user chose, under the user's rules.

Commands that stop an agent. This detects what it reports, and prevents nothing.
"""

import os
import re
import sys
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from selfcorrect.authors.external.client import AgentDebugLog, AgentTimeout, HeadlessClient
from selfcorrect.authors.external.environment import UnreadableAgentFiles, find_program, temporary_copy
from selfcorrect.authors.external.output import Output
from selfcorrect.authors.external.profile import PlaceholderValues, Profile, build_command
from selfcorrect.config.load import user_redactor
from selfcorrect.config.schema import Settings
from selfcorrect.core.budget import Budget
from selfcorrect.core.errors import UsageError
from selfcorrect.core.events import Emit, Step, Streamed
from selfcorrect.core.redaction import Redactor
from selfcorrect.core.text import truncate
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Violation

_COMMAND_START = r"(?:^|[;&|(`])[ \t]*+"
_DEFAULT_DENY_RULES = (
    rf"{_COMMAND_START}git\s+(?:-\S+\s+(?:[^-\s]\S*\s+)?){{0,20}}push\b",
    rf"{_COMMAND_START}sudo\s",
    rf"""{_COMMAND_START}rm\s+(?:-\S+\s+){{0,20}}["']?(?:/|~|\$HOME)/?\*?["']?(?:[\s;&|]|$)""",
    rf"{_COMMAND_START}(?:curl|wget)\s[^\n;]{{0,2000}}\|\s*(?:ba|z)?sh\b",
)


class DeniedCommand(Exception):
    """The agent reported a command that a rule forbids."""


def find_denied_lines(command: str, rules: Iterable[str]) -> str | None:
    """Whole lines, since a secret that was cut in two could not be redacted."""
    for rule in (*rules, *_DEFAULT_DENY_RULES):
        if found := re.search(rule, command, re.M):
            before, after = command[: found.start()], command[found.end() :]
            return before.rpartition("\n")[2] + found[0] + after.partition("\n")[0]
    return None


_MOST_LINES = 400


@dataclass(frozen=True)
class AgentRequest:
    prompt: str
    files: Sequence[str]
    commands: Sequence[str]

    @property
    def acceptance_command(self) -> str | None:
        """The commands as one, for an agent that runs checks of its own."""
        parts = self.commands if len(self.commands) == 1 else [f"(\n{command}\n)" for command in self.commands]
        return " && ".join(parts) or None


@dataclass
class AgentTurn:
    """What came of one prompt."""

    tree: Tree
    transcript: deque[str] = field(default_factory=lambda: deque(maxlen=_MOST_LINES))
    error: str = ""
    """By its own word, or by its exit."""
    problem: str = ""
    """What we saw go wrong, in words for the agent."""


@dataclass
class ExternalAgent:
    profile: Profile
    settings: Settings
    violation: Violation | None = None
    """Why it was stopped for good, if it was."""
    _last_prompt: float | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> "ExternalAgent":
        """Refuses now what would fail later."""
        if bool(settings.agent) == bool(settings.agent_command):
            raise UsageError("Name one agent: give --agent NAME or --agent-command 'CMD {prompt}'.")
        if bool(settings.agent_image) == settings.agent_on_host:
            raise UsageError(
                "Agents run shell commands, so say where this one may: --agent-image IMAGE for a container, or "
                "--agent-on-host, where it can do whatever you can. Give one of the two."
            )
        profile = Profile.load(settings.agent) if settings.agent else Profile.from_command(settings.agent_command or "")
        agent = cls(profile, settings)
        later = dict.fromkeys(("prompt", "prompt_line", "prompt_file", "scratch", "acceptance"), "")
        program, *_ = build_command(profile, {**later, **agent._values, "python": sys.executable}, ())
        if settings.agent_on_host:
            find_program(program, profile.env.get("PATH"))
            if settings.agent_network != "none":
                raise UsageError("--agent-network is for a container. On the host, an agent has all of your network.")
        elif unset := [name for name in settings.agent_env if name not in os.environ]:
            raise UsageError(f"--agent-env names {unset[0]}, which is not set. Export it first.")
        AgentDebugLog(Path(settings.agent_log).expanduser() if settings.agent_log else None, None)
        return agent

    def wait_for_interval(self, budget: Budget, emit: Emit) -> None:
        due = 0 if self._last_prompt is None else self._last_prompt + self.settings.agent_interval - time.monotonic()
        if due > 0:
            emit(Step(f"Waiting {due:.0f} s between prompts (--agent-interval)"))
            time.sleep(min(due, budget.seconds_left))
        budget.check_time()

    def run_turn(self, turn: AgentTurn, errand: AgentRequest, budget: Budget, emit: Emit) -> None:
        """Fills in `turn`, which keeps the transcript even if the agent is stopped."""
        settings = self.settings
        with temporary_copy(turn.tree, settings, self.profile.litter, emit) as (site, read_back):
            seconds = min(settings.agent_timeout, budget.seconds_left)
            client = HeadlessClient(
                self.profile,
                site,
                timeout=None,
                total_timeout=seconds,
                values={**self._values, "acceptance": errand.acceptance_command},
                debug_log=settings.agent_log,
            )
            try:
                with client, closing(client.stream(errand.prompt, errand.files)) as outputs:
                    self._last_prompt = time.monotonic()
                    for output in outputs:
                        self._handle_output(output, turn, emit)
                    if client.exit_code:
                        said = turn.error or next(reversed(turn.transcript), "")
                        turn.error = f"exit code {client.exit_code}" + (f": {truncate(said, 300)}" if said else "")
            except AgentTimeout:
                budget.check_time()
                turn.problem = f"The agent was stopped after {seconds:g} s (--agent-timeout)."
            try:
                turn.tree = read_back()
            except UnreadableAgentFiles as error:
                turn.problem = str(error)

    def _handle_output(self, output: Output, turn: AgentTurn, emit: Emit) -> None:
        """What is cut must be redacted first: half a secret is not found."""
        content = self.redactor.redact_text(output.content)
        line = truncate(f"$ {content}" if output.type == "tool-call" else content, 2000)
        turn.transcript.append(line)
        emit(Streamed(f"{line}\n"))
        if output.type == "error":
            turn.error = truncate(content, 300)
        rules = (*self.settings.agent_deny, *self.profile.deny)
        if output.type == "tool-call" and (lines := find_denied_lines(output.content, rules)) is not None:
            raise DeniedCommand(truncate(" ".join(self.redactor.redact_text(lines).split()), 300))

    @cached_property
    def redactor(self) -> Redactor:
        return user_redactor(self.settings.api_key)

    @property
    def _values(self) -> PlaceholderValues:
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
