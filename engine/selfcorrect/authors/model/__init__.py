"""A language model as an author."""

from selfcorrect.authors.model.author import ModelAuthor
from selfcorrect.authors.model.session import Session

__all__ = ["ModelAuthor", "Session"]
