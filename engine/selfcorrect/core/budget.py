"""A run's limits on time, tokens and cost."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from selfcorrect.core.errors import UsageError
from selfcorrect.core.result import Status

_MIN_REPLY_TOKENS = 16


class RunHalted(Exception):
    """Raised to end a run early with the given status. The run reports a result, not an error."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class TokenPrice:
    """A model's price in US dollars per token."""

    prompt: float
    reply: float

    def cost(self, prompt_tokens: int, reply_tokens: int) -> float:
        """Return the cost of one model call in US dollars."""
        return prompt_tokens * self.prompt + reply_tokens * self.reply


@dataclass
class Budget:
    """A run's limits, and how much it has used. A limit of None means unlimited."""

    max_time: float | None
    max_tokens: int | None
    max_cost: float | None
    tokens: int = 0
    cost: float | None = 0.0
    """None once a model of unknown price has been used."""
    _started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        """The time since the budget was created."""
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        """The time that remains, which is infinite if there is no time limit."""
        return max(0, (self.max_time or math.inf) - self.seconds)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Do not count the time that the block takes."""
        start = time.monotonic()
        yield
        self._started += time.monotonic() - start

    def check_time(self) -> None:
        """Raise `RunHalted` if the time is used up."""
        if not self.seconds_left:
            raise RunHalted("budget", f"The time of {self.max_time:g} s is used up (--max-time).")

    def charge(self, tokens: int, cost: float | None) -> None:
        """Add one model call's usage. `cost` is None if the model's price is unknown."""
        self.tokens += tokens
        self.cost = None if cost is None or self.cost is None else self.cost + cost

    def reply_limit(self, model: str, price: TokenPrice | None, prompt_tokens: int) -> tuple[float, RunHalted]:
        """Work out how long a reply the budget can still afford.

        Returns:
            The limit in tokens, which may be infinite, and the exception to raise if the reply is cut off at it.

        Raises:
            RunHalted: Not even a minimal reply can be afforded.
            UsageError: There is a cost limit, but the price is unknown.
        """
        max_tokens, max_cost = self.max_tokens, self.max_cost
        by_tokens = (max_tokens or math.inf) - self.tokens - prompt_tokens
        by_cost = math.inf
        if max_cost is not None:
            if price is None or self.cost is None:
                raise UsageError(f"The price of {model} is unknown, so --max-cost cannot be kept. Use --token-budget.")
            if price.reply:
                by_cost = (max_cost - self.cost - price.cost(prompt_tokens, 0)) / price.reply
        if by_cost < by_tokens:
            halt = RunHalted("budget", f"Another reply would cost more than is left of ${max_cost:g} (--max-cost).")
        else:
            halt = RunHalted(
                "budget", f"Another reply would take more than is left of {max_tokens} tokens (--token-budget)."
            )
        if min(by_cost, by_tokens) < _MIN_REPLY_TOKENS:
            raise halt
        return min(by_cost, by_tokens), halt


def format_cost(cost: float | None) -> str:
    """Format a cost in US dollars for display."""
    if cost is None:
        return "cost unknown"
    if cost >= 0.1:
        return f"${cost:.2f}"
    if cost >= 1e-4:
        return f"${cost:.2g}"
    return "under $0.0001" if cost else "free"
