"""The interface through which the rest of the engine uses a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from selfcorrect.core.budget import TokenPrice


@dataclass(frozen=True)
class ToolSpec:
    """A tool that a model may call."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """The JSON schema of the arguments: an object with `properties` and `required`."""


@dataclass(frozen=True)
class ToolCall:
    """A model's call of a tool. The name and the arguments are not checked against the tools that were offered."""

    id: str
    name: str
    arguments: Mapping[str, Any]
    error: str = ""
    """Why the call cannot be read, such as invalid JSON, in words for the model. The arguments are then empty."""


@dataclass(frozen=True)
class Message:
    """A message of a conversation. Each of an assistant's tool calls must be followed by a `tool` message."""

    role: Literal["user", "assistant", "tool"]
    content: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    """The call whose result a `tool` message holds."""


@dataclass(frozen=True)
class ModelRequest:
    """A system prompt and a user prompt, with the options for generating the reply."""

    system: str
    user: str
    max_tokens: int
    temperature: float = 0.0
    seed: int | None = None
    should_stop: Callable[[str], bool] | None = None
    """Called with the answer so far. If it returns True, the rest of the reply is not read."""
    no_docstrings: bool = False
    """Suppress docstrings with a grammar. Servers other than llama.cpp ignore this."""
    max_answer_tokens: int | None = None
    """A lower limit than `max_tokens`, which applies unless the model thinks."""
    reply_start: str = ""
    """Text that the reply goes on from, and includes. Servers other than llama.cpp ignore this.

    An indented line must come next. Leave out the line break before it, which many chat templates would strip.
    """
    is_silent: bool = False
    """Emit no `Streamed` events, because another reply is being shown."""
    is_wanted: Callable[[], bool] = lambda: True
    """Returns False once the caller has stopped waiting. A failed request is then not retried."""
    history: Sequence[Message] = ()
    """The messages after `user`. The client adds the reasoning that a provider needs back, found by the calls' ids."""
    tools: Sequence[ToolSpec] = ()
    requires_call: bool = False
    """Constrain a small model's reply to one tool call. Servers other than llama.cpp and Ollama ignore this."""


@dataclass(frozen=True)
class ModelReply:
    """A model's answer, without its reasoning, and the tokens and time that it took."""

    text: str
    cut_off: bool
    """The server stopped the reply at the output limit."""
    prompt_tokens: int
    reply_tokens: int
    seconds: float
    tool_calls: tuple[ToolCall, ...] = field(default=(), kw_only=True)
    """The calls, whether they came natively or as text. They are not part of `text`."""


class Model(Protocol):
    """A language model that answers requests."""

    @property
    def name(self) -> str: ...

    @property
    def window(self) -> int:
        """The context window: the number of tokens that a prompt and its reply may take together."""

    @property
    def reply_tokens(self) -> int:
        """The longest reply to ask for, in tokens. It is at most half of the window."""

    @property
    def is_small(self) -> bool:
        """Whether the model has few parameters. Small models copy from the prompt and ignore requests to be brief."""

    @property
    def can_use_tools(self) -> bool:
        """Whether the model is expected to work well with tools. Any model may be offered them."""

    @property
    def price(self) -> TokenPrice | None:
        """The price per token, or None if it is unknown."""

    def count_tokens(self, text: str) -> int:
        """Estimate the number of tokens in `text`, erring on the high side."""

    def complete(self, request: ModelRequest) -> ModelReply:
        """Send the request and return the reply, emitting `Streamed` events as it arrives.

        Raises:
            UsageError, EnvironmentFailure: The request failed. A failure raises no other type.
        """


@dataclass(frozen=True)
class ModelSet:
    """The models of one run: the author writes code, and the analyzer diagnoses failures."""

    author: Model
    analyzer: Model
    """The same object as `author`, unless `analyzer_model` names another."""
    open_escalation_model: Callable[[], Model] | None = None
    """Opens the model that `escalate_model` names. It is opened on demand, because most runs never need it."""
