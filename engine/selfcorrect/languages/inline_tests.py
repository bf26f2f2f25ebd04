"""Finds tests inside source files: Rust's `#[cfg(test)]` modules and `#[test]` functions, and Zig's test blocks."""

import re
from collections.abc import Iterator

from selfcorrect.core.tree import Tree, cache_per_tree

_COMMENTS_AND_STRINGS = re.compile(
    r"""//[^\n]*|/\*.*?\*/|\bb?r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.[^'\n]{0,8}|[^'\\\n])'""", re.S
)
_ATTRIBUTE = r"#\[[^\]\n]*\]\s*"
# Neighbouring attributes belong to the test, since `#[ignore]` or another `cfg` can turn it off.
_TEST_START_BY_SUFFIX = {
    "rs": re.compile(
        rf"(?:{_ATTRIBUTE}){{0,9}}(?:"
        rf"#\[cfg\((?:all\()?test\b[^\]]*\]\s*(?:{_ATTRIBUTE})*(?:pub(?:\(\w+\))? )?mod\b"
        r"|#\[(?:\w+::)*(?:test|rstest)\b[^\]]*\])"
    ),
    "zig": re.compile(r"^test\b", re.M),
}


@cache_per_tree
def find_inline_tests(tree: Tree, path: str) -> list[str]:
    """Return the source text of each test module in a file, and of each test outside such a module."""
    start = _TEST_START_BY_SUFFIX.get(path.rpartition(".")[2])
    if not start or path not in tree or b"test" not in tree[path].data:
        return []
    text = tree.text(path)
    return [text[begin:end] for begin, end in _test_spans(text, start)]


def find_altered_inline_tests(before: Tree, after: Tree) -> list[str]:
    """Return the files of `before` with an inline test that `after` changed or removed. Moving a test is allowed."""
    changed = after.changes_from(before)
    kept = {_without_indentation(test) for path in changed for test in find_inline_tests(after, path)}
    return [
        path
        for path in changed
        if any(_without_indentation(test) not in kept for test in find_inline_tests(before, path))
    ]


def restore_inline_tests(before: Tree, after: Tree) -> Tree:
    """Return `after`, with the inline tests of `before` in place of those that it altered."""
    result = after
    for path in find_altered_inline_tests(before, after):
        if not after.is_text(path):
            result = result.with_files({path: before[path]})
            continue
        text, originals = after.text(path), find_inline_tests(before, path)
        for test in find_inline_tests(after, path):
            text = text.replace(test, originals.pop(0) if originals else "", 1)
        result = result.with_text(path, "".join((text, *(f"\n{test}\n" for test in originals))))
    return result


def _test_spans(text: str, start: re.Pattern[str]) -> Iterator[tuple[int, int]]:
    """Yield the offsets of each test, from a match of `start` to its closing brace or semicolon."""
    code = _COMMENTS_AND_STRINGS.sub(lambda match: " " * len(match[0]), text)
    end = 0
    while match := start.search(code, end):
        depth, end = 0, len(code)
        for delimiter in re.compile(r"[{};]").finditer(code, match.end()):
            depth += {"{": 1, "}": -1, ";": 0}[delimiter[0]]
            if depth <= 0:
                end = delimiter.end()
                break
        yield match.start(), end


def _without_indentation(test: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in test.splitlines() if line.strip())
