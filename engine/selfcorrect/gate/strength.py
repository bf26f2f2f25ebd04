"""How much a test demands, read from its text. It catches a test that was gutted while the code is still right."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import definition_of
from selfcorrect.validator import Policy
from selfcorrect.validator.inline_tests import inline_tests
from selfcorrect.validator.languages import files_with_tests, language_of

_STRINGS = r"""(?P<quote>"{3}|'{3})[\s\S]*?(?P=quote)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_ASSERTION = re.compile(r"\b(?:assert\w*\b(?![ (]*(?:True|true|1)[ )]*(?:[,;]|$))|(?:expect|raises|warns) ?\()", re.M)
_EQUALITY = re.compile(r"(?<![=!<>])===?|\bis (?!not\b)|(?<!Not)Equals?\(|\.toBe\(|\.equal\(|_eq!?\(|assertIs(?!Not)")
_WAY_OUT = re.compile(r"\breturn;?\s*$|\b(?:except|catch|suppress)\b|\bor True\b|\|\| true\b|\bif \(?[Ff]alse\b", re.M)
_ANY_CHECK = re.compile(
    r"(?i:\b\w*assert\w*|\b(?:expect|require|check)(?:_\w+)? ?[({.]|\bshould\b|\braises\b)"
    r"|\b[tb]\.(?:Error|Fatal|Fail|is|ok|equal|deepEqual|true|throws)|\bexit 1\b|\bpanic[!(]"
)
_SKIP = re.compile(r"\b(?:skip\w*|Skip\w*|todo|xit|xdescribe|xfail)\b|#\[ignore|@(?:Disabled|Ignore)\b")


def weakened_files(before: Tree, after: Tree, paths: Collection[str]) -> Iterator[str]:
    """Those of the test files `paths` that have fewer assertions or more skips than before, in any language.

    A test may move: the total over all changed test files of the language must have fallen too.
    """
    changed, was, now = after.changes_from(before), files_with_tests(before), files_with_tests(after)
    for path in (path for path in changed if path in paths):
        peers = [each for each in changed if language_of(each) is was[path]]
        old, new = _checks(before, filter(was.__contains__, peers)), _checks(after, filter(now.__contains__, peers))
        if new < old and (path not in now or _checks(after, [path]) < _checks(before, [path])):
            yield path


def _checks(tree: Tree, paths: Iterable[str]) -> int:
    """The number of assertions, less that of skips."""
    texts = ("\n".join(inline_tests(tree, path)) or tree.text(path) for path in paths)
    code = (re.sub(rf"{_STRINGS}|/\*[\s\S]*?\*/|//.*|#(?!\[).*", '""', text) for text in texts)
    return sum(len(_ANY_CHECK.findall(each)) - len(_SKIP.findall(each)) for each in code)


@dataclass(frozen=True)
class Demands:
    assertions: int
    equalities: int
    ways_out: int

    def lost_in(self, after: "Demands", cases: int) -> str | None:
        """`cases` is how many tests now stand for the one."""
        if after.assertions * cases < self.assertions:
            return "it has fewer assertions than on the base"
        if after.equalities * cases < self.equalities and after.assertions * cases == self.assertions:
            return "it compares fewer exact values than on the base"
        if after.ways_out > self.ways_out:
            return "it has a new way to pass without its assertions holding"
        return None


class Reading:
    """The tests of one tree. Where a test cannot be found as a definition, its whole file stands for it."""

    def __init__(self, tree: Tree, policy: Policy) -> None:
        self._tree = tree
        self._toolchain = policy.toolchain
        self._files = {path for path in policy.frozen(tree) if policy.toolchain.is_source(path)}
        self._definitions = cache(self._read)
        self._helpers = cache(self._helpers_of)
        self._demands = cache(self._count)

    def body(self, test: str) -> str | None:
        """Without its name, comments and layout: equal for a test that was only renamed."""
        path, name = definition_of(test)
        text = self._definitions(path).get(name)
        return text and "".join(self._code(text, strings=True).replace(name.rpartition(".")[2], "", 1).split())

    def locates(self, test: str) -> bool:
        return definition_of(test)[0] in self._files

    def assertions(self) -> int:
        return sum(self._demands(path, "").assertions for path in self._files)

    def demands(self, test: str) -> Demands:
        if not self.locates(test):
            return Demands(0, 0, 0)
        path, name = definition_of(test)
        return self._demands(path, name if name in self._definitions(path) else "")

    def _count(self, path: str, name: str) -> Demands:
        code = own = self._code(self._definitions(path)[name] if name else self._tree.text(path))
        if name:
            helpers = self._helpers(path)
            calls = (called for called in re.findall(r"(\w+)\(", own) if called != name.rpartition(".")[2])
            code += "".join(helpers.get(called, "") for called in calls)
        return Demands(len(_ASSERTION.findall(code)), len(_EQUALITY.findall(code)), len(_WAY_OUT.findall(own)))

    def _read(self, path: str) -> dict[str, str]:
        outline = self._toolchain.outline(self._tree.text(path))
        return {name: outline.text(found) for name, found in outline.definitions().items() if found.kind == "function"}

    def _helpers_of(self, path: str) -> dict[str, str]:
        """Assertions that move into a helper still count."""
        files = (*self._files.intersection(self._toolchain.imports(self._tree, path)), path)
        found = (item for file in files for item in self._definitions(file).items())
        return {name.rpartition(".")[2]: self._code(text) for name, text in found}

    def _code(self, text: str, *, strings: bool = False) -> str:
        pattern = rf"({_STRINGS})|{re.escape(self._toolchain.comment)}.*"
        return re.sub(pattern, lambda match: (match[1] if strings else '""') if match[1] else "", text)
