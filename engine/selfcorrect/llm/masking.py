"""Masks secrets in every request to a model."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from selfcorrect.core.budget import TokenPrice
from selfcorrect.llm.model import Model, ModelReply, ModelRequest, ModelSet, ToolCall
from selfcorrect.project.masking import SecretMasks


@dataclass(frozen=True)
class MaskedModel:
    """A `Model` that replaces secrets with masks in each request.

    In the reply, it restores the values that may be written to files.
    """

    model: Model
    masks: SecretMasks

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def window(self) -> int:
        return self.model.window

    @property
    def reply_tokens(self) -> int:
        return self.model.reply_tokens

    @property
    def is_small(self) -> bool:
        return self.model.is_small

    @property
    def can_use_tools(self) -> bool:
        return self.model.can_use_tools

    @property
    def price(self) -> TokenPrice | None:
        return self.model.price

    def count_tokens(self, text: str) -> int:
        return self.model.count_tokens(self.masks.mask(text))

    def complete(self, request: ModelRequest) -> ModelReply:
        mask, unmask = self.masks.mask, self.masks.unmask
        system, user = mask(request.system), mask(request.user)
        history = [
            replace(message, content=mask(message.content), tool_calls=_map_calls(mask, message.tool_calls))
            for message in request.history
        ]
        masked = replace(request, system=system, user=user, history=history, reply_start=mask(request.reply_start))
        reply = self.model.complete(masked)
        return replace(reply, text=unmask(reply.text), tool_calls=_map_calls(unmask, reply.tool_calls))


def mask_models(models: ModelSet, masks: SecretMasks) -> ModelSet:
    """Return the set with each model wrapped in a `MaskedModel`."""
    author = MaskedModel(models.author, masks)
    analyzer = author if models.analyzer is models.author else MaskedModel(models.analyzer, masks)
    open_escalation_model = models.open_escalation_model
    if open_escalation_model is None:
        return ModelSet(author, analyzer)
    return ModelSet(author, analyzer, lambda: MaskedModel(open_escalation_model(), masks))


def _map_calls(change: Callable[[str], str], calls: Iterable[ToolCall]) -> tuple[ToolCall, ...]:
    return tuple(replace(call, arguments=_map_strings(change, call.arguments)) for call in calls)


def _map_strings(change: Callable[[str], str], value: Any) -> Any:
    """Apply `change` to each string in a JSON value."""
    if isinstance(value, Mapping):
        return {change(key): _map_strings(change, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_strings(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
