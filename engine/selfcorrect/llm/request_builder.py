"""Builds the chat requests for one model, and adapts them to what its server turns out to refuse."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from selfcorrect.config.schema import Settings
from selfcorrect.core.events import Emit, Notice
from selfcorrect.llm.chat import ChatRequest
from selfcorrect.llm.conversation import (
    native_messages,
    replace_surrogates,
    text_messages,
    tool_call_schema,
    tool_definitions,
)
from selfcorrect.llm.endpoint import LLAMA_CPP, ModelEndpoint
from selfcorrect.llm.errors import ModelFailure
from selfcorrect.llm.model import ModelRequest
from selfcorrect.llm.thinking import (
    choose_thinking_level,
    thinking_parameters,
    thinks_only_without_system_prompt,
    will_think,
)
from selfcorrect.llm.tokens import choose_context_window, choose_reply_tokens, estimate_tokens

# If a server's error names one of these, by the pattern beside it, the request is sent again without it.
_OPTIONAL_PARAMETERS = {
    "chat_template_kwargs": "chat_template_kwargs",
    "thinking_budget_tokens": "thinking_budget_tokens",
    "temperature": "temperature",
    "think": "think|thinking",
    "reasoning_effort": "reasoning[_. ]effort|thinking|thinking_(budget|level)",
    "seed": "seed",
    "stream_options": "stream_options",
    "max_tokens": "max_tokens",
    "grammar": "grammar",
    "response_format": "format|schema|grammar",
}
_REASONING_FIELDS = "reasoning_(content|details|items)|signature|thinking.{0,3}blocks?"
_MIN_REPLY_TOKENS = 1024
_SLOWEST_TOKENS_PER_SECOND = 5
# In llama.cpp's GBNF: any text in which no line that ends in a colon is followed by a triple quote or a comment.
_NO_DOCSTRINGS_GRAMMAR = r"""
root ::= (plain | heading)* [^\n]*
plain ::= ([^\n]* [^:\n])? "\n"
heading ::= [^\n]* ":\n" [ \t\n]* ([^ \t\n"'#] | "\"" [^"] | "'" [^'])
"""


class RequestBuilder:
    """Turns each `ModelRequest` into a `ChatRequest`. What it learns about the model holds for the rest of the run."""

    def __init__(self, endpoint: ModelEndpoint, settings: Settings, emit: Emit) -> None:
        self.endpoint = endpoint
        self._settings = settings
        self._emit = emit
        self._level = choose_thinking_level(endpoint, settings)
        self.window = choose_context_window(endpoint, settings, emit, thinks=self.thinks)
        self.reply_tokens = choose_reply_tokens(endpoint, settings, self.window, thinks=self.thinks)
        self._max_tokens: int | None = None
        self._rejected_parameters: set[str] = set()
        self._reasoning: dict[str, Mapping[str, Any]] = {}
        self._takes_reasoning = True
        self.takes_reply_start = endpoint.server == LLAMA_CPP
        """Whether the server goes on from an unfinished reply. Many of Ollama's templates end it and open another."""
        if endpoint.thinks is False and self._level not in ("default", "off"):
            emit(Notice(f"{endpoint.name} cannot think, so --thinking has no effect on it.", warning=True))

    @property
    def thinks(self) -> bool:
        """Whether the model is expected to think before its next answer."""
        return will_think(self.endpoint, self._level)

    @property
    def _can_force_call(self) -> bool:
        """Whether to constrain a reply to a call. A small model that is free to write prose rarely gets to one."""
        endpoint = self.endpoint
        has_grammars = endpoint.server == LLAMA_CPP or endpoint.is_ollama
        return endpoint.is_small and endpoint.has_native_tools is False and has_grammars and not self.thinks

    def build(self, request: ModelRequest) -> ChatRequest:
        """Return the request in the form that the server is believed to take."""
        parameters = self._parameters(request)
        if request.tools and self.endpoint.has_native_tools is not False:
            parameters["tools"] = tool_definitions(request.tools)
            messages = native_messages(request, self._reasoning_that_fits(request))
        else:
            messages = text_messages(request)
        if request.system and request.user and self.thinks and thinks_only_without_system_prompt(self.endpoint):
            system, user, *rest = messages
            messages = [user | {"content": f"{system['content']}\n\n{user['content']}"}, *rest]
        if request.reply_start and self.takes_reply_start and not self.thinks:
            messages.append({"role": "assistant", "content": request.reply_start})
            parameters.pop("grammar", None)  # it would not apply to the text that is given
        messages = replace_surrogates(messages)  # text from undecodable files holds them
        chat = ChatRequest(messages=messages, parameters=parameters, timeout=self._settings.model_timeout)
        if self.endpoint.server == LLAMA_CPP:  # it sends only keep-alives while it reads the prompt
            return replace(chat, reading_time=chat.count_tokens() / _SLOWEST_TOKENS_PER_SECOND)
        return chat

    def adapt(self, sent: ChatRequest, failure: ModelFailure) -> bool:
        """Leave out of later requests what the server refused in this one. Return whether there was such a thing."""
        max_tokens = sent.max_tokens
        if "tools" in sent.parameters and failure.rejects_tools:
            self.endpoint = replace(self.endpoint, has_native_tools=False)
        elif sent.reply_start and failure.rejects("prefill|assistant"):
            self.takes_reply_start = False
        elif self._reasoning and failure.rejects(_REASONING_FIELDS):
            self._reasoning.clear()
            self._takes_reasoning = False
        elif failure.rejects_reply_length and max_tokens > _MIN_REPLY_TOKENS:
            self._max_tokens = max(max_tokens // 2, _MIN_REPLY_TOKENS)
        else:
            names = (name for name in _OPTIONAL_PARAMETERS if name in sent.parameters)
            rejected = next((name for name in names if failure.rejects(_OPTIONAL_PARAMETERS[name])), None)
            if rejected is None:
                return False
            self._drop_parameter(rejected, sent.parameters[rejected])
        return True

    def learn_from_reply(self, *, has_reasoning: bool, calls_are_native: bool | None) -> None:
        """Fill in what the server did not say about the model. `calls_are_native` is None if there was no call."""
        if has_reasoning:
            always_thinks = self.endpoint.always_thinks or self._level == "off"
            self.endpoint = replace(self.endpoint, thinks=True, always_thinks=always_thinks)
        if self.endpoint.has_native_tools is None:
            # A server that leaves calls in the text has a chat template that would not show them in the history.
            self.endpoint = replace(self.endpoint, has_native_tools=calls_are_native)

    def keep_reasoning(self, call_id: str, fields: Mapping[str, Any]) -> None:
        """Store the reasoning that led to a call. Several providers demand it back with the call's result."""
        if fields and self._takes_reasoning:
            self._reasoning[call_id] = fields

    def stop_thinking(self) -> bool:
        """Turn thinking off, unless the user chose its level. Return whether that changed anything."""
        if self._level != "default":
            return False
        self._level = "off"
        return True

    def _drop_parameter(self, name: str, value: object) -> None:
        if (name, value) == ("reasoning_effort", "none") and not self.endpoint.always_thinks:
            self.endpoint = replace(self.endpoint, always_thinks=True)  # so the lowest level is tried next
            return
        self._rejected_parameters.add(name)
        if name in ("think", "reasoning_effort") and self._settings.thinking != "auto":
            problem = f"The server of {self.endpoint.name} refuses --thinking {self._settings.thinking}."
            self._emit(Notice(f"{problem} The model thinks as it does by default.", warning=True))

    def _parameters(self, request: ModelRequest) -> dict[str, Any]:
        endpoint, rejected = self.endpoint, self._rejected_parameters
        max_tokens = min(request.max_tokens, self._max_tokens or request.max_tokens)
        if request.max_answer_tokens and not self.thinks:
            copied = 0 if self.takes_reply_start else estimate_tokens(request.reply_start)
            max_tokens = min(max_tokens, request.max_answer_tokens + copied)
        # Thinking loops at a low temperature, and hosted reasoning models refuse one or do worse with it.
        # Without the parameter, a server takes the value that the model's makers recommend.
        keeps_own_temperature = self.thinks or (endpoint.thinks and endpoint.is_hosted)
        parameters: dict[str, Any] = {
            "temperature": None if keeps_own_temperature else request.temperature,
            "seed": self._settings.seed if request.seed is None else request.seed,
            "stream_options": {"include_usage": True},
            "max_completion_tokens" if "max_tokens" in rejected else "max_tokens": max_tokens,
            **thinking_parameters(endpoint, self._level, max_tokens),
        }
        if endpoint.is_ollama:
            parameters["num_ctx"] = self.window  # always the same value: Ollama reloads the model when it changes
        if request.no_docstrings and endpoint.server == LLAMA_CPP and not (self.thinks or request.tools):
            parameters["grammar"] = _NO_DOCSTRINGS_GRAMMAR
        if request.requires_call and self._can_force_call:
            schema = {"name": "tool_call", "schema": tool_call_schema(request.tools)}
            parameters["response_format"] = {"type": "json_schema", "json_schema": schema}
        return {name: value for name, value in parameters.items() if value is not None and name not in rejected}

    def _reasoning_that_fits(self, request: ModelRequest) -> Mapping[str, Mapping[str, Any]]:
        """Return the stored reasoning of the latest turns. The caller has fitted the conversation without it."""
        ids = [call.id for message in request.history for call in message.tool_calls if call.id in self._reasoning]
        if not ids:
            return {}
        room = (
            self.window - request.max_tokens - sum(estimate_tokens(each["content"]) for each in text_messages(request))
        )
        kept: dict[str, Mapping[str, Any]] = {}
        for call_id in reversed(ids):
            room -= estimate_tokens(self._reasoning[call_id].get("reasoning_content", ""))
            if room < 0 and (kept or not self.endpoint.is_hosted):  # a provider may refuse a last turn without it
                break
            kept[call_id] = self._reasoning[call_id]
        return kept
