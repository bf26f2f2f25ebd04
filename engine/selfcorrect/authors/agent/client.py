"""Driving a coding CLI that nobody sits at."""

import math
import os
import shlex
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Self

from selfcorrect.authors.agent.conversation import AgentTimeout, Conversation
from selfcorrect.authors.agent.debug_log import DebugLog
from selfcorrect.authors.agent.output import Output
from selfcorrect.authors.agent.placeholders import Values, arguments, filled_table, required
from selfcorrect.authors.agent.profile import Profile
from selfcorrect.authors.agent.sites import Host, Site
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import plain
from selfcorrect_sandboxes.attended import COLUMNS, LINES, Launch

PLAIN_TERMINAL = {
    "NO_COLOR": "true",
    "TERM": "dumb",
    "FORCE_COLOR": "0",
    "COLUMNS": str(COLUMNS),
    "LINES": str(LINES),
    "NO_CLEAR_LINE": "true",
    "PYTHONUNBUFFERED": "1",  # or a command is reported only after it has run
}
_PROMPT_FILE = "prompt.md"


class HeadlessClient:
    """A one-shot agent is started for each prompt. An interactive one is started once, and typed to."""

    def __init__(
        self,
        agent: str | Profile,
        dir: str | os.PathLike[str] | Site = ".",
        *,
        timeout: float | None = 600,
        total_timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        values: Values | None = None,
        debug_log: str | os.PathLike[str] | None = None,
    ) -> None:
        """`timeout` is the seconds for one response, and `total_timeout` for all. `values` fill the placeholders."""
        self.profile = Profile.load(agent) if isinstance(agent, str) else agent
        self.exit_code: int | None = None
        """Of the last process that ended. An agent may exit 0 whatever happened."""
        self._timeout = math.inf if timeout is None else timeout
        self._end = time.monotonic() + (math.inf if total_timeout is None else total_timeout)
        self._env, self._values = env or {}, values or {}
        self._log = DebugLog(Path(debug_log).expanduser() if debug_log else None, self._values.get("api_key"))
        self._conversation: Conversation | None = None
        self._response: Generator[Output, None, None] | None = None
        self._watchdog: threading.Timer | None = None
        self._own_site: Site | None = None
        if isinstance(dir, str | os.PathLike):
            if not os.path.isdir(dir):
                raise UsageError(f"{dir} is not a folder. Name the one that the agent is to work in.")
            dir = self._own_site = Host(Path(dir).resolve())
        self._site = dir

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, prompt: str, files: Sequence[str] = ()) -> list[Output]:
        return list(self.stream(prompt, files))

    def stream(self, prompt: str, files: Sequence[str] = ()) -> Generator[Output, None, None]:
        """The response as it comes. An error, or leaving it unfinished, stops the agent."""
        if self._response:  # the rest of it would pass for the answer to this prompt
            self._response.close()
        self._response = self._stream(prompt, files)
        return self._response

    def _stream(self, prompt: str, files: Sequence[str]) -> Generator[Output, None, None]:
        is_waiting = False
        try:
            if time.monotonic() >= self._end:
                raise AgentTimeout("The agent's total time is used up.")
            conversation = yield from self._respond(plain(prompt), files)
            is_waiting = not conversation.has_ended
        finally:
            if not is_waiting:
                self._stop()

    def close(self) -> None:
        """Ends every process that the agent started."""
        self._stop()
        if self._own_site:
            self._own_site.close()

    def _respond(self, prompt: str, files: Sequence[str]) -> Generator[Output, None, Conversation]:
        site, profile = self._site, self.profile
        values = {
            **self._values,
            "prompt": prompt,
            "prompt_line": " ".join(prompt.split()),
            "prompt_file": f"{site.scratch}/{_PROMPT_FILE}",
            "scratch": site.scratch,
            "python": site.python,
        }
        for name, text in {_PROMPT_FILE: prompt, **filled_table(profile.files, values)}.items():
            site.put(name, text)
        if not (conversation := self._conversation):
            conversation = self._start(values, files)
            yield from conversation.listen(self._deadline()) if profile.idle is not None else ()
        if profile.idle is not None and not conversation.has_ended:
            conversation.say(required(profile.send, values, profile))
        yield from conversation.listen(self._deadline())
        return conversation

    def _start(self, values: Values, files: Sequence[str]) -> Conversation:
        profile = self.profile
        is_piped = profile.idle is None and not profile.uses("prompt", "prompt_line", "prompt_file")
        if is_piped and profile.pty:
            raise UsageError(f"On a terminal, {profile.name} needs {{prompt}} in its `command`, or an `idle` prompt.")
        can_answer = profile.idle is not None or (bool(profile.answers) and not is_piped)
        command = list(arguments(profile, values, files))
        variables = {**PLAIN_TERMINAL, **filled_table(profile.env, values), **self._env}
        self._log("start", shlex.join(command))
        child = self._site.start(Launch(command, self._site.work, variables, profile.pty, can_answer or is_piped))
        self._conversation = conversation = Conversation(child, profile, self._log, can_answer=can_answer)
        if is_piped:
            conversation.say(f"{values['prompt']}\n", last=True)
        if self._end < math.inf:  # it also ends while nobody listens
            self._watchdog = threading.Timer(self._end - time.monotonic() + 1, conversation.close)
            self._watchdog.daemon = True
            self._watchdog.start()
        return conversation

    def _deadline(self) -> float:
        return min(self._end, time.monotonic() + self._timeout)

    def _stop(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        conversation, self._conversation = self._conversation, None
        if conversation:
            self.exit_code = conversation.close()
