"""A language model as an author."""

from selfcorrect.authors.stepwise.author import StepwiseAuthor
from selfcorrect.authors.stepwise.session import ModelSession

__all__ = ["ModelSession", "StepwiseAuthor"]
