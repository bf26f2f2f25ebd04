"""Driving a coding CLI that nobody sits at.

All that passes between the client and an agent, without credentials.

One running agent: what it says, and what it waits for.
"""

import math
import os
import queue
import re
import shlex
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from selfcorrect.authors.external.environment import AgentEnvironment, HostAgentEnvironment
from selfcorrect.authors.external.output import LineBuffer, Output, OutputParser, render_terminal_line
from selfcorrect.authors.external.profile import PlaceholderValues, Profile, build_command, fill_required, fill_table
from selfcorrect.config.load import user_redactor
from selfcorrect.core.errors import EnvironmentFailure, UsageError
from selfcorrect.core.redaction import Redactor, redactable_length
from selfcorrect.core.text import strip_control_codes, truncate
from selfcorrect_sandboxes.interactive import TERMINAL_COLUMNS, TERMINAL_LINES, InteractiveProcess, ProcessSpec

_QUOTED = re.compile(r"""^[\s+#>{-]|[(=] ?f?["'`]""")
"""Code or a diff that an agent shows may hold the words of a question."""


class AgentTimeout(EnvironmentFailure):
    """The agent was stopped for taking too long."""


class UnansweredQuestion(EnvironmentFailure):
    """The agent was stopped at a question that its profile has no answer for."""

    def __init__(self, question: str) -> None:
        self.question = " ".join(question.split())
        super().__init__(
            f'The agent asked "{self.question}". Give its profile an answer, or a flag that stops it asking.'
        )


class AgentProcess:
    def __init__(
        self, child: InteractiveProcess, profile: Profile, log: Callable[[str, str], None], *, can_answer: bool
    ) -> None:
        self.has_ended = False
        self._child, self._profile, self._log, self._can_answer = child, profile, log, can_answer
        self._parser, self._streams = OutputParser(profile), {False: LineBuffer(), True: LineBuffer()}
        self._before = self._last = ""
        self._pieces: queue.Queue[tuple[bytes, bool] | None] = queue.Queue(maxsize=64)
        self._writer = ThreadPoolExecutor(1)  # an agent that does not read must not hold up the deadline
        self._code: int | None = None
        self._closing = threading.Lock()
        threading.Thread(target=self._pump, daemon=True).start()

    def send_input(self, text: str, *, last: bool = False) -> None:
        self._log("stdin", text)
        with suppress(RuntimeError):  # it was closed, which listening will show
            self._writer.submit(self._child.write, text.encode(errors="replace"))
            if last:
                self._writer.submit(self._child.end_input)

    def read_outputs(self, deadline: float) -> Iterator[Output]:
        """Until it is idle or has ended."""
        while not self.has_ended:
            if (left := deadline - time.monotonic()) <= 0:
                last = truncate((self._unfinished() or self._last).strip(), 200)
                raise AgentTimeout("The agent did not finish in time." + (f' It last said "{last}".' if last else ""))
            try:
                piece = self._pieces.get(timeout=min(left, self._profile.settle))
            except queue.Empty:
                if self._code is not None:
                    yield from self._rest()
                elif left >= self._profile.settle:
                    if self._is_idle():
                        yield from self._parser.finish()
                        return
                    yield from self._answer()
            else:
                yield from self._read(*piece) if piece else self._rest()

    def close(self) -> int:
        with self._closing:
            if self._code is None:
                self._code = self._child.close()
                self._writer.shutdown(wait=False, cancel_futures=True)
                self._log("exit", str(self._code))
            return self._code

    def _pump(self) -> None:
        """The queue is short, so an agent that floods is slowed down and fills no memory."""
        with suppress(Exception):  # each kind of connection has its own way of breaking
            for piece in self._child.output():
                self._pass_on(piece)
        self._pass_on(None)

    def _pass_on(self, piece: tuple[bytes, bool] | None) -> None:
        while self._code is None:
            with suppress(queue.Full):
                return self._pieces.put(piece, timeout=0.1)
        return None

    def _read(self, data: bytes, is_stderr: bool) -> Iterator[Output]:
        for raw in self._streams[is_stderr].feed(data):
            yield from self._line(raw, is_stderr)

    def _rest(self) -> Iterator[Output]:
        self.has_ended = True
        for is_stderr, lines in self._streams.items():
            yield from self._line(lines.flush(), is_stderr) if lines.partial_line else ()
        yield from self._parser.finish()

    def _line(self, raw: str, is_stderr: bool) -> Iterator[Output]:
        self._log("stderr" if is_stderr else "stdout", raw)
        if (line := render_terminal_line(raw)[-1000:]).strip():
            self._before, self._last = self._last, line
        # It met the end of its input there, and some take that for a yes.
        found = None if self._can_answer or _QUOTED.search(line) else re.search(self._profile.question, line)
        if found and (line[: found.start()].rstrip().endswith("?") or found[0].rstrip().endswith((":", "?"))):
            raise UnansweredQuestion(line[: found.end()])
        yield from self._parser.parse(raw, is_stderr=is_stderr)

    def _unfinished(self) -> str:
        return next(
            (line for each in self._streams.values() if (line := render_terminal_line(each.partial_line)).strip()), ""
        )[-1000:]

    def _is_idle(self) -> bool:
        for lines in self._streams.values() if self._profile.idle is not None else ():
            if lines.partial_line and re.fullmatch(
                self._profile.idle or "", render_terminal_line(lines.partial_line)[-1000:]
            ):
                self._log("idle", lines.flush())
                self._last = ""
                return True
        return False

    def _answer(self) -> Iterator[Output]:
        unfinished = self._unfinished()
        subject, question = (self._last, unfinished) if unfinished else (self._before, self._last)
        asks = any(not question[found.end() :].strip() for found in re.finditer(self._profile.question, question))
        answers = (each for each in self._profile.answers if re.search(each.question, question))
        answer = next((each for each in answers if re.search(each.subject, subject)), None)
        if not question or not (unfinished or self._can_answer) or not (asks or (answer and unfinished)):
            return
        self._log("question", question)
        if not answer or not self._can_answer:
            raise UnansweredQuestion(f"{subject} {question}")
        raw = "".join(lines.flush() for lines in self._streams.values())
        self._last = ""
        self.send_input(f"{answer.reply}\n")
        yield Output("status", f"{question.strip()} {answer.reply}", raw, {"question": question, "reply": answer.reply})


