"""Masks secrets in every request to a model."""

from dataclasses import dataclass, replace

from selfcorrect.core.budget import TokenPrice
from selfcorrect.llm.model import Model, ModelReply, ModelRequest, ModelSet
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
    def price(self) -> TokenPrice | None:
        return self.model.price

    def count_tokens(self, text: str) -> int:
        return self.model.count_tokens(self.masks.mask(text))

    def complete(self, request: ModelRequest) -> ModelReply:
        mask = self.masks.mask
        reply = self.model.complete(replace(request, system=mask(request.system), user=mask(request.user)))
        return replace(reply, text=self.masks.unmask(reply.text))


def mask_models(models: ModelSet, masks: SecretMasks) -> ModelSet:
    """Return the set with each model wrapped in a `MaskedModel`."""
    author = MaskedModel(models.author, masks)
    analyzer = author if models.analyzer is models.author else MaskedModel(models.analyzer, masks)
    open_escalation_model = models.open_escalation_model
    if open_escalation_model is None:
        return ModelSet(author, analyzer)
    return ModelSet(author, analyzer, lambda: MaskedModel(open_escalation_model(), masks))
