"""The debug log of everything that passes between the client and an agent."""

import threading
import time
from collections import defaultdict
from pathlib import Path

from selfcorrect.config.load import user_redactor
from selfcorrect.core.errors import UsageError
from selfcorrect.core.redaction import Redactor, redactable_length

_MAX_PENDING_CHARACTERS = 20_000


class AgentDebugLog:
    """Appends timestamped lines to a file, with secrets redacted. It does nothing if `path` is None."""

    def __init__(self, path: Path | None, api_key: str | None) -> None:
        self._path = path
        self._api_key = api_key
        self._redactor: Redactor | None = None
        self._pending = defaultdict[str, str](str)
        self._lock = threading.Lock()
        self._write("")  # report an unwritable path before the agent is started

    def __call__(self, label: str, text: str) -> None:
        """Log `text` under `label`, such as "stdout". Lines are held back while they may be part of a private key."""
        if self._path is None:
            return
        with self._lock:
            self._redactor = self._redactor or user_redactor(self._api_key)
            self._pending[label] += text.removesuffix("\n") + "\n"
            for name, pending in self._pending.items():
                must_flush = label == "exit" or len(pending) > _MAX_PENDING_CHARACTERS
                length = len(pending) if must_flush else redactable_length(pending)
                lines = self._redactor.redact_text(pending[:length]).split("\n")[:-1]
                self._pending[name] = pending[length:]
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
