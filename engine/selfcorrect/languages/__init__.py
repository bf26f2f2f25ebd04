"""One toolchain a language. Any module here that lists some in `SUPPORTED_LANGUAGES` is picked up."""

import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib import import_module

from selfcorrect.core.tree import Tree
from selfcorrect.languages.base import Language
from selfcorrect.languages.first_party import is_first_party

__all__ = ["Language", "detect_language"]


def detect_language(tree: Tree, goal: str = "", exclude: Sequence[str] = ()) -> Language:
    """The toolchain of the project's main language: Python, where nothing speaks for another.

    Files that match the globs in `exclude` have no say. Nor have examples, fixtures and vendored code, unless the
    project has no other tests.
    """
    tree = tree.without(tree.matching(exclude)) if exclude else tree
    own = tree.without(path for path in tree if not is_first_party(tree, path))
    if len(own) < len(tree) and any(each.find_test_files(own) for each in _all_languages()):
        tree = own
    return max(_all_languages(), key=lambda each: (each.detection_score(tree, goal), each.name == "Python"))


@cache
def _all_languages() -> list[Language]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [language for module in modules for language in getattr(module, "SUPPORTED_LANGUAGES", ())]
