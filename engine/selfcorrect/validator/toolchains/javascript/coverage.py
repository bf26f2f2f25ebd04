"""From the functions that each test called to the lines that they hold."""

import re
from functools import cache

from selfcorrect.core.tree import Tree
from selfcorrect.validator.check import Coverage
from selfcorrect.validator.toolchains.javascript.defined import Ids
from selfcorrect.validator.toolchains.javascript.outline import outline
from selfcorrect.validator.toolchains.javascript.reports import Journal


def coverage(journal: Journal, tree: Tree) -> Coverage:
    @cache
    def functions(path: str) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        for name, found in outline(tree.text(path)).definitions().items():
            if found.kind == "function":
                # V8 calls a constructor by the name of its class.
                key = _last_word(name.removesuffix(".constructor"))
                lines.setdefault(key, []).extend(range(found.head + 1, found.end + 1))
        return lines

    def lines_of(path: str, names: list[str]) -> set[int]:
        return {line for name in names for line in functions(path).get(_last_word(str(name)), ())}

    ids = Ids()
    return {
        ids.next(file, titles): {path: lines_of(path, names) for path, names in called.items() if path in tree}
        for file, titles, called in journal.calls
    }


def _last_word(name: str) -> str:
    return re.split(r"[. ]", name)[-1]
