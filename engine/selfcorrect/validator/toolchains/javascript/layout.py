"""Which files are source, and which of those are tests."""

import re

from selfcorrect.core.tree import Tree, per_tree

SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".jsx")
TYPED_SUFFIXES = (".ts", ".mts", ".cts", ".tsx")
SUFFIXES = (*SCRIPT_SUFFIXES, *TYPED_SUFFIXES)

_PRODUCTS = re.compile(r"node\.js|(?:Node|Next|Nuxt|Nest|Vue|React|Express|Three|Chart|D3)\.js")
_TEST_NAME = re.compile(r"(?:^|/)(?:test[-_][^/]*|[^/]*[-._](?:test|spec)|tests?)\.\w+$|(?:^|/)(?:tests?|__tests__)/")
_HELPER = re.compile(r"(?:^|/)_*(?:fixtures?|helpers?|support|mocks?|utils?)_*/(?!.*\.(?:test|spec)\.)|\.d\.ts$")
_NOT_SEARCHED = re.compile(r"(?:^|/)(?:\.[^/]*|node_modules)/")
_HINT = re.compile(r"(?<![a-z])(?:test|spec|check|e2e)|Test|Spec")
_DECLARES_TESTS = re.compile(rb"""^(?:describe|suite|test|it)(?:\.\w+)*\(\s*["'`].*(?:=>|function|,$)""", re.M)


def is_source(path: str) -> bool:
    """A prompt that speaks of Node.js does not name a file."""
    return path.endswith(SUFFIXES) and not path.endswith(".min.js") and not _PRODUCTS.fullmatch(path)


def is_typescript(path: str) -> bool:
    return path.endswith(TYPED_SUFFIXES) and not path.endswith(".d.ts")


@per_tree
def test_files(tree: Tree) -> list[str]:
    """A runner's own settings are code, and cannot be read here. So this goes by names, and then by content."""
    return [
        path
        for path in tree
        if path.endswith(SUFFIXES)
        and _HINT.search(path)
        and not _NOT_SEARCHED.search(path)
        and ((_TEST_NAME.search(path) and not _HELPER.search(path)) or _DECLARES_TESTS.search(tree[path].data))
    ]


@per_tree
def holding_tests(tree: Tree) -> list[str]:
    """The test files, and any other that declares tests whatever its name: the test script may well run it."""
    others = (path for path in tree if is_source(path) and not _NOT_SEARCHED.search(path))
    return sorted({*test_files(tree), *(path for path in others if _DECLARES_TESTS.search(tree[path].data))})
