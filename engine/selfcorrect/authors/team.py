"""Which authors work on a run of `develop` or `fix`."""

from selfcorrect.authors.base import Author
from selfcorrect.authors.model import ModelAuthor, Session
from selfcorrect.validator import Bench


def assemble(session: Session, bench: Bench) -> Author:
    return ModelAuthor(session)
