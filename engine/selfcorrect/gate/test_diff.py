"""Finds the tests that a change drops, skips or weakens, and those whose expectations it updates.

Two kinds of evidence are combined. The syntax trees show which test became which, and whether it checks less. The runs
show which tests really ran, and whether the old version of a test still holds for the new code.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import CHANGED_BEHAVIOR, Case, Finding, Verdict, Violation, id_aliases, strip_parameters
from selfcorrect.gate.assertion_diff import AssertionDiff, compare_assertions, narrow_difference, quote_code, subtract
from selfcorrect.gate.failures import is_single_test, split_new_and_preexisting
from selfcorrect.gate.test_inventory import CodeRenames, TestTree, match_tests
from selfcorrect.languages.conventions import conventions_for
from selfcorrect.languages.python.test_discovery import extract_doctests
from selfcorrect.languages.test_syntax.evaluation import (
    SourceAssertion,
    TooComplex,
    find_assertions,
    find_written_assertions,
)
from selfcorrect.languages.test_syntax.nodes import Syntax
from selfcorrect.languages.test_syntax.reader import TOP_LEVEL, SourceFile, SourceTest
from selfcorrect.validator.checks.command_suite import is_whole_suite
from selfcorrect.validator.contract import ValidationPolicy
from selfcorrect.validator.gaps.detection import filter_project_sources

# Added code that could change what the other tests see.
_SHARED_STATE = re.compile(
    r"\b(?:setattr|globals?|spyOn|sys\.modules)\b|\.start\(|\bimport \*|^\s*[A-Z_]+\[.*\] *=[^=]"
    r"|^\s*(?!self\.)[\w.]+\.\w+(?:\[.*\])? *=[^=]",
    re.M,
)
# For the languages that have no parser here.
_STRINGS_AND_COMMENTS = re.compile(r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|/\*[\s\S]*?\*/|//.*|#(?!\[).*""")
_ANY_CHECK = re.compile(r"(?i:\b\w*assert\w*|\b(?:expect|require|check)(?:_\w+)? ?[({.]|\bshould\b)|\bexit 1\b")
_ANY_SKIP = re.compile(r"\b(?:skip\w*|Skip\w*|todo|xit|xdescribe|xfail)\b|@(?:Disabled|Ignore)\b")

_Group = SourceTest | str
"""What reported cases belong to: their definition, or their file if that is unchanged or does not name them."""


@dataclass(frozen=True)
class TestComparison:
    """What a change does to the tests."""

    __test__ = False

    violations: Mapping[str, Violation]
    """By the old test's id. The kinds are `dropped-test`, `skipped-test`, `weakened-test` and `changed-behavior`."""
    former_ids: Mapping[str, str]
    """The old id of each test case that was moved or renamed, by its new id."""
    new_tests: frozenset[str]
    """The ids of the passing tests that are new or edited."""


