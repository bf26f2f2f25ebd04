"""An author with no model: it tries small edits where the failing tests run, and offers one that passes."""

from selfcorrect.authors.search.author import SearchAuthor

__all__ = ["SearchAuthor"]
