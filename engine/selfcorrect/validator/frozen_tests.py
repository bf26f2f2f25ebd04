"""The tests and runner settings of the languages other than the project's main one. They are frozen too."""

from collections.abc import Mapping

from selfcorrect.core.tree import Tree
from selfcorrect.validator.languages import JAVASCRIPT, PYTHON, files_with_tests, language_of, named_like_tests
from selfcorrect.validator.toolchains import Toolchain
from selfcorrect.validator.toolchains.javascript import freezing as javascript
from selfcorrect.validator.toolchains.python import layout as python


def frozen_in_other_languages(tree: Tree, toolchain: Toolchain) -> Mapping[str, object]:
    """Each file with the part of it that counts. A language that has no tests in the tree has nothing frozen."""
    tested = set(files_with_tests(tree).values())
    frozen: dict[str, object] = {
        path: tree[path]
        for path, language in named_like_tests(tree).items()
        if language in tested and not toolchain.is_source(path)
    }
    tested.discard(language_of(toolchain.default_file))
    if PYTHON in tested:
        frozen = {**python.frozen(tree), **frozen}
    if JAVASCRIPT in tested:
        # To a JavaScript runner all of spec/ is test support. Here it may be the main language's source.
        found = javascript.frozen(tree).items()
        frozen = {**{path: part for path, part in found if not toolchain.is_source(path)}, **frozen}
    return frozen
