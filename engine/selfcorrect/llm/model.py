"""What the rest of the engine knows of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from selfcorrect.core.budget import TokenPrice


@dataclass(frozen=True)
class ModelRequest:
    system: str
    user: str
    max_tokens: int
    temperature: float = 0.0
    seed: int | None = None
    should_stop: Callable[[str], bool] | None = None
    """Given the reply so far, says that the rest is not worth waiting for."""
    no_docstrings: bool = False
    """A wish, which only llama.cpp can grant."""
    is_wanted: Callable[[], bool] = lambda: True
    """False once the caller has stopped waiting. A failed request is then not tried again."""


@dataclass(frozen=True)
class ModelReply:
    text: str
    cut_off: bool
    """The server stopped it at the output limit."""
    prompt_tokens: int
    reply_tokens: int
    seconds: float


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def window(self) -> int:
        """Tokens that a prompt and its reply may take together."""

    @property
    def reply_tokens(self) -> int:
        """The longest reply to ask for; at most half of the window."""

    @property
    def is_small(self) -> bool:
        """Such a model copies what it is shown, and is wordy whatever it is told."""

    @property
    def price(self) -> TokenPrice | None:
        """None where it is unknown."""

    def count_tokens(self, text: str) -> int:
        """How many tokens `text` takes, erring on the high side."""

    def complete(self, request: ModelRequest) -> ModelReply:
        """Streams `Streamed` events meanwhile. Raises `UsageError` or `EnvironmentFailure`, and nothing else."""


@dataclass(frozen=True)
class ModelSet:
    author: Model
    analyzer: Model
    """The same object as `author`, unless `analyzer_model` names another."""
    open_escalation_model: Callable[[], Model] | None = None
    """Starts `escalate_model`, which most runs never need."""
