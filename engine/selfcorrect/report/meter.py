"""What a run has used of each budget so far."""

import time

from selfcorrect.core.budget import format_cost
from selfcorrect.core.events import Event, Proposed, Replied, Started


class Meter:
    def __init__(self) -> None:
        self._limits: Started | None = None
        self._started = time.monotonic()
        self._attempts = self._tokens = 0
        self._costs: list[float | None] = []

    @property
    def shows_all(self) -> bool:
        """A person who is to judge a change must see the whole of it."""
        return self._limits is not None and self._limits.autonomy != "auto"

    def take(self, event: Event) -> None:
        match event:
            case Started():  # each goal of an `operate` is a run, with attempts of its own
                self._limits, self._started, self._attempts = event, time.monotonic(), 0
            case Proposed(attempt, move) if attempt and move != "search":
                self._attempts += 1
            case Replied():
                self._tokens += event.prompt_tokens + event.reply_tokens
                self._costs.append(event.cost)

    def __str__(self) -> str:
        if not (limits := self._limits):
            return ""
        parts = [
            f"{self._attempts} of {limits.max_attempts} attempts",
            f"{time.monotonic() - self._started:.0f}{_of(limits.max_time)} s",
        ]
        if self._tokens or limits.token_budget:
            parts.append(f"{self._tokens:,}{_of(limits.token_budget)} tokens")
        if self._costs:
            cost = None if None in self._costs else sum(filter(None, self._costs))
            parts.append(format_cost(cost) + (f" of {format_cost(limits.max_cost)}" if limits.max_cost else ""))
        return f"used so far: {', '.join(parts)}"


def _of(limit: float | None) -> str:
    return f" of {limit:,.0f}" if limit else ""