_MOST_HELD = 20_000


class AgentDebugLog:
    def __init__(self, path: Path | None, api_key: str | None) -> None:
        self._path, self._api_key = path, api_key
        self._redactor: Redactor | None = None
        self._held = defaultdict[str, str](str)
        self._lock = threading.Lock()
        self._write("")  # a bad path shows before anything is started

    def __call__(self, label: str, text: str) -> None:
        """Lines wait while they may be part of a private key."""
        if self._path is None:
            return
        with self._lock:
            self._redactor = self._redactor or user_redactor(self._api_key)
            self._held[label] += text.removesuffix("\n") + "\n"
            for name, held in self._held.items():
                length = len(held) if label == "exit" or len(held) > _MOST_HELD else redactable_length(held)
                lines, self._held[name] = self._redactor.redact_text(held[:length]).split("\n")[:-1], held[length:]
                self._write("".join(f"{time.strftime('%H:%M:%S')} {name:<8} {line!r}\n" for line in lines))

    def _write(self, text: str) -> None:
        if self._path is None:
            return
        try:
            with self._path.open("ab") as stream:
                stream.write(text.encode(errors="replace"))
        except OSError as error:
            raise UsageError(
                f"Cannot write the log {self._path}: {error.strerror}. Name a file that you can write."
            ) from None


PLAIN_TERMINAL_ENV = {
    "NO_COLOR": "true",
    "TERM": "dumb",
    "FORCE_COLOR": "0",
    "COLUMNS": str(TERMINAL_COLUMNS),
    "LINES": str(TERMINAL_LINES),
    "NO_CLEAR_LINE": "true",
    "PYTHONUNBUFFERED": "1",  # or a command is reported only after it has run
}
_PROMPT_FILE = "prompt.md"


class HeadlessClient:
    """A one-shot agent is started for each prompt. An interactive one is started once, and typed to."""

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
        """`timeout` is the seconds for one response, and `total_timeout` for all. `values` fill the placeholders."""
        self.profile = Profile.load(agent) if isinstance(agent, str) else agent
        self.exit_code: int | None = None
        """Of the last process that ended. An agent may exit 0 whatever happened."""
        self._timeout = math.inf if timeout is None else timeout
        self._end = time.monotonic() + (math.inf if total_timeout is None else total_timeout)
        self._env, self._values = env or {}, values or {}
        self._log = AgentDebugLog(Path(debug_log).expanduser() if debug_log else None, self._values.get("api_key"))
        self._conversation: AgentProcess | None = None
        self._response: Generator[Output, None, None] | None = None
        self._watchdog: threading.Timer | None = None
        self._own_site: AgentEnvironment | None = None
        if isinstance(dir, str | os.PathLike):
            if not os.path.isdir(dir):
                raise UsageError(f"{dir} is not a folder. Name the one that the agent is to work in.")
            dir = self._own_site = HostAgentEnvironment(Path(dir).resolve())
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
            conversation = yield from self._respond(strip_control_codes(prompt), files)
            is_waiting = not conversation.has_ended
        finally:
            if not is_waiting:
                self._stop()

    def close(self) -> None:
        """Ends every process that the agent started."""
        self._stop()
        if self._own_site:
            self._own_site.close()

    def _respond(self, prompt: str, files: Sequence[str]) -> Generator[Output, None, AgentProcess]:
        site, profile = self._site, self.profile
        values = {
            **self._values,
            "prompt": prompt,
            "prompt_line": " ".join(prompt.split()),
            "prompt_file": f"{site.scratch_dir}/{_PROMPT_FILE}",
            "scratch": site.scratch_dir,
            "python": site.python,
        }
        for name, text in {_PROMPT_FILE: prompt, **fill_table(profile.files, values)}.items():
            site.write_scratch_file(name, text)
        if not (conversation := self._conversation):
            conversation = self._start(values, files)
            yield from conversation.read_outputs(self._deadline()) if profile.idle is not None else ()
        if profile.idle is not None and not conversation.has_ended:
            conversation.send_input(fill_required(profile.send, values, profile))
        yield from conversation.read_outputs(self._deadline())
        return conversation

    def _start(self, values: PlaceholderValues, files: Sequence[str]) -> AgentProcess:
        profile = self.profile
        is_piped = profile.idle is None and not profile.uses_placeholder("prompt", "prompt_line", "prompt_file")
        if is_piped and profile.pty:
            raise UsageError(f"On a terminal, {profile.name} needs {{prompt}} in its `command`, or an `idle` prompt.")
        can_answer = profile.idle is not None or (bool(profile.answers) and not is_piped)
        command = list(build_command(profile, values, files))
        variables = {**PLAIN_TERMINAL_ENV, **fill_table(profile.env, values), **self._env}
        self._log("start", shlex.join(command))
        child = self._site.start(
            ProcessSpec(command, self._site.work_dir, variables, profile.pty, can_answer or is_piped)
        )
        self._conversation = conversation = AgentProcess(child, profile, self._log, can_answer=can_answer)
        if is_piped:
            conversation.send_input(f"{values['prompt']}\n", last=True)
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
