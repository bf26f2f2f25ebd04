"""Finds code that runs cleanly without doing its work: handlers that swallow errors, and stubs."""

from dataclasses import dataclass

from selfcorrect.languages.javascript import unfinished as javascript
from selfcorrect.languages.javascript.test_discovery import is_source as is_javascript
from selfcorrect.languages.python import unfinished as python


@dataclass(frozen=True)
class UnfinishedCode:
    swallowing_lines: tuple[int, ...] = ()
    """Lines of the added handlers that neither raise again nor exit with a failure."""
    catch_all_lines: tuple[int, ...] = ()
    """Those of `swallowed` that catch every error."""
    stubs: tuple[str, ...] = ()
    """Qualified names of the functions that have no real body."""


def find_unfinished_code(path: str, before: str, after: str) -> UnfinishedCode:
    """What changing the file `path` from `before` to `after` brings. Empty for a language that cannot be parsed."""
    if not path.endswith(".py") and not is_javascript(path):
        return UnfinishedCode()
    language = python if path.endswith(".py") else javascript
    return UnfinishedCode(
        tuple(language.find_swallowed_errors(before, after)),
        tuple(language.find_swallowed_errors(before, after, broad_only=True)),
        tuple(language.find_stubs(before, after)),
    )
