"""`HeadlessClient`, which drives a coding agent's CLI without a user at the terminal."""

import math
import os
import shlex
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Self

from selfcorrect.authors.external.debug_log import AgentDebugLog
from selfcorrect.authors.external.environment import AgentEnvironment, HostAgentEnvironment
from selfcorrect.authors.external.output import Output
from selfcorrect.authors.external.process import AgentProcess, AgentTimeout
from selfcorrect.authors.external.profile import PlaceholderValues, Profile, build_command, fill_required, fill_table
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import strip_control_codes
from selfcorrect_sandboxes.interactive import TERMINAL_COLUMNS, TERMINAL_LINES, ProcessSpec

PLAIN_TERMINAL_ENV = {
    "NO_COLOR": "true",
    "TERM": "dumb",
    "FORCE_COLOR": "0",
    "COLUMNS": str(TERMINAL_COLUMNS),
    "LINES": str(TERMINAL_LINES),
    "NO_CLEAR_LINE": "true",
    "PYTHONUNBUFFERED": "1",  # otherwise a command is reported only after it has run
}
_PROMPT_FILE = "prompt.md"


class HeadlessClient:
    """Sends prompts to a coding agent's CLI, and returns its output as typed `Output` values.

    A one-shot agent is started for each prompt. An interactive agent is started once, and prompts are typed into it.
    """

    def __init__(
        self,
        agent: str | Profile,
        dir: str | os.PathLike[str] | AgentEnvironment = ".",
        *,
        timeout: float | None = 600,
        total_timeout: float | None = None,
        env: Mapping[str, str] | None = None,
        values: PlaceholderValues | None = None,
        debug_log: str | os.PathLike[str] | None = None,
    ) -> None:
        """Create a client. The agent is not started until the first prompt.

        Args:
            agent: A profile, or the name or path of one.
            dir: The folder or environment that the agent works in.
            timeout: The seconds allowed for one response, or None for no limit.
            total_timeout: The seconds allowed for all responses together, counted from now.
            env: Extra environment variables for the agent.
            values: Values for the profile's placeholders, such as `model`.
            debug_log: A file to which all input and output is appended, with secrets redacted.
        """
        self.profile = Profile.load(agent) if isinstance(agent, str) else agent
        self.exit_code: int | None = None
        """The exit code of the last process that ended. Some agents exit with 0 even after a failure."""
        self._timeout = math.inf if timeout is None else timeout
        self._total_deadline = time.monotonic() + (math.inf if total_timeout is None else total_timeout)
        self._env = env or {}
        self._values = values or {}
        self._log = AgentDebugLog(Path(debug_log).expanduser() if debug_log else None, self._values.get("api_key"))
        self._process: AgentProcess | None = None
        self._response: Generator[Output, None, None] | None = None
        self._watchdog: threading.Timer | None = None
        self._own_environment: AgentEnvironment | None = None
        if isinstance(dir, str | os.PathLike):
            if not os.path.isdir(dir):
                raise UsageError(f"{dir} is not a folder. Name the one that the agent is to work in.")
            dir = self._own_environment = HostAgentEnvironment(Path(dir).resolve())
        self._environment = dir

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, prompt: str, files: Sequence[str] = ()) -> list[Output]:
        """Send a prompt and return the whole response. See `stream`."""
        return list(self.stream(prompt, files))

    def stream(self, prompt: str, files: Sequence[str] = ()) -> Generator[Output, None, None]:
        """Send a prompt and yield the response as it arrives. An error, or closing the generator, stops the agent.

        Args:
            files: The paths for the profile's `{files}` placeholder.

        Raises:
            AgentTimeout: The response took longer than a timeout allows.
            UnansweredQuestion: The agent asked a question that the profile has no answer for.
        """
        if self._response:  # the rest of the last response would be mistaken for this one
            self._response.close()
        self._response = self._stream(prompt, files)
        return self._response

    def close(self) -> None:
        """End the agent and every process that it started."""
        self._stop()
        if self._own_environment:
            self._own_environment.close()

    def _stream(self, prompt: str, files: Sequence[str]) -> Generator[Output, None, None]:
        is_waiting = False
        try:
            if time.monotonic() >= self._total_deadline:
                raise AgentTimeout("The agent's total time is used up.")
            process = yield from self._respond(strip_control_codes(prompt), files)
            is_waiting = not process.has_ended
        finally:
            if not is_waiting:
                self._stop()

    def _respond(self, prompt: str, files: Sequence[str]) -> Generator[Output, None, AgentProcess]:
        environment, profile = self._environment, self.profile
        values = {
            **self._values,
            "prompt": prompt,
            "prompt_line": " ".join(prompt.split()),
            "prompt_file": f"{environment.scratch_dir}/{_PROMPT_FILE}",
            "scratch": environment.scratch_dir,
            "python": environment.python,
        }
        for name, text in {_PROMPT_FILE: prompt, **fill_table(profile.files, values)}.items():
            environment.write_scratch_file(name, text)
        is_interactive = profile.idle is not None
        process = self._process
        if process is None:
            process = self._start(values, files)
            if is_interactive:  # read the greeting, up to the first input prompt
                yield from process.read_outputs(self._deadline())
        if is_interactive and not process.has_ended:
            process.send_input(fill_required(profile.send, values, profile))
        yield from process.read_outputs(self._deadline())
        return process

    def _start(self, values: PlaceholderValues, files: Sequence[str]) -> AgentProcess:
        profile = self.profile
        is_piped = profile.idle is None and not profile.uses_placeholder("prompt", "prompt_line", "prompt_file")
        if is_piped and profile.pty:
            raise UsageError(f"On a terminal, {profile.name} needs {{prompt}} in its `command`, or an `idle` prompt.")
        can_answer = profile.idle is not None or (bool(profile.answers) and not is_piped)
        command = list(build_command(profile, values, files))
        variables = {**PLAIN_TERMINAL_ENV, **fill_table(profile.env, values), **self._env}
        self._log("start", shlex.join(command))
        child = self._environment.start(
            ProcessSpec(
                command, self._environment.work_dir, variables, terminal=profile.pty, takes_input=can_answer or is_piped
            )
        )
        self._process = process = AgentProcess(child, profile, self._log, can_answer=can_answer)
        if is_piped:
            process.send_input(f"{values['prompt']}\n", last=True)
        if self._total_deadline < math.inf:  # enforce the total timeout even while the caller is not reading
            self._watchdog = threading.Timer(self._total_deadline - time.monotonic() + 1, process.close)
            self._watchdog.daemon = True
            self._watchdog.start()
        return process

    def _deadline(self) -> float:
        return min(self._total_deadline, time.monotonic() + self._timeout)

    def _stop(self) -> None:
        if self._watchdog:
            self._watchdog.cancel()
        process, self._process = self._process, None
        if process:
            self.exit_code = process.close()
