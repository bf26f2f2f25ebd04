"""One running agent: what it says, and what it waits for."""

import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from selfcorrect.authors.agent.output import Lines, Output, OutputParser, shown
from selfcorrect.authors.agent.profile import Profile
from selfcorrect.core.errors import EnvironmentFailure
from selfcorrect.core.text import clip
from selfcorrect_sandboxes.attended import Child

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


class Conversation:
    def __init__(self, child: Child, profile: Profile, log: Callable[[str, str], None], *, can_answer: bool) -> None:
        self.has_ended = False
        self._child, self._profile, self._log, self._can_answer = child, profile, log, can_answer
        self._parser, self._streams = OutputParser(profile), {False: Lines(), True: Lines()}
        self._before = self._last = ""
        self._pieces: queue.Queue[tuple[bytes, bool] | None] = queue.Queue(maxsize=64)
        self._writer = ThreadPoolExecutor(1)  # an agent that does not read must not hold up the deadline
        self._code: int | None = None
        self._closing = threading.Lock()
        threading.Thread(target=self._pump, daemon=True).start()

    def say(self, text: str, *, last: bool = False) -> None:
        self._log("stdin", text)
        with suppress(RuntimeError):  # it was closed, which listening will show
            self._writer.submit(self._child.write, text.encode(errors="replace"))
            if last:
                self._writer.submit(self._child.end_input)

    def listen(self, deadline: float) -> Iterator[Output]:
        """Until it is idle or has ended."""
        while not self.has_ended:
            if (left := deadline - time.monotonic()) <= 0:
                last = clip((self._unfinished() or self._last).strip(), 200)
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
            yield from self._line(lines.take(), is_stderr) if lines.unfinished else ()
        yield from self._parser.finish()

    def _line(self, raw: str, is_stderr: bool) -> Iterator[Output]:
        self._log("stderr" if is_stderr else "stdout", raw)
        if (line := shown(raw)[-1000:]).strip():
            self._before, self._last = self._last, line
        # It met the end of its input there, and some take that for a yes.
        found = None if self._can_answer or _QUOTED.search(line) else re.search(self._profile.question, line)
        if found and (line[: found.start()].rstrip().endswith("?") or found[0].rstrip().endswith((":", "?"))):
            raise UnansweredQuestion(line[: found.end()])
        yield from self._parser.parse(raw, is_stderr=is_stderr)

    def _unfinished(self) -> str:
        return next((line for each in self._streams.values() if (line := shown(each.unfinished)).strip()), "")[-1000:]

    def _is_idle(self) -> bool:
        for lines in self._streams.values() if self._profile.idle is not None else ():
            if lines.unfinished and re.fullmatch(self._profile.idle or "", shown(lines.unfinished)[-1000:]):
                self._log("idle", lines.take())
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
        raw = "".join(lines.take() for lines in self._streams.values())
        self._last = ""
        self.say(f"{answer.reply}\n")
        yield Output("status", f"{question.strip()} {answer.reply}", raw, {"question": question, "reply": answer.reply})
