"""The event log: a line of JSON for each event, in files of bounded size."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path

from selfcorrect.core.text import clip, visible
from selfcorrect.gate.remote.patience import Clock
from selfcorrect.jules.alerts import Alerts

_FILE_BYTES = 128 * 1024
_OLDER_FILES = 4


@dataclass(frozen=True, kw_only=True)
class Entry:
    schema: int = 1
    time: str
    event: str
    message: str
    agent: int | None = None
    session: str | None = None
    pr: int | None = None
    error: str | None = None
    alert: bool = False

    def __str__(self) -> str:
        who = f"agent {self.agent}: " if self.agent else ""
        words = " ".join(filter(None, (self.message, self.error)))
        return f"{self.time} {'ALERT ' if self.alert else ''}{self.event} {who}{words}"


class Log:
    def __init__(
        self,
        path: Path,
        repo: str,
        clock: Clock,
        redact: Callable[[str], str],
        alerts: Alerts,
        listener: Callable[[Entry], None],
    ) -> None:
        self._file = RotatingFileHandler(path, maxBytes=_FILE_BYTES, backupCount=_OLDER_FILES, delay=True)
        self._repo, self._clock, self._listener = repo, clock, listener
        self.redact, self.alerts = redact, alerts

    def close(self) -> None:
        self._file.close()

    def line(self, text: str) -> str:
        """Fit to be stored and shown."""
        return clip(" ".join(visible(self.redact(text)).split()), 1000)

    def write(
        self,
        event: str,
        message: str,
        about: tuple[int | None, str | None, int | None],
        error: Exception | None = None,
        alert: bool = False,
    ) -> None:
        agent, session, pr = about
        entry = Entry(
            time=timestamp(self._clock.now()),
            event=event,
            message=self.line(message),
            agent=agent,
            session=session,
            pr=pr,
            error=self.line(str(error)) if error else None,
            alert=alert,
        )
        self._file.handle(logging.makeLogRecord({"msg": json.dumps(asdict(entry))}))
        self._listener(entry)
        if alert and not self.alerts.send(f"selfcorrect: {self._repo}: {event}", str(entry)):
            self.write("warning", "An alert could not be delivered to every address.", about)


def read_log(path: Path) -> Iterator[Entry]:
    """The oldest first, without any line that a crash cut short."""
    for file in (*(path.with_name(f"{path.name}.{age}") for age in range(_OLDER_FILES, 0, -1)), path):
        with suppress(FileNotFoundError):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError, TypeError):
                    yield Entry(**json.loads(line))


def timestamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
