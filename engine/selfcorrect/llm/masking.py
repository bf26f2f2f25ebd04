"""The one place where secrets are masked on their way to a model."""

from dataclasses import dataclass, replace

from selfcorrect.core.budget import Price
from selfcorrect.llm.model import Model, Models, Reply, Request
from selfcorrect.project.masking import Masks


@dataclass(frozen=True)
class MaskedModel:
    """A model that is sent masks in place of secrets. Its replies get back the values that may be written."""

    model: Model
    masks: Masks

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
    def price(self) -> Price | None:
        return self.model.price

    def count(self, text: str) -> int:
        return self.model.count(self.masks.hide(text))

    def complete(self, request: Request) -> Reply:
        hide = self.masks.hide
        reply = self.model.complete(replace(request, system=hide(request.system), user=hide(request.user)))
        return replace(reply, text=self.masks.restore(reply.text))


def with_masks(models: Models, masks: Masks) -> Models:
    author, stronger = MaskedModel(models.author, masks), models.stronger
    analyzer = author if models.analyzer is models.author else MaskedModel(models.analyzer, masks)
    return Models(author, analyzer, (lambda: MaskedModel(stronger(), masks)) if stronger else None)
