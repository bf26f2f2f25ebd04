"""Time, tokens and money."""

import math
import time
from dataclasses import dataclass, field

from selfcorrect.core.errors import UsageError
from selfcorrect.core.result import Status

_MIN_REPLY_TOKENS = 16


class RunHalted(Exception):
    """Ends a run before its loop does. That is a result, and no error."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class TokenPrice:
    """US dollars a token."""

    prompt: float
    reply: float

    def cost(self, prompt_tokens: int, reply_tokens: int) -> float:
        return prompt_tokens * self.prompt + reply_tokens * self.reply


@dataclass
class Budget:
    max_time: float | None
    max_tokens: int | None
    max_cost: float | None
    tokens: int = 0
    cost: float | None = 0.0
    """None once a model of unknown price has been used."""
    _started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        return max(0, (self.max_time or math.inf) - self.seconds)

    def check_time(self) -> None:
        if not self.seconds_left:
            raise RunHalted("budget", f"The time of {self.max_time:g} s is used up (--max-time).")

    def charge(self, tokens: int, cost: float | None) -> None:
        self.tokens += tokens
        self.cost = None if cost is None or self.cost is None else self.cost + cost

    def reply_limit(self, model: str, price: TokenPrice | None, prompt_tokens: int) -> tuple[float, RunHalted]:
        """The longest reply that can be afforded, and the end of the run if that is too short."""
        most_tokens, most_cost = self.max_tokens, self.max_cost
        by_tokens = (most_tokens or math.inf) - self.tokens - prompt_tokens
        by_cost = math.inf
        if most_cost is not None:
            if price is None or self.cost is None:
                raise UsageError(f"The price of {model} is unknown, so --max-cost cannot be kept. Use --token-budget.")
            by_cost = (most_cost - self.cost - price.cost(prompt_tokens, 0)) / price.reply if price.reply else math.inf
        if by_cost < by_tokens:
            halt = RunHalted("budget", f"Another reply would cost more than is left of ${most_cost:g} (--max-cost).")
        else:
            halt = RunHalted(
                "budget", f"Another reply would take more than is left of {most_tokens} tokens (--token-budget)."
            )
        if min(by_cost, by_tokens) < _MIN_REPLY_TOKENS:
            raise halt
        return min(by_cost, by_tokens), halt


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "cost unknown"
    return f"${cost:.2f}" if cost >= 0.1 else f"${cost:.2g}" if cost >= 1e-4 else "under $0.0001" if cost else "free"