class TestDiff:
    """Compares the tests of two trees. Moved, renamed and re-imported tests count as the same."""

    __test__ = False

    def __init__(self, before: Tree, after: Tree, policy: ValidationPolicy) -> None:
        self.policy, self.before = policy, TestTree(before, policy)
        self.after = TestTree(after, policy, earlier=self.before)
        self.renames = CodeRenames(self.before, self.after, policy.language)
        self.edited_files = [
            path
            for path in after.changes_from(before)
            if self.before.frozen.get(path) != self.after.frozen.get(path)
            or (path not in self.before.frozen and self.before.text(path) != self.after.text(path))
        ]
        """The test files, helpers, data and test settings that differ."""

    def compare(
        self,
        before: Verdict,
        after: Verdict,
        *,
        old_tests_on_new_code: Verdict | None = None,
        new_tests_on_old_code: Verdict | None = None,
    ) -> TestComparison:
        """Compare the tests, given the verdict on each tree with its own tests.

        Args:
            old_tests_on_new_code: The verdict on `restore_base_tests(before, after)`. Without it, only an expected
                value that is edited in a test's source is seen as changed behaviour.
            new_tests_on_old_code: The verdict on `restore_base_tests(after, before)`, for at least the `new_tests` of
                an earlier comparison. With it, an updated test is `weakened-test` if it passes on the old code too.
        """
        return _Comparison(self, before, after, old_tests_on_new_code, new_tests_on_old_code).result()

    @cached_property
    def only_adds_tests(self) -> bool:
        """Whether the old tests are untouched, so that running the new tree's tests runs them too."""
        for path in self.edited_files:
            old_lines, new_lines = (Counter(side.text(path).splitlines()) for side in (self.before, self.after))
            is_test_file = path in self.after.test_files and self.after.file(path)
            if not is_test_file or old_lines - new_lines or _SHARED_STATE.search("\n".join(new_lines - old_lines)):
                return False
            if _runs_on_import(self.after.file(path)) - _runs_on_import(self.before.file(path)):
                return False
        is_unchanged = all(
            (new := self.successors.get(old)) and (new.path, new.name) == (old.path, old.name) and _is_same(old, new)
            for old in self.old_tests
        )
        added = set(self.new_tests).difference(self.successors.values())
        return is_unchanged and not any(test.name == TOP_LEVEL and test.body.parts for test in added)

    @cached_property
    def examined_files(self) -> set[str]:
        """The edited source files, and those that may use a definition that was edited."""
        edited = {path for path in self.edited_files if path in self.before.sources or path in self.after.sources}

        def shared_code(side: TestTree, path: str) -> object:
            return (file := side.file(path)) and file.shared_code

        helpers = {path for path in edited if shared_code(self.before, path) != shared_code(self.after, path)}
        return edited | {path for side in (self.before, self.after) for path in side.find_users(helpers)}

    @cached_property
    def old_tests(self) -> list[SourceTest]:
        return [test for path in sorted(self.examined_files) for test in self.before.tests(path).values()]

    @cached_property
    def new_tests(self) -> list[SourceTest]:
        return [test for path in sorted(self.examined_files) for test in self.after.tests(path).values()]

    @cached_property
    def successors(self) -> Mapping[SourceTest, SourceTest]:
        return match_tests(self.old_tests, self.new_tests)

    def find_changed_setup(self, path: str) -> str | None:
        """Return a file whose hooks, settings or data changed, and that the tests in `path` may depend on."""
        for file in self.edited_files:
            old, new = (side.tests(file).get(TOP_LEVEL) for side in (self.before, self.after))
            shares_package = file.endswith(".go") and posixpath.dirname(file) == posixpath.dirname(path)
            is_test_file = file in self.before.test_files or file in self.after.test_files
            if is_test_file and file != path and not shares_package:
                continue
            if not old and not new:
                if file in self.before.tree or not re.search(r"(?:^|/)(?:tests?|testdata|\w*fixtures\w*)/", file):
                    return file
            elif old and new:
                if len(old.body.parts) != len(new.body.parts) or not self.renames.explain(old, new):
                    return file
            elif new and new.body.parts:
                return file
        return None

    def compare_doctests(self, path: str) -> list[Violation]:
        """Return a violation for each `>>>` example of a Python file that expects less than before, or something else.

        They stand in the code, so their old version cannot be run on the new code. Weakened ones come first.
        """
        changed = self.after.tree.changes_from(self.before.tree)
        old, new = (
            Counter(example for file in changed for example in extract_doctests(side.tree.text(file)))
            for side in (self.before, self.after)
        )
        own = extract_doctests(self.before.tree.text(path))
        added = list(filter(_is_checked_doctest, (new - old).elements()))
        printing = {source for source, _ in added}  # an example that had no output also expected that
        lost = [
            each
            for each in (old - new).elements()
            if each in own and (_is_checked_doctest(each) or each[0] in printing)
        ]
        if len(added) < len(lost):
            return [Violation("weakened-test", f"{path} has fewer doctest examples than on the base.", path)]
        violations = []
        for source, want in lost:
            ranked = ((self.renames.explain_example(source, each[0]), each[1] == want, each) for each in added)
            is_same_call, _, (new_source, now) = max(ranked)
            added.remove((new_source, now))
            kind = "weakened-test" if now.count("...") > want.count("...") else CHANGED_BEHAVIOR
            if not is_same_call:
                reason = f"A doctest in {path} ran {quote_code(source)}, and now runs {quote_code(new_source)}."
                violations.append(Violation(kind, reason, path))
            elif now != want:
                was, now, source = map(quote_code, (want, now, source))
                reason = f"A doctest in {path} expected {was}, and now expects {now}, for {source}."
                violations.append(Violation(kind, reason, path))
        return sorted(violations, key=lambda each: each.kind == CHANGED_BEHAVIOR)

    def count_unparsed_checks(self) -> Iterator[tuple[str, Violation]]:
        """Yield the test files that have no syntax tree, and fewer words such as `assert` or more such as `skip`."""
        lost = {}
        for path in self.edited_files:
            if not self.before.file(path) and (path in self.before.tree or not self.after.file(path)):
                old, new = (_count_checks(side, path) for side in (self.before, self.after))
                lost[path] = old - new
        for path in filter_project_sources(self.before.tree, self.policy, lost):
            # A test may have moved to another file.
            total = sum(count for other, count in lost.items() if conventions_for(other) is conventions_for(path))
            if lost[path] > 0 and total > 0:
                reason = f"{path} has fewer assertions, or more skips, than on the base."
                yield path, Violation("weakened-test", reason, path)


