"""One toolchain a language."""

from selfcorrect.core.tree import Tree
from selfcorrect.validator.toolchains.base import Toolchain
from selfcorrect.validator.toolchains.python import Python

__all__ = ["Toolchain", "detect"]


def detect(tree: Tree) -> Toolchain:
    return Python()
