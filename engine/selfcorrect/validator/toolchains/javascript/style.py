"""Where a new test file goes, and how it is written, going by the project's own habits."""

import posixpath
import re
from collections.abc import Sequence
from itertools import count

from selfcorrect.core.tree import Tree
from selfcorrect.validator.toolchains.javascript.bindings import is_module
from selfcorrect.validator.toolchains.javascript.layout import is_source, is_typescript, test_files
from selfcorrect.validator.toolchains.javascript.manifest import manifest
from selfcorrect.validator.toolchains.javascript.plan import runner_of

_ENDING = re.compile(r"[-._](?:test|spec)\.\w+$")


def uses_modules(tree: Tree, path: str) -> bool:
    """Whether a new test file is to use `import` rather than `require`."""
    if path.endswith(".cjs"):
        return False
    is_forced = path.endswith(".mjs") or is_typescript(path) or manifest(tree).get("type") == "module"
    return is_forced or runner_of(tree) == "vitest" or any(is_module(tree.text(each)) for each in test_files(tree)[:1])


def new_test_file(tree: Tree, subjects: Sequence[str], default: str) -> str:
    """Beside a test that is there, and named like it, since the runner is known to find that one."""
    subject = next(filter(is_source, subjects), default)
    folder, name = posixpath.split(subject)
    stem, suffix = posixpath.splitext(name)
    ending = f".test{suffix}"
    for example in test_files(tree):
        if found := _ENDING.search(example):
            folder, ending = posixpath.dirname(example), found[0]
            break
    else:
        folder = next((each for each in ("test", "tests", "__tests__") if each in tree.folders), folder)
    paths = (posixpath.join(folder, f"{stem}{f'-{number}' if number > 1 else ''}{ending}") for number in count(1))
    return next(path for path in paths if path not in tree)
