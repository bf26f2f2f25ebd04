"""Which tests must be seen to pass, and which of them a run did not show.

What a candidate must do to pass. It is settled before any author writes, and no author can change it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

from selfcorrect.config.load import PROJECT_FILE
from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree, parent_folders
from selfcorrect.core.verdict import (
    MODEL_TESTS_HEADER,
    CaseOutcome,
    Evidence,
    Verdict,
    Violation,
    id_aliases,
    strongest_evidence,
)
from selfcorrect.execution.check import Check, CheckResult
from selfcorrect.languages import Language
from selfcorrect.languages.frozen_tests import frozen_files_of_other_languages
from selfcorrect.parsers.prompt import find_file_names
from selfcorrect.validator.checks import factory
from selfcorrect.validator.checks.exclusion import ExcludingCheck
from selfcorrect.validator.checks.frozen_files import files_frozen_by_commands
from selfcorrect.validator.checks.suppressions import find_new_suppressions

_EXPECTED_OUTPUT_FILES = re.compile(
    r"(?:^|[/_.-])(?:expected|golden|fixtures?|snapshots?)[/_.-]|\.(?:expected|golden|snap)$", re.I
)


@dataclass(frozen=True)
class ValidationPolicy:
    """All that differs between commands."""

    settings: Settings
    language: Language
    goal: str = ""
    """The user's words, whose examples are checks."""
    prompt_file: str | None = None
    is_new_work: bool = False
    """Something is asked for, so checks that were green before cannot show it done."""
    model_tests: Mapping[str, bool] = field(default_factory=dict)
    """Test files that a model wrote, and whether the loop may still revise each."""
    planned_files: tuple[str, ...] = ()
    """Files that must exist."""
    earlier_fail_to_pass: frozenset[str] = frozenset()
    """Checks that failed before an earlier run for the same goal."""
    unrelated_failures: frozenset[str] = frozenset()
    """Checks that fail before the work but are not about the goal. They must pass, and that does not show it done."""
    earlier_goal: str = ""
    """The text of the prompt when an earlier run worked on it."""
    clean_run: bool = False
    """Fall back on a clean run."""
    private_files: tuple[str, ...] = ()
    """Paths that were left out of the tree for holding credentials."""

    @property
    def awaits_tests(self) -> bool:
        """Whether an author may yet bring the test that shows the work done."""
        return False

    @property
    def has_request(self) -> bool:
        """Whether `goal` asks for something, so that the files and names in it must be there afterwards."""
        return self.is_new_work

    @property
    def criteria(self) -> tuple[str, ...]:
        """Statements that must hold afterwards. The files and names in them count as those in `goal` do."""
        return ()

    def allowed_new_files(self, base: Tree, candidate: Tree) -> Collection[str]:
        """New files that are welcome although they have a say in what passing means."""
        return ()

    def find_violations(self, base: Tree, candidate: Tree) -> list[Violation]:
        """Against changes that leave the frozen files alone."""
        return [
            *self.language.find_tampering(base, candidate, self.goal),
            *find_new_suppressions(base, candidate, self.settings),
        ]

    def test_origin(self, tree: Tree, test: str) -> Evidence:
        path = test.partition("::")[0]
        is_new = path not in tree and self.language.is_source(path) and "::" not in test
        # The mark travels with the file to places that the store does not, such as a fresh clone.
        is_marked = path in tree and MODEL_TESTS_HEADER.encode() in tree[path].data[:200]
        return "model-tests" if path in self.model_tests or is_marked or is_new else "user-tests"

    def filter_excluded(self, paths: Iterable[str]) -> Collection[str]:
        """Those of the paths that the setting `exclude` names."""
        return Tree.from_paths(paths).matching(self.settings.exclude) if self.settings.exclude else ()

    def build_checks(self, base: Tree) -> tuple[Check, ...]:
        chain = self.language
        origin = partial(self.test_origin, base)
        suite = factory.build_command_suite(self.settings, chain, origin) or chain.suite_check(origin)
        possible = (
            self._excluding(suite, self.settings.test_command),
            *factory.build_configured_checks(self.settings, chain),
            *factory.build_prompt_checks(self.goal, self.settings, chain),
            chain.examples_check(self.goal),
            self._excluding(chain.smoke_check(base, self.planned_files, self.settings)) if self.clean_run else None,
            chain.compile_check(base),
        )
        return tuple(check for check in possible if check)

    def _excluding(self, check: Check | None, command: str | None = None) -> Check | None:
        globs = self.settings.exclude
        return ExcludingCheck(check, globs, self.language, command) if check and globs else check

    def frozen_files(self, tree: Tree) -> dict[str, object]:
        settings = {path: tree[path] for path in (PROJECT_FILE, self.prompt_file) if path in tree and path}
        named = tree.matching(self.settings.frozen)
        answers = {
            path: file
            for path, file in tree.items()
            if _EXPECTED_OUTPUT_FILES.search(path) and not self.language.is_source(path)
        }
        answers = {path: file for path, file in answers.items() if path not in find_file_names(self.goal)}
        parts = dict(self.language.frozen_files(tree))
        others = frozen_files_of_other_languages(tree, self.language)
        for path, part in (*others.items(), *files_frozen_by_commands(self.settings, tree).items()):
            # Each may hold a part of one file, such as pyproject.toml.
            parts[path] = tree[path] if tree[path] in (part, parts.get(path)) else (parts.get(path), part)
        return {**parts, **answers, **named, **settings}


