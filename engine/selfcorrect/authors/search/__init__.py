"""The edit search: an author with no model, which tries small edits of the lines that the failing tests run.

`author` decides when to search, and `edit_search` runs the search. `search_space` ranks the edits that `mutations`
generates, `mutant_runner` tries them, and `overfitting` judges the evidence for one that passes.
"""

from selfcorrect.authors.search.author import SearchAuthor

__all__ = ["SearchAuthor"]
