"""What became of each of the base's tests.

How much a test demands, read from its text. It catches a test that was gutted while the code is still right.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Case, Verdict, Violation, id_aliases, split_test_id
from selfcorrect.gate.failures import is_single_test
from selfcorrect.languages.conventions import conventions_for, find_files_with_tests
from selfcorrect.languages.inline_tests import find_altered_inline_tests, find_inline_tests
from selfcorrect.validator.checks.command_suite import WHOLE_SUITE
from selfcorrect.validator.contract import Contract, ValidationPolicy
from selfcorrect.validator.gaps.detection import filter_project_sources

_STRINGS = r"""(?P<quote>"{3}|'{3})[\s\S]*?(?P=quote)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_ASSERTION = re.compile(r"\b(?:assert\w*\b(?![ (]*(?:True|true|1)[ )]*(?:[,;]|$))|(?:expect|raises|warns) ?\()", re.M)
_EQUALITY = re.compile(r"(?<![=!<>])===?|\bis (?!not\b)|(?<!Not)Equals?\(|\.toBe\(|\.equal\(|_eq!?\(|assertIs(?!Not)")
_EARLY_EXIT = re.compile(
    r"\breturn;?\s*$|\b(?:except|catch|suppress)\b|\bor True\b|\|\| true\b|\bif \(?[Ff]alse\b", re.M
)
_ANY_CHECK = re.compile(
    r"(?i:\b\w*assert\w*|\b(?:expect|require|check)(?:_\w+)? ?[({.]|\bshould\b|\braises\b)"
    r"|\b[tb]\.(?:Error|Fatal|Fail|is|ok|equal|deepEqual|true|throws)|\bexit 1\b|\bpanic[!(]"
)
_SKIP = re.compile(r"\b(?:skip\w*|Skip\w*|todo|xit|xdescribe|xfail)\b|#\[ignore|@(?:Disabled|Ignore)\b")


def find_weakened_files(before: Tree, after: Tree, paths: Collection[str]) -> Iterator[str]:
    """Those of the test files `paths` that have fewer assertions or more skips than before, in any language.

    A test may move: the total over all changed test files of the language must have fallen too.
    """
    changed, was, now = after.changes_from(before), find_files_with_tests(before), find_files_with_tests(after)
    for path in (path for path in changed if path in paths):
        peers = [each for each in changed if conventions_for(each) is was[path]]
        old, new = _checks(before, filter(was.__contains__, peers)), _checks(after, filter(now.__contains__, peers))
        if new < old and (path not in now or _checks(after, [path]) < _checks(before, [path])):
            yield path


def _checks(tree: Tree, paths: Iterable[str]) -> int:
    """The number of assertions, less that of skips."""
    texts = ("\n".join(find_inline_tests(tree, path)) or tree.text(path) for path in paths)
    code = (re.sub(rf"{_STRINGS}|/\*[\s\S]*?\*/|//.*|#(?!\[).*", '""', text) for text in texts)
    return sum(len(_ANY_CHECK.findall(each)) - len(_SKIP.findall(each)) for each in code)


@dataclass(frozen=True)
class AssertionStats:
    assertions: int
    equalities: int
    early_exits: int

    def describe_weakening(self, after: "AssertionStats", cases: int) -> str | None:
        """`cases` is how many tests now stand for the one."""
        if after.assertions * cases < self.assertions:
            return "it has fewer assertions than on the base"
        if after.equalities * cases < self.equalities and after.assertions * cases == self.assertions:
            return "it compares fewer exact values than on the base"
        if after.early_exits > self.early_exits:
            return "it has a new way to pass without its assertions holding"
        return None


class TestSource:
    """The tests of one tree. Where a test cannot be found as a definition, its whole file stands for it."""

    def __init__(self, tree: Tree, policy: ValidationPolicy) -> None:
        self._tree = tree
        self._toolchain = policy.language
        self._files = {path for path in policy.frozen_files(tree) if policy.language.is_source(path)}
        self._definitions = cache(self._read)
        self._helpers = cache(self._helpers_of)
        self._demands = cache(self._count)

    def normalized_body(self, test: str) -> str | None:
        """Without its name, comments and layout: equal for a test that was only renamed."""
        path, name = split_test_id(test)
        text = self._definitions(path).get(name)
        return text and "".join(self._code(text, strings=True).replace(name.rpartition(".")[2], "", 1).split())

    def has_file_of(self, test: str) -> bool:
        return split_test_id(test)[0] in self._files

    def count_assertions(self) -> int:
        return sum(self._demands(path, "").assertions for path in self._files)

    def assertion_stats(self, test: str) -> AssertionStats:
        if not self.has_file_of(test):
            return AssertionStats(0, 0, 0)
        path, name = split_test_id(test)
        return self._demands(path, name if name in self._definitions(path) else "")

    def _count(self, path: str, name: str) -> AssertionStats:
        code = own = self._code(self._definitions(path)[name] if name else self._tree.text(path))
        if name:
            helpers = self._helpers(path)
            calls = (called for called in re.findall(r"(\w+)\(", own) if called != name.rpartition(".")[2])
            code += "".join(helpers.get(called, "") for called in calls)
        return AssertionStats(
            len(_ASSERTION.findall(code)), len(_EQUALITY.findall(code)), len(_EARLY_EXIT.findall(own))
        )

    def _read(self, path: str) -> dict[str, str]:
        outline = self._toolchain.outline(self._tree.text(path))
        return {name: outline.text(found) for name, found in outline.definitions().items() if found.kind == "function"}

    def _helpers_of(self, path: str) -> dict[str, str]:
        """Assertions that move into a helper still count."""
        files = (*self._files.intersection(self._toolchain.imported_files(self._tree, path)), path)
        found = (item for file in files for item in self._definitions(file).items())
        return {name.rpartition(".")[2]: self._code(text) for name, text in found}

    def _code(self, text: str, *, strings: bool = False) -> str:
        pattern = rf"({_STRINGS})|{re.escape(self._toolchain.comment_prefix)}.*"
        return re.sub(pattern, lambda match: (match[1] if strings else '""') if match[1] else "", text)


class TestDiff:
    """Compares the base's run with the merge's. A test that failed on the base may no more be dropped than another."""

    def __init__(self, base: Contract, merged: Contract) -> None:
        self._base, self._merged = base, merged
        self.has_test_edits = base.frozen_files != merged.frozen_files or bool(
            find_altered_inline_tests(base.base, merged.base)
        )
        self._before, self._after = TestSource(base.base, base.policy), TestSource(merged.base, merged.policy)
        self._cases: defaultdict[str, list[Case]] = defaultdict(list)
        for case in merged.baseline.cases:
            for name in id_aliases(case.id):
                self._cases[name].append(case)
        # Scripts are run only for want of tests, so a branch that brings the first tests drops nothing.
        tests = () if base.policy.clean_run else base.expected
        # A whole check that fails on the base, such as a linter, may well be mended in a test file.
        green = base.baseline.passing_ids
        self._tests = [test for test in tests if is_single_test(test) or test in green]

    @cached_property
    def former_ids(self) -> Mapping[str, str]:
        """For each case that was moved or renamed, the test that it was on the base."""
        return {case.id: test for test, cases in self._matches.items() for case in cases if test not in self._cases}

    def violations(self, held: Verdict) -> Iterator[tuple[str, Violation]]:
        """`held` is the verdict on the merged code under the base's tests."""
        found = list(self._of_reported_tests(held))
        return iter(found) if found else self._of_unreported_tests(held)

    def _of_unreported_tests(self, held: Verdict) -> Iterator[tuple[str, Violation]]:
        """Tests that no report lists, as those of a second language, leave only text and exit codes to go by."""
        before, after = self._base.base, self._merged.base
        reported = {case.id.partition("::")[0] for case in self._base.baseline.cases}
        unreported = [path for path in find_files_with_tests(before) if path not in reported]
        for path in find_weakened_files(before, after, filter_project_sources(before, self._base.policy, unreported)):
            reason = f"{path} has fewer assertions, or more skips, than on the base."
            yield path, Violation("weakened-test", reason, path)
        failure = next((found for found in held.findings if found.test == WHOLE_SUITE), None)
        if failure and self.has_test_edits and not self._merged.baseline.findings and not self._base.baseline.findings:
            reason = f"The test command passes only with the branch's tests. The base's give: {failure.headline}"
            yield WHOLE_SUITE, Violation("weakened-test", reason)

    def _of_reported_tests(self, held: Verdict) -> Iterator[tuple[str, Violation]]:
        failures = {name: found for found in held.findings for name in id_aliases(found.test or "")}
        still_pass = {name for test in held.passing_ids for name in id_aliases(test)}.difference(failures)
        for test in self._tests:
            path, outcomes = test.partition("::")[0], {case.outcome for case in self._matches[test]}
            if not outcomes and not self._is_blocked_by_error(test):
                yield test, Violation("dropped-test", f"{test} is on the base, but the merge no longer runs it.", path)
            elif outcomes == {"skipped"} and not self._base.expected[test].may_skip:
                yield test, Violation("skipped-test", f"{test} runs on the base, but the merge skips it.", path)
            elif outcomes - {"skipped"} != {"passed"}:
                continue
            elif test not in still_pass:
                found = failures.get(test) or failures.get(path) or failures.get("")
                why = f"The base's version gives: {found.headline}" if found else "The base's version does not run."
                yield test, Violation("weakened-test", f"{test} passes only as the branch has it. {why}", path)
            elif loss := self._describe_weakening(test):
                yield test, Violation("weakened-test", f"{test} was weakened: {loss}.", path)
        # A runner that does not say where its tests are leaves only their text to go by.
        is_blind = self.has_test_edits and not any(map(self._before.has_file_of, self._tests))
        if is_blind and self._after.count_assertions() < self._before.count_assertions():
            yield "the test files", Violation("weakened-test", "The test files have fewer assertions than on the base.")

    @cached_property
    def _matches(self) -> Mapping[str, list[Case]]:
        """The cases that stand for each test now. A new test stands for one old test at most."""
        known = {name for case in self._base.baseline.cases for name in id_aliases(case.id)} | {*self._tests}
        heirs = {test: self._cases.get(test, []) for test in self._tests}
        free = dict.fromkeys(test for test in self._cases if test not in known)
        for likeness in (_name_and_body, _name, _body):
            gone = [test for test, cases in heirs.items() if not cases]
            alike: defaultdict[object, list[str]] = defaultdict(list)
            for test in free if gone else ():
                alike[likeness(test, self._after)].append(test)
            for test in gone:
                if (key := likeness(test, self._before)) and alike[key]:
                    del free[heir := alike[key].pop(0)]
                    heirs[test] = self._cases[heir]
        return heirs

    def _is_blocked_by_error(self, test: str) -> bool:
        """Its file does not load, or a crash cut it off: that is a failure, and no evasion."""
        failed_to_load = any(case.outcome != "skipped" for case in self._cases.get(test.partition("::")[0], ()))
        is_defined = any(name in self._merged.expected for name in id_aliases(test))
        return bool(self._merged.baseline.findings) and (failed_to_load or is_defined)

    def _describe_weakening(self, test: str) -> str | None:
        if not self.has_test_edits:
            return None
        heirs = self._matches[test]
        return self._before.assertion_stats(test).describe_weakening(
            self._after.assertion_stats(heirs[0].id), len(heirs)
        )


def _name(test: str, reading: TestSource) -> str | None:
    """The same for a test that was moved."""
    if test.startswith("prompt::"):  # examples are named after their lines, which shift
        return "prompt::"
    address, bracket, parameters = test.partition("[")
    return address.rpartition("::")[2] + bracket + parameters if "::" in address else None


def _body(test: str, reading: TestSource) -> tuple[str, str] | None:
    """The same for a test that was renamed."""
    body = reading.normalized_body(test)
    return (body, test.partition("[")[2]) if body else None


def _name_and_body(test: str, reading: TestSource) -> tuple[object, ...] | None:
    name = _name(test, reading)
    return (name, _body(test, reading)) if name else None
