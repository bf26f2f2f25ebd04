"""One toolchain a language. Any module here that lists some in `TOOLCHAINS` is picked up."""

import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib import import_module

from selfcorrect.core.tree import Tree
from selfcorrect.validator.own_files import is_own
from selfcorrect.validator.toolchains.base import Toolchain

__all__ = ["Toolchain", "detect"]


def detect(tree: Tree, goal: str = "", exclude: Sequence[str] = ()) -> Toolchain:
    """The toolchain of the project's main language: Python, where nothing speaks for another.

    Files that match the globs in `exclude` have no say. Nor have examples, fixtures and vendored code, unless the
    project has no other tests.
    """
    tree = tree.without(tree.matching(exclude)) if exclude else tree
    own = tree.without(path for path in tree if not is_own(tree, path))
    if len(own) < len(tree) and any(each.test_files(own) for each in _toolchains()):
        tree = own
    return max(_toolchains(), key=lambda each: (each.claim(tree, goal), each.name == "Python"))


@cache
def _toolchains() -> list[Toolchain]:
    modules = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [toolchain for module in modules for toolchain in getattr(module, "TOOLCHAINS", ())]
