"""Writes a request's conversation as chat messages: with native tool calls, or as plain text for servers without."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from selfcorrect.llm.model import Message, ModelRequest, ToolCall, ToolSpec

ChatMessage = dict[str, Any]
"""A message in OpenAI's format."""

_MAX_REASON_CHARS = 300
_EMPTY = "(nothing)"  # several providers refuse an empty message
# The Hermes format, in the words on which most open models are trained.
_TOOL_INSTRUCTIONS = """\
### Tools

You may call one or more functions to assist with the user query.
You are provided with function signatures within <tools></tools> XML tags:

<tools>
{tools}
</tools>

For each function call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{{"name": <function-name>, "arguments": <args-json-object>}}
</tool_call>
Each result comes in the next message. Never guess it."""


def tool_definitions(tools: Sequence[ToolSpec]) -> list[dict[str, Any]]:
    """Return the tools in OpenAI's format, which Ollama takes too."""
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": dict(tool.parameters)},
        }
        for tool in tools
    ]


def tool_call_schema(tools: Sequence[ToolSpec]) -> dict[str, Any]:
    """Return the JSON schema of one call. A short reason comes first, so that the model thinks before it acts."""

    def call_of(tool: ToolSpec) -> dict[str, Any]:
        arguments = {**tool.parameters, "additionalProperties": False}
        why = {"type": "string", "maxLength": _MAX_REASON_CHARS}
        properties = {"name": {"const": tool.name}, "why": why, "arguments": arguments}
        return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}

    return {"anyOf": list(map(call_of, tools))}


def native_messages(request: ModelRequest, reasoning: Mapping[str, Mapping[str, Any]]) -> list[ChatMessage]:
    """Return the messages for a server that handles tool calls itself.

    Args:
        reasoning: The fields to add to an assistant's message, by the id of any of its calls.
    """
    messages = _opening_messages(request.system, request.user)
    for message in request.history:
        chat: ChatMessage = {"role": message.role, "content": message.content}
        if not (message.content.strip() or message.tool_calls):
            chat["content"] = _EMPTY
        if message.tool_call_id:
            chat["tool_call_id"] = message.tool_call_id
        for call in message.tool_calls:
            # Providers refuse a whole conversation for one name that a model made up.
            function = {"name": re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64], "arguments": _to_json(call.arguments)}
            chat.setdefault("tool_calls", []).append({"id": call.id, "type": "function", "function": function})
            chat |= reasoning.get(call.id, {})
        messages.append(chat)
    return messages


def text_messages(request: ModelRequest) -> list[ChatMessage]:
    """Return messages that hold only text, with the tools described in the system prompt."""
    system = request.system
    if request.tools:
        signatures = "\n".join(_to_json(tool["function"]) for tool in tool_definitions(request.tools))
        system = f"{system.rstrip()}\n\n{_TOOL_INSTRUCTIONS.format(tools=signatures)}".lstrip()
    messages = _opening_messages(system, request.user)
    for message in request.history:
        role, content = "assistant" if message.role == "assistant" else "user", _as_text(message) or _EMPTY
        if messages and messages[-1]["role"] == role:  # many chat templates demand that the roles alternate
            messages[-1]["content"] += f"\n\n{content}"
        else:
            messages.append({"role": role, "content": content})
    return messages


def replace_surrogates(value: object) -> Any:
    """Return a JSON value without lone surrogates, which UTF-8 cannot encode."""
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def _opening_messages(system: str, user: str) -> list[ChatMessage]:
    return [{"role": role, "content": text} for role, text in (("system", system), ("user", user)) if text]


def _as_text(message: Message) -> str:
    if message.role == "tool":
        return f"<tool_response>\n{message.content}\n</tool_response>"
    calls = [_call_as_text(call) for call in message.tool_calls if not call.error]  # a broken one is in the content
    return "\n".join(filter(None, [message.content, *calls]))


def _call_as_text(call: ToolCall) -> str:
    return f"<tool_call>\n{_to_json({'name': call.name, 'arguments': dict(call.arguments)})}\n</tool_call>"


def _to_json(value: Mapping[str, Any]) -> str:
    return json.dumps(dict(value), ensure_ascii=False)
