"""All that passes between the client and an agent, without credentials."""

import threading
import time
from collections import defaultdict
from pathlib import Path

from selfcorrect.core.errors import UsageError
from selfcorrect.core.redaction import Redactor, settled_length

_MOST_HELD = 20_000


class DebugLog:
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
            self._redactor = self._redactor or Redactor.for_user(self._api_key)
            self._held[label] += text.removesuffix("\n") + "\n"
            for name, held in self._held.items():
                length = len(held) if label == "exit" or len(held) > _MOST_HELD else settled_length(held)
                lines, self._held[name] = self._redactor.text(held[:length]).split("\n")[:-1], held[length:]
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