@dataclass(frozen=True)
class ExpectedTest:
    origin: Evidence
    may_skip: bool = False
    may_fail: bool = False
    """It failed before, and the work is not about it. It must still run."""


@dataclass(frozen=True)
class Contract:
    base: Tree
    policy: ValidationPolicy
    expected: Mapping[str, ExpectedTest]
    """Tests that must be seen to pass. An id without parameters stands for all of its cases."""
    baseline: Verdict

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return self.policy.build_checks(self.base)

    @cached_property
    def frozen_files(self) -> Mapping[str, object]:
        return self.policy.frozen_files(self.base)

    @cached_property
    def fail_to_pass(self) -> frozenset[str]:
        """The expected tests that show the work done, because they fail without it."""
        green = self.baseline.passing_ids
        required = (test for test, expectation in self.expected.items() if not expectation.may_fail)
        due = (test for test in required if test not in self.policy.unrelated_failures)
        return frozenset(
            test for test in due if test not in green or id_aliases(test) & self.policy.earlier_fail_to_pass
        )

    def evidence(self, among: Container[str] | None = None) -> Evidence | None:
        if self.policy.is_new_work and not self.fail_to_pass:
            return "ran-only" if self.policy.clean_run else None
        tests = (test for test in self.fail_to_pass or self.expected if among is None or test in among)
        return strongest_evidence(self.expected[test].origin for test in tests)

    def is_revisable(self, test: str) -> bool:
        path = test.partition("::")[0]
        return path in self.frozen_files and self.policy.model_tests.get(path, False)


def derive_expected_tests(seen: CheckResult, base: Tree, policy: ValidationPolicy) -> dict[str, ExpectedTest]:
    """Those that the baseline did not skip; of a file that it could not load, all that the file defines."""
    unloaded = {case.id for case in seen.cases if case.outcome == "error" and _is_file_or_folder(case.id, base)}
    expected = {
        case.id: ExpectedTest(case.origin)
        for case in seen.cases
        if case.outcome != "skipped" and case.id not in unloaded
    }
    loaded = {case.id.partition("::")[0] for case in (*seen.cases, *seen.not_run)}
    unreached = {case.id.partition("::")[0] for case in seen.not_run}
    skippable: set[str] = set()
    excluded = policy.filter_excluded(policy.language.find_test_files(base))
    for path in (path for path in policy.language.find_test_files(base) if path not in excluded):
        is_unloaded = not unloaded.isdisjoint((path, *parent_folders(path)))
        is_unloaded |= not (seen.complete or unreached or path in loaded)
        for test in policy.language.find_defined_tests(base, path) if is_unloaded or path in unreached else ():
            skippable |= {test.id} if test.may_skip else set()
            if is_unloaded:
                expected[test.id] = ExpectedTest(policy.test_origin(base, test.id), test.may_skip)
    return expected | {
        case.id: ExpectedTest(case.origin, bool(id_aliases(case.id) & skippable)) for case in seen.not_run
    }


def find_unmet_tests(expected: Mapping[str, ExpectedTest], seen: CheckResult) -> dict[str, CaseOutcome | None]:
    """With what was seen instead of a pass."""
    outcomes: defaultdict[str, set[CaseOutcome]] = defaultdict(set)
    for case in seen.cases:
        for key in id_aliases(case.id):
            outcomes[key].add(case.outcome)
    deselected = {key for test in seen.deselected for key in id_aliases(test)}
    unmet: dict[str, CaseOutcome | None] = {}
    for test, expectation in expected.items():
        found = outcomes.get(test) or outcomes.get(test.partition("::")[0], set()) - {"passed"}
        wrong = found - {"passed", "skipped"} if expectation.may_skip else found - {"passed"}
        wrong -= {"failed", "error"} if expectation.may_fail else set()
        if wrong or not (found or test in deselected):
            unmet[test] = min(wrong, default=None)
    return unmet


def _is_file_or_folder(test: str, tree: Tree) -> bool:
    return test in tree or test in tree.folders
