"""Finds code that runs cleanly without doing its work: handlers that swallow errors, and stubs."""

from dataclasses import dataclass

from selfcorrect.validator.toolchains.javascript import unfinished as javascript
from selfcorrect.validator.toolchains.javascript.layout import is_source as is_javascript
from selfcorrect.validator.toolchains.python import unfinished as python


@dataclass(frozen=True)
class Unfinished:
    swallowed: tuple[int, ...] = ()
    """Lines of the added handlers that neither raise again nor exit with a failure."""
    broad: tuple[int, ...] = ()
    """Those of `swallowed` that catch every error."""
    stubs: tuple[str, ...] = ()
    """Qualified names of the functions that have no real body."""


def unfinished(path: str, before: str, after: str) -> Unfinished:
    """What changing the file `path` from `before` to `after` brings. Empty for a language that cannot be parsed."""
    if not path.endswith(".py") and not is_javascript(path):
        return Unfinished()
    language = python if path.endswith(".py") else javascript
    return Unfinished(
        tuple(language.swallowed_errors(before, after)),
        tuple(language.swallowed_errors(before, after, broad_only=True)),
        tuple(language.stubs(before, after)),
    )
