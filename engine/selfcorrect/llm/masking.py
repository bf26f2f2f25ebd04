"""The one place where secrets are masked on their way to a model."""

from dataclasses import dataclass, replace

from selfcorrect.core.budget import TokenPrice
from selfcorrect.llm.model import Model, ModelReply, ModelRequest, ModelSet
from selfcorrect.project.masking import SecretMasks


@dataclass(frozen=True)
class MaskedModel:
    """A model that is sent masks in place of secrets. Its replies get back the values that may be written."""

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
        hide = self.masks.mask
        reply = self.model.complete(replace(request, system=hide(request.system), user=hide(request.user)))
        return replace(reply, text=self.masks.unmask(reply.text))


def mask_models(models: ModelSet, masks: SecretMasks) -> ModelSet:
    author, stronger = MaskedModel(models.author, masks), models.open_escalation_model
    analyzer = author if models.analyzer is models.author else MaskedModel(models.analyzer, masks)
    return ModelSet(author, analyzer, (lambda: MaskedModel(stronger(), masks)) if stronger else None)
