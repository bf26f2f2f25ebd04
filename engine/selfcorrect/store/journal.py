"""A run's model replies and the person's answers, in order."""

import json
import sqlite3
from collections import deque
from typing import Any


class StoredJournal:
    def __init__(self, database: sqlite3.Connection, run: str) -> None:
        self._database, self._run = database, run
        rows = database.execute("SELECT id, question, answer FROM journal WHERE run = ? ORDER BY id", (run,))
        self._ahead = deque(rows.fetchall())

    def recall(self, question: str) -> dict[str, Any] | None:
        if self._ahead and self._ahead[0][1] == question:
            return dict(json.loads(self._ahead.popleft()[2]))
        return None

    def note(self, question: str, answer: dict[str, Any]) -> None:
        if self._ahead:  # the run has taken another turn than last time, so the rest answers nothing
            self._database.execute("DELETE FROM journal WHERE run = ? AND id >= ?", (self._run, self._ahead[0][0]))
            self._ahead.clear()
        self._database.execute(
            "INSERT INTO journal (run, question, answer) VALUES (?, ?, ?)", (self._run, question, json.dumps(answer))
        )