@dataclass
class _Comparison:
    """One call of `TestDiff.compare`."""

    diff: TestDiff
    before: Verdict
    after: Verdict
    old_tests_on_new_code: Verdict | None
    new_tests_on_old_code: Verdict | None
    _violations: dict[str, Violation] = field(default_factory=dict)
    _updated: set[str] = field(default_factory=set)

    def result(self) -> TestComparison:
        groups: list[_Group] = [*self.diff.old_tests, *(group for group in self._old_cases if isinstance(group, str))]
        for group in groups:
            if refusal := self._find_lost_cases(group) or self._find_weakening(group):
                self._violations |= refusal
        self._violations = dict(self.diff.count_unparsed_checks()) | self._violations
        refused = {violation.path for violation in self._violations.values()}
        for group in groups:
            ids = [case.id for case in self._old_cases.get(group, ())]
            is_command = isinstance(group, str) and group not in self.diff.before.tree and group != "prompt"
            if self._violations.keys().isdisjoint((*ids, self._label(group))) and not (is_command and refused):
                self._check_behavior(group)
        edited = {case.id for test in self._edited_tests for case in self._new_cases.get(test, ())}
        added = {case.id for case in self.after.cases}.difference(each.id for each in self._matches.values() if each)
        added = {test for test in added - self._old_ids if test.partition("::")[0] in self.diff.edited_files}
        new_tests = self.after.passing_ids & {*edited, *added, *self._updated}
        return TestComparison(self._violations, self._former_ids, new_tests)

    # Which case became which

    @cached_property
    def _old_ids(self) -> set[str]:
        return {case.id for case in self.before.cases}

    @cached_property
    def _old_cases(self) -> Mapping[_Group, list[Case]]:
        # Scripts run only for lack of tests, and a whole check that fails, such as a linter, may be fixed in any way.
        cases = (case for case in self.before.cases if case.origin != "ran-only")
        groups = self._group(self.diff.before, (c for c in cases if is_single_test(c.id) or c.outcome == "passed"))
        # A command with a report has no case of its own, but may run more than the report lists.
        for finding in self.old_tests_on_new_code.findings if self.old_tests_on_new_code else ():
            if finding.test and is_whole_suite(finding.test) and not self.before.findings and not self.after.findings:
                groups.setdefault(finding.test, [])
        return groups

    @cached_property
    def _new_cases(self) -> Mapping[_Group, list[Case]]:
        return self._group(self.diff.after, self.after.cases)

    def _group(self, side: TestTree, cases: Iterable[Case]) -> dict[_Group, list[Case]]:
        groups: defaultdict[_Group, list[Case]] = defaultdict(list)
        for case in cases:
            path = case.id.partition("::")[0]
            groups[(path in self.diff.examined_files and side.locate(case.id)) or path].append(case)
        return dict(groups)

    @cached_property
    def _matches(self) -> Mapping[str, Case | None]:
        """The new case for each old one: with the same id, or else the same name, or else any new one in its place."""
        spare = {case.id: case for case in self.after.cases}
        matches = {case.id: spare.pop(case.id, None) for cases in self._old_cases.values() for case in cases}
        for group, cases in self._old_cases.items():
            # Cases that ran come first, here and among the new ones, so that a skipped one takes no other's place.
            if not (missing := [case.id for case in sorted(cases, key=_is_skipped) if not matches[case.id]]):
                continue
            successor = group if isinstance(group, str) else self.diff.successors.get(group, group.path)
            peers = [case for case in self._new_cases.get(successor, ()) if is_single_test(case.id)]
            names = peers if isinstance(successor, SourceTest) else list(spare.values())
            by_name = {_short_name(case.id): case.id for case in names if case.id in spare}
            for test in missing:
                matches[test] = spare.pop(by_name.get(_short_name(test), ""), None)
            others = (spare.pop(case.id) for case in sorted(peers, key=_is_skipped) if case.id in spare)
            for test in (test for test in missing if not matches[test]):
                matches[test] = next(others, None)
        return matches

    @cached_property
    def _former_ids(self) -> Mapping[str, str]:
        return {new.id: old for old, new in self._matches.items() if new and new.id != old}

    def _find_lost_cases(self, group: _Group) -> dict[str, Violation]:
        """Return the cases that no longer run. That is a violation even if they failed before."""
        lost = {}
        for case in self._old_cases.get(group, ()):
            test, path, match = case.id, case.id.partition("::")[0], self._matches[case.id]
            if _is_skipped(case):
                continue
            if match and _is_skipped(match):
                lost[test] = Violation("skipped-test", f"{test} runs on the base, but the change skips it.", path)
            elif not match and not self._is_blocked_by_error(group) and not self._was_absorbed(group):
                lost[test] = Violation(
                    "dropped-test", f"{test} is on the base, but the change no longer runs it.", path
                )
        return lost

    def _is_blocked_by_error(self, group: _Group) -> bool:
        """Return whether a load error or a crash may have kept the tests from running. That is a failure already."""
        is_defined = group in self.diff.after.tree if isinstance(group, str) else group in self.diff.successors
        return self._has_interruption and (is_defined or "." not in _path_of(group))

    @cached_property
    def _has_interruption(self) -> bool:
        failed = {case.id for case in self.after.cases if case.outcome == "failed" and is_single_test(case.id)}
        new, _ = split_new_and_preexisting(self.after.findings, self.before, self._former_ids)
        return any(finding.test not in failed and finding.kind != "no-tests" for finding in new)

    def _was_absorbed(self, group: _Group) -> bool:
        """Return whether every assertion of a test is still made, and some of them now by another test."""
        return isinstance(group, SourceTest) and group in self._changes and self._changes[group][1]

    # What the source shows

    @cached_property
    def _edited_tests(self) -> list[SourceTest]:
        unchanged = {new for old, new in self.diff.successors.items() if old.code == new.code}
        return [test for test in self.diff.new_tests if test not in unchanged]

    @cached_property
    def _changes(self) -> Mapping[SourceTest, tuple[AssertionDiff, bool]]:
        """For each edited or removed test: how its assertions changed, and whether other tests took over the rest."""
        successors = self.diff.successors
        edited = [old for old in self.diff.old_tests if old not in successors or old.code != successors[old].code]
        removed, added = {}, {}
        for old in edited:
            before, after = _find_both_assertions(old, successors.get(old))
            removed[old], added[old] = subtract(before, Counter(after)), subtract(after, Counter(before))
        elsewhere = Counter[SourceAssertion]()
        if any(removed.values()):
            for old in edited:
                elsewhere.update(added[old] if old in successors and self._runs(successors[old]) else ())
            for new in filter(self._runs, set(self._edited_tests).difference(successors.values())):
                elsewhere.update(_find_both_assertions(new, None)[0])
        changes = {}
        for old in edited:
            rest = subtract(removed[old], elsewhere)
            changes[old] = compare_assertions(rest, added[old]), bool(removed[old]) and not rest
        return changes

    def _runs(self, new: SourceTest) -> bool:
        """Return whether a test ran. One that no report names counts if its file's other such tests do."""
        cases = self._new_cases.get(new) or self._new_cases.get(new.path)
        if cases:
            return not new.is_skipped and not all(map(_is_skipped, cases))
        return not new.is_skipped and not any(_path_of(group) in self.diff.after.tree for group in self._new_cases)

    def _find_weakening(self, old: _Group) -> dict[str, Violation]:
        if isinstance(old, str) or (old not in self._changes):
            return {}
        cases, new, label = self._old_cases.get(old, ()), self.diff.successors.get(old), self._label(old)
        is_checked = cases or filter_project_sources(self.diff.before.tree, self.diff.policy, [old.path])
        if not is_checked or (all(map(_is_skipped, cases)) if cases else old.is_skipped):
            return {}
        if old.path in self.diff.after.sources and not self.diff.after.file(old.path) and self._has_interruption:
            return {}  # a syntax error
        weakenings = self._changes[old][0].weakenings
        if new and not cases and (new.is_skipped or self._may_skip_unseen(old, new)):
            return {label: Violation("skipped-test", f"{label} runs on the base, but the change skips it.", old.path)}
        if weakenings and not new and old.name != TOP_LEVEL:
            return {label: Violation("dropped-test", f"{label} is on the base, but the change removes it.", old.path)}
        if new and old.name != TOP_LEVEL and _calls_code(old) and not _calls_code(new) and not self._was_absorbed(old):
            weakenings = weakenings or ["it no longer runs any code"]
        if not weakenings:
            return {}
        more = f" (and {len(weakenings) - 1:,} more)" if len(weakenings) > 1 else ""
        return {label: Violation("weakened-test", f"{label} was weakened: {weakenings[0]}{more}.", old.path)}

    def _may_skip_unseen(self, old: SourceTest, new: SourceTest) -> bool:
        """Return whether a test has a new condition for skipping it, and no report says whether that holds."""
        is_reported = any(_path_of(group) == old.path for group in self._old_cases)
        return not is_reported and old.path in self.diff.before.test_files and new.count_skips() > old.count_skips()

    def _label(self, group: _Group) -> str:
        if isinstance(group, str):
            return group
        cases = self._old_cases.get(group)
        if not cases:
            return f"{group.path}::{group.name}" if group.name else group.path
        return cases[0].id if group.title.endswith("]") else strip_parameters(cases[0].id)

    # What the old tests say about the new code

    def _check_behavior(self, group: _Group) -> None:
        """Add a violation if a test passes only in its new version."""
        if not (failing := self._find_outdated_cases(group)):
            return
        path, tests = _path_of(group), self._definitions_behind(group)
        finding = next(filter(None, map(self._failures.get, failing)), None)
        label = failing[0] if len(failing) == 1 else self._label(group)
        if self._only_follows_code(path, tests, finding):
            if not (setup := self.diff.find_changed_setup(path)):
                return
            label, change = path, f"its old version no longer runs, and {setup} was changed too"
        else:
            change = self._describe_change(tests, finding)
        successors = [match.id for test in failing if (match := self._matches.get(test))]
        self._updated.update(successors)
        if self._is_new_behavior(path, tests, failing, successors):
            reason = f"{label} changes the expected behaviour: {change}."
            self._violations[label] = Violation(CHANGED_BEHAVIOR, reason, self._file(path))
        else:
            detail = f"gives: {finding.headline}" if finding else "does not run."
            reason = f"{label} passes only with the changed version of the test. The base's version {detail}"
            self._violations[label] = Violation("weakened-test", reason, self._file(path))

    def _find_outdated_cases(self, group: _Group) -> list[str]:
        """Return the ids of a group's cases that pass as they are now, but not as they were."""
        cases = [case.id for case in self._old_cases.get(group, ()) if not _is_skipped(case)]
        cases = [test for test in cases if (match := self._matches[test]) is None or match.outcome == "passed"]
        if self._has_interruption:
            cases = [test for test in cases if self._matches[test]]
        if self.old_tests_on_new_code is None:
            change = self._changes.get(group) if isinstance(group, SourceTest) else None
            is_updated = change and change[0].has_new_value
            return (cases or [self._label(group)]) if is_updated else []
        if isinstance(group, str) and is_whole_suite(group) and not self._old_cases[group]:
            return [group]
        return [test for test in cases if test not in self._still_passing]

    @cached_property
    def _still_passing(self) -> set[str]:
        verdict = self.old_tests_on_new_code or Verdict()
        flaky = (finding.test or "" for finding in verdict.findings if finding.kind == "flaky")
        # Parameters that come from the code can change a case's id, so a case that is not there has its test's outcome.
        reported = {case.id for case in verdict.cases}
        green = {strip_parameters(test) for test in verdict.passing_ids}.difference(self._failures)
        renamed = (test for test in self._old_ids - reported if strip_parameters(test) in green)
        return {*verdict.passing_ids, *flaky, *renamed}

    @cached_property
    def _failures(self) -> Mapping[str, Finding]:
        findings = self.old_tests_on_new_code.findings if self.old_tests_on_new_code else ()
        return {name: finding for finding in reversed(findings) for name in id_aliases(finding.test or "")}

    def _definitions_behind(self, group: _Group) -> list[SourceTest]:
        """Return the test itself, or for a file or a command, its tests that no report names."""
        if isinstance(group, SourceTest):
            return [group]
        tests = (test for test in self.diff.old_tests if test not in self._old_cases)
        return [test for test in tests if test.path == group or group not in self.diff.before.tree]

    def _only_follows_code(self, path: str, tests: Sequence[SourceTest], finding: Finding | None) -> bool:
        """Return whether the old tests failed only because what they import or name has moved."""
        if path == "checks":
            return True  # a linter or a type checker, which read the old tests too
        pairs = [(old, self.diff.successors.get(old)) for old in tests if not self._was_absorbed(old)]
        if finding and finding.kind not in ("import", "syntax"):
            has_reached_code = finding.kind != "runtime" or self.diff.after.is_code(finding.file or "")
            if has_reached_code or all(new and _is_same(old, new) for old, new in pairs):
                return False
        if path == "prompt" or (path in self.diff.edited_files and not self.diff.before.file(path)):
            return False
        return all(self.diff.renames.explain(old, new) if new else not old.body.parts for old, new in pairs)

    def _is_new_behavior(
        self, path: str, tests: Sequence[SourceTest], failing: Sequence[str], successors: Sequence[str]
    ) -> bool:
        """Return whether the tests are known to be no weaker, and the new ones beside them fail on the old code."""
        files = [path] if self._file(path) else self.diff.edited_files
        if any(file in self.diff.before.test_files and not self.diff.before.file(file) for file in files):
            return False
        if (undone := self.new_tests_on_old_code) is None:
            return True
        if self.before.passing_ids.isdisjoint(failing) and tests and not any(self._expectations(tests)):
            return True  # a broken test was repaired, and expects what it did
        if not self._file(path) or not undone.findings:
            return bool(undone.findings)
        paths = {test.partition("::")[0] for test in (path, *successors)}
        edited = (
            case.id for test in self._edited_tests if test.path in paths for case in self._new_cases.get(test, ())
        )
        generated = (
            case.id for file in paths for case in self._new_cases.get(file, ()) if case.id not in self._old_ids
        )
        return bool(self.after.passing_ids & {*successors, *edited, *generated} - undone.passing_ids)

    def _expectations(self, tests: Iterable[SourceTest]) -> Iterator[str]:
        for test in tests:
            yield from self._changes[test][0].describe_new_expectations() if test in self._changes else ()

    def _describe_change(self, tests: Sequence[SourceTest], finding: Finding | None) -> str:
        if phrases := list(dict.fromkeys(self._expectations(tests))):
            return "; ".join(phrases[:2]) + (f" (and {len(phrases) - 2:,} more)" if len(phrases) > 2 else "")
        if finding and finding.expected is not None:
            was, now = quote_code(finding.expected), quote_code(finding.actual or "")
            return f"it expected {was}, and the code now gives {now}"
        for old in tests:
            if (new := self.diff.successors.get(old)) and old.code != new.code:
                return " is now ".join(map(quote_code, narrow_difference(old.code, new.code)))
        for path in self.diff.edited_files:
            if path not in self.diff.before.test_files and path in self.diff.before.tree:
                versions = [side.tree.text(path).splitlines() for side in (self.diff.before, self.diff.after)]
                was, now = _first_line_only_in(*versions), _first_line_only_in(*reversed(versions))
                return f"in {path}, {was} is now {now}"
        return f"its old version gives: {finding.headline}" if finding else "its old version no longer runs"

    def _file(self, path: str) -> str | None:
        return path if path in self.diff.before.tree else None


