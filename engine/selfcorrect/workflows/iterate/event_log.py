"""The event log: a line of JSON for each event, in files of bounded size.

Alerts beyond the terminal, through apprise.
"""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path

from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import make_printable, truncate
from selfcorrect.github.retry import Clock


class AlertSender:
    def __init__(self, urls: Sequence[str]) -> None:
        self._apprise = None
        if not urls:
            return
        try:
            import apprise
        except ImportError:
            raise UsageError(
                "Alerts need apprise. Install selfcorrect with its extra: `selfcorrect[alerts]`."
            ) from None
        logging.getLogger("apprise").disabled = True  # its lines can hold the addresses, which hold secrets
        # Without threads of its own, which would hold up a shutdown.
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        for number, url in enumerate(urls, 1):
            if not self._apprise.add(url):
                raise UsageError(f"apprise does not know alert address {number}. Write it like ntfys://HOST/TOPIC.")

    def send(self, title: str, text: str) -> bool:
        """False if any did not arrive."""
        return self._apprise is None or bool(self._apprise.notify(text, title, "warning", body_format="text"))


_FILE_BYTES = 128 * 1024
_OLDER_FILES = 4


@dataclass(frozen=True, kw_only=True)
class IterateLogEntry:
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


class IterateLog:
    def __init__(
        self,
        path: Path,
        repo: str,
        clock: Clock,
        redact: Callable[[str], str],
        alerts: AlertSender,
        listener: Callable[[IterateLogEntry], None],
    ) -> None:
        self._file = RotatingFileHandler(path, maxBytes=_FILE_BYTES, backupCount=_OLDER_FILES, delay=True)
        self._repo, self._clock, self._listener = repo, clock, listener
        self.redact, self.alerts = redact, alerts

    def close(self) -> None:
        self._file.close()

    def sanitize(self, text: str) -> str:
        """Fit to be stored and shown."""
        return truncate(" ".join(make_printable(self.redact(text)).split()), 1000)

    def write(
        self,
        event: str,
        message: str,
        about: tuple[int | None, str | None, int | None],
        error: Exception | None = None,
        alert: bool = False,
    ) -> None:
        agent, session, pr = about
        entry = IterateLogEntry(
            time=format_timestamp(self._clock.now()),
            event=event,
            message=self.sanitize(message),
            agent=agent,
            session=session,
            pr=pr,
            error=self.sanitize(str(error)) if error else None,
            alert=alert,
        )
        self._file.handle(logging.makeLogRecord({"msg": json.dumps(asdict(entry))}))
        self._listener(entry)
        if alert and not self.alerts.send(f"selfcorrect: {self._repo}: {event}", str(entry)):
            self.write("warning", "An alert could not be delivered to every address.", about)


def read_log(path: Path) -> Iterator[IterateLogEntry]:
    """The oldest first, without any line that a crash cut short."""
    for file in (*(path.with_name(f"{path.name}.{age}") for age in range(_OLDER_FILES, 0, -1)), path):
        with suppress(FileNotFoundError):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError, TypeError):
                    yield IterateLogEntry(**json.loads(line))


def format_timestamp(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
