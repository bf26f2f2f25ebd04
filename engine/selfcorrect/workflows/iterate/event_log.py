"""The loop's event log, one line of JSON per event in rotating files, and the alerts that it sends through apprise."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path

from selfcorrect.core.clock import Clock
from selfcorrect.core.errors import UsageError
from selfcorrect.core.text import make_printable, truncate

_MAX_FILE_BYTES = 128 * 1024
_BACKUP_FILES = 4


@dataclass(frozen=True, kw_only=True)
class IterateLogEntry:
    """One event in the log. It is stored and printed by field name."""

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
        prefix = f"agent {self.agent}: " if self.agent else ""
        text = " ".join(filter(None, (self.message, self.error)))
        return f"{self.time} {'ALERT ' if self.alert else ''}{self.event} {prefix}{text}"


class AlertSender:
    """Sends alerts to the user's apprise URLs. Without URLs it does nothing, and does not need apprise."""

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
        logging.getLogger("apprise").disabled = True  # it may log the URLs, which contain secrets
        # Synchronous mode, because apprise's threads would delay a shutdown.
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
        for number, url in enumerate(urls, 1):
            if not self._apprise.add(url):
                raise UsageError(f"apprise does not know alert address {number}. Write it like ntfys://HOST/TOPIC.")

    def send(self, title: str, text: str) -> bool:
        """Send an alert to every URL, and return whether all were delivered."""
        return self._apprise is None or bool(self._apprise.notify(text, title, "warning", body_format="text"))


class IterateLog:
    """Writes each event to the log file and passes it to `listener`, with secrets redacted."""

    def __init__(
        self,
        path: Path,
        repo: str,
        clock: Clock,
        redact: Callable[[str], str],
        alerts: AlertSender,
        listener: Callable[[IterateLogEntry], None],
    ) -> None:
        self._file = RotatingFileHandler(path, maxBytes=_MAX_FILE_BYTES, backupCount=_BACKUP_FILES, delay=True)
        self._repo, self._clock, self._listener = repo, clock, listener
        self.redact, self.alerts = redact, alerts

    def close(self) -> None:
        self._file.close()

    def sanitize(self, text: str) -> str:
        """Return `text` as one printable line of limited length, with secrets redacted."""
        return truncate(" ".join(make_printable(self.redact(text)).split()), 1000)

    def write(
        self,
        event: str,
        message: str,
        about: tuple[int | None, str | None, int | None],
        error: Exception | None = None,
        alert: bool = False,
    ) -> None:
        """Log an event.

        Args:
            event: The event's name, such as "pr_merged".
            message: What happened.
            about: The agent's number, its session id and its pull request number, each if known.
            error: The error that caused the event.
            alert: Whether to send it as an alert too.
        """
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
    """Yield the entries of the log and its backups, oldest first, skipping any line that a crash cut short."""
    backups = [path.with_name(f"{path.name}.{age}") for age in range(_BACKUP_FILES, 0, -1)]
    for file in (*backups, path):
        with suppress(FileNotFoundError):
            for line in file.read_bytes().splitlines():
                with suppress(ValueError, TypeError):
                    yield IterateLogEntry(**json.loads(line))


def format_timestamp(time: float) -> str:
    """Format seconds since the epoch as an ISO 8601 time in UTC."""
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