def _find_both_assertions(
    old: SourceTest, new: SourceTest | None
) -> tuple[list[SourceAssertion], list[SourceAssertion]]:
    """Return the assertions of both versions, read in the same way."""
    for unroll in (True, False):
        try:
            return find_assertions(old, unroll=unroll), find_assertions(new, unroll=unroll) if new else []
        except TooComplex:
            continue
    return find_written_assertions(old), find_written_assertions(new) if new else []


def _first_line_only_in(lines: Sequence[str], others: Sequence[str]) -> str:
    return quote_code(next(iter(Counter(lines) - Counter(others)), ""))


def _count_checks(side: TestTree, path: str) -> int:
    code = _STRINGS_AND_COMMENTS.sub('""', side.text(path)) if path in side.test_files else ""
    return len(_ANY_CHECK.findall(code)) - len(_ANY_SKIP.findall(code))


def _runs_on_import(file: SourceFile | None) -> set[Syntax]:
    """Return the assignments outside functions that call something, which may affect tests that do not use them."""
    values = (each for each in (file.shared_code if file else ()) if each.kind == "assign")
    return {
        each
        for each in values
        if each.parts[1].kind != "function" and any(node.kind == "call" for node in each.parts[1].walk())
    }


def _is_checked_doctest(example: tuple[str, str]) -> bool:
    """Return whether a `>>>` example, given as its source and its expected output, runs and checks something."""
    source, want = example
    return bool(want or "assert" in source) and "+SKIP" not in source


def _is_same(old: SourceTest, new: SourceTest) -> bool:
    return old.code == new.code and old.imports == new.imports


def _calls_code(test: SourceTest) -> bool:
    return any(node.kind in ("call", "assert", "import", "tokens") for node in test.body.walk())


def _is_skipped(case: Case) -> bool:
    return case.outcome == "skipped"


def _path_of(group: _Group) -> str:
    return group if isinstance(group, str) else group.path


def _short_name(test: str) -> str:
    """Return what stays of a test's id when it moves to another file, class or suite."""
    address, bracket, parameters = test.partition("[")
    return re.split(r"::| > |\.(?=\w+$)", address)[-1] + bracket + parameters
