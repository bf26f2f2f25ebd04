"""A run's model replies and the person's answers, in order."""

import json
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from selfcorrect.core.redaction import Redactor, map_strings


class _UnknownSecret(Exception):
    pass


class SqliteJournal:
    """Secrets are stored as salted hashes. On recall they are looked for among the known ones, and in `sources`."""

    def __init__(
        self, database: sqlite3.Connection, run: str, redactor: Redactor, sources: Callable[[], Iterable[str]]
    ) -> None:
        self._database, self._run, self._redactor, self._sources = database, run, redactor, sources
        rows = database.execute("SELECT id, question, answer FROM journal WHERE run = ? ORDER BY id", (run,))
        self._ahead = deque(rows.fetchall())

    def lookup(self, question: str) -> dict[str, Any] | None:
        """Return the next stored answer if it was given to `question`, and else None.

        A question is its kind, a space and its subject. An entry that holds only a kind answers any of that kind.
        """
        kind = question.partition(" ")[0]
        if not self._ahead or self._ahead[0][1] not in (self._redactor.redact_text(question), kind):
            return None
        try:
            answer = map_strings(dict(json.loads(self._ahead[0][2])), self._unsealed)
        except _UnknownSecret:
            return None
        self._ahead.popleft()
        return answer

    def record(self, question: str, answer: dict[str, Any]) -> None:
        if self._ahead:  # the run has taken another turn than last time, so the rest answers nothing
            self._database.execute("DELETE FROM journal WHERE run = ? AND id >= ?", (self._run, self._ahead[0][0]))
            self._ahead.clear()
        answer = {key: self._protect_secrets(key, value) for key, value in answer.items()}
        self._database.execute(
            "INSERT INTO journal (run, question, answer) VALUES (?, ?, ?)",
            (self._run, self._redactor.redact_text(question), json.dumps(answer)),
        )

    def _protect_secrets(self, key: str, value: Any) -> Any:
        """A prompt is only ever shown again. All else steers the run, and must come back exactly."""
        if key == "prompt":
            return self._redactor.redact_data(value)
        return map_strings(value, lambda text: self._redactor.seal(text, self._run))

    def _unsealed(self, text: str) -> str:
        if (unsealed := self._redactor.unseal(text, self._run, self._sources)) is None:
            raise _UnknownSecret
        return unsealed
