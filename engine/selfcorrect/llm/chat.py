"""A chat request and the parts of its streamed reply, in the same form for every provider."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from selfcorrect.llm.tokens import estimate_tokens


@dataclass(frozen=True, kw_only=True)
class ChatRequest:
    """A chat request in OpenAI's terms."""

    messages: list[dict[str, Any]]
    parameters: Mapping[str, Any]
    timeout: float
    """The longest wait for a part of the reply, in seconds."""
    reading_time: float = 0
    """How much longer the first part may take, if the server sends keep-alives meanwhile."""

    @property
    def max_tokens(self) -> int:
        return int(self.parameters.get("max_tokens") or self.parameters["max_completion_tokens"])

    @property
    def reply_start(self) -> str:
        """The text that the server is to go on from, if any."""
        last = self.messages[-1]
        return str(last["content"]) if last["role"] == "assistant" else ""

    def count_tokens(self) -> int:
        """Estimate the number of tokens in the prompt."""
        texts = [message.get(key, "") for message in self.messages for key in ("content", "reasoning_content")]
        calls = [call["function"]["arguments"] for message in self.messages for call in message.get("tool_calls", ())]
        return sum(map(estimate_tokens, [*texts, *calls, *map(json.dumps, self.parameters.get("tools", ()))]))


@dataclass(frozen=True, kw_only=True)
class StreamChunk:
    """One part of a streamed reply."""

    text: str = ""
    reasoning: str = ""
    arguments: str = ""
    """A part of a tool call's arguments, to show progress."""
    calls: tuple[tuple[str, str, str], ...] = ()
    """The id, name and JSON arguments of each tool call that is complete."""
    reasoning_fields: Mapping[str, Any] = field(default_factory=dict)
    """The reasoning behind the calls, in the form in which the provider wants it back."""
    cut_off: bool = False
    """The server stopped the reply at the output limit."""
    usage: tuple[int, int] | None = None
    """The server's counts of prompt tokens and of reply tokens, which include hidden reasoning."""
