"""The contract: what a candidate must do to pass.

The contract is fixed before any author writes code, and no author can change it.
"""

import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

from selfcorrect.config.load import PROJECT_FILE
from selfcorrect.config.schema import Settings
from selfcorrect.core.errors import UsageError
from selfcorrect.core.tree import Tree, is_inside
from selfcorrect.core.verdict import (
    MODEL_TESTS_HEADER,
    Evidence,
    Finding,
    Verdict,
    Violation,
    id_aliases,
    strongest_evidence,
)
from selfcorrect.execution.check import Check, Coverage
from selfcorrect.execution.stable_ids import ChangingIds
from selfcorrect.languages import Language
from selfcorrect.languages.base import TEST_FOLDER
from selfcorrect.languages.components import Component
from selfcorrect.languages.frozen_tests import frozen_files_of_other_languages
from selfcorrect.languages.project_language import language_of_project
from selfcorrect.parsers.issue import is_issue, keep_expected_examples
from selfcorrect.parsers.prompt import find_file_names
from selfcorrect.validator.checks import factory
from selfcorrect.validator.checks.commands import StaticCheck
from selfcorrect.validator.checks.component import ComponentCheck
from selfcorrect.validator.checks.exclusion import ExcludingCheck
from selfcorrect.validator.checks.frozen_files import files_frozen_by_commands
from selfcorrect.validator.checks.suppressions import find_new_suppressions
from selfcorrect.validator.components import MAIN_SANDBOX, build_compile_checks, build_suite, wrap_in_component

TestEdit = Literal["lint", "refactor", "behavior"]
"""A reason to edit the user's tests: to fix lint and type findings, follow a refactor, or expect new behaviour."""

_TEST_EDIT_RULES: dict[TestEdit, str] = {
    "lint": "You may fix lint and type findings in the tests, but keep every test and all that it checks.",
    "refactor": "Update the tests' imports, and the names that you rename. Change nothing else in the tests.",
    "behavior": "If a passing test expects behaviour that the request changes, update that expected value, "
    "and keep the test as strict as it is.",
}
_EXPECTED_OUTPUT_FILES = re.compile(
    r"(?:^|[/_.-])(?:expected|golden|fixtures?|snapshots?)[/_.-]|\.(?:expected|golden|snap)$", re.I
)


@dataclass(frozen=True)
class ValidationPolicy:
    """The rules of a validation: which checks run, which files are frozen, and what counts as done.

    Everything that differs between commands is here.
    """

    settings: Settings
    components: tuple[Component, ...]
    """The parts of the project whose checks run. The first is the main one."""
    goal: str = ""
    """The user's prompt. Its examples become checks."""
    prompt_file: str | None = None
    is_new_work: bool = False
    """Whether the goal asks for a change, so that checks which already passed cannot show it done."""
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
    """Whether to check that the code runs without an error, for lack of tests."""
    private_files: tuple[str, ...] = ()
    """Paths that were left out of the tree for holding credentials."""
    test_edits: frozenset[TestEdit] = frozenset()
    """The reasons for which this run may edit the user's tests. See `Contract.editable_tests`."""
    edited_doctests: frozenset[str] = frozenset()
    """The files in which one candidate's edits to doctests have been found to be of such a kind."""
    goal_file: str | None = None
    """The file that the goal of `fix` came from. Unlike a prompt, it does not describe the whole project."""

    @cached_property
    def language(self) -> Language:
        """The language of the whole project, which takes paths from its top."""
        return language_of_project(self.components)

    @property
    def awaits_tests(self) -> bool:
        """Whether an author may still add the test that shows the work done."""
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
        """Return the files that a candidate may add although files of their kind are frozen."""
        return ()

    def find_violations(self, base: Tree, candidate: Tree) -> list[Violation]:
        """Return the violations outside the frozen files, such as tampering with tests or silencing a linter."""
        tampering = self.language.find_tampering(base, candidate, self.goal)
        return [
            *(each for each in tampering if each.kind != "frozen-file" or each.path not in self.edited_doctests),
            *find_new_suppressions(base, candidate, self.settings),
        ]

    def test_origin(self, tree: Tree, test: str) -> Evidence:
        """Return whether a test was written by a model or by the user."""
        path = test.partition("::")[0]
        is_new = path not in tree and self.language.is_source(path) and "::" not in test
        # The header stays with the file where the store is not available, as in a fresh clone.
        is_marked = path in tree and MODEL_TESTS_HEADER.encode() in tree[path].data[:200]
        return "model-tests" if path in self.model_tests or is_marked or is_new else "user-tests"

    def filter_excluded(self, paths: Iterable[str]) -> Collection[str]:
        """Return the paths that match the setting `exclude`."""
        return Tree.from_paths(paths).matching(self.settings.exclude) if self.settings.exclude else ()

    def build_checks(self, base: Tree) -> tuple[Check, ...]:
        """Return the checks for a project, in the order in which they run."""
        checks = (
            *self._suite_checks(base),
            *factory.build_configured_checks(self.settings, self.language),
            *self.build_example_checks(),
            self._excluding(self._smoke_check(base)) if self.clean_run else None,
            *build_compile_checks(base, self.components),
        )
        return tuple(check for check in checks if check)

    def build_example_checks(self) -> list[Check]:
        """Return the checks for the goal's examples. Of an issue's, only those that say what is right are checks."""
        main, checks, examples = self.components[0], list[Check](), None
        if is_issue(self.goal):
            with suppress(UsageError):  # the user did not write it, and the model can still read it
                examples = main.language.examples_check(keep_expected_examples(self.goal))
        else:
            checks = factory.build_prompt_checks(self.goal, self.settings, self.language)
            examples = main.language.examples_check(self.goal)
        return [*checks, *filter(None, [wrap_in_component(examples, self.components, main)])]

    def _suite_checks(self, base: Tree) -> Iterator[Check | None]:
        """Yield the check for each component's tests. The project's `test_command` replaces the main one's."""
        origin = partial(self.test_origin, base)
        components = self.components
        if command := factory.build_command_suite(self.settings, self.language, origin):
            at_top = ComponentCheck(command, replace(components[0], root=""), MAIN_SANDBOX, is_suite=True)
            yield self._excluding(at_top, self.settings.test_command)
            yield wrap_in_component(components[0].language.unbuilt_code_check(), components, components[0])
            components = components[1:]
        for component in components:
            suite = wrap_in_component(build_suite(component, origin), self.components, component, is_suite=True)
            yield self._excluding(suite, component.test_command)
            if component.test_command:
                yield wrap_in_component(component.language.unbuilt_code_check(), self.components, component)

    def _smoke_check(self, base: Tree) -> Check | None:
        main = self.components[0]
        subjects = [main.own_path(path) for path in self.planned_files if is_inside(path, main.root)]
        check = main.language.smoke_check(base.subtree(main.root), subjects, self.settings)
        return wrap_in_component(check, self.components, main)

    def _excluding(self, check: Check | None, command: str | None = None) -> Check | None:
        globs = self.settings.exclude
        return ExcludingCheck(check, globs, self.language, command) if check and globs else check

    def frozen_files(self, tree: Tree) -> dict[str, object]:
        """Map each file that a candidate may not change to its frozen content: the whole file, or a part of it."""
        inputs = (PROJECT_FILE, self.prompt_file, self.goal_file)
        settings_files = {path: tree[path] for path in inputs if path in tree and path}
        requested = () if is_issue(self.goal) else find_file_names(self.goal)
        expected_outputs = {
            path: file
            for path, file in tree.items()
            if _EXPECTED_OUTPUT_FILES.search(path) and not self.language.is_source(path) and path not in requested
        }
        parts = dict(self.language.frozen_files(tree))
        others = frozen_files_of_other_languages(tree, self.language)
        for path, part in (*others.items(), *files_frozen_by_commands(self.settings, tree).items()):
            if tree[path] in (part, parts.get(path)):
                parts[path] = tree[path]
            else:  # several tools may each freeze a part of one file, such as pyproject.toml
                parts[path] = (parts.get(path), part)
        return {**parts, **expected_outputs, **tree.matching(self.settings.frozen), **settings_files}


@dataclass(frozen=True)
class ExpectedTest:
    """What a contract requires of one test."""

    origin: Evidence
    may_skip: bool = False
    may_fail: bool = False
    """Whether the test failed before and is unrelated to the work. It must still run."""


@dataclass(frozen=True)
class Contract:
    """The base tree, its verdict, and the tests that a candidate must pass."""

    base: Tree
    policy: ValidationPolicy
    expected: Mapping[str, ExpectedTest]
    """The tests that must run and pass. An id without parameters stands for all of its cases."""
    baseline: Verdict
    changing_ids: ChangingIds = field(default_factory=ChangingIds, compare=False, repr=False)
    """What further runs of the base have shown about its test ids. It is filled only when a candidate's differ."""
    coverage: dict[str, Coverage] = field(default_factory=dict, compare=False, repr=False)
    """The lines that each test runs, by the base's digest. It is filled only if an author has that measured."""

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """The checks that run on every candidate."""
        return self.policy.build_checks(self.base)

    @cached_property
    def frozen_files(self) -> Mapping[str, object]:
        """The frozen files of the base, with their frozen content."""
        return self.policy.frozen_files(self.base)

    @cached_property
    def fail_to_pass(self) -> frozenset[str]:
        """The expected tests that show the work done, because they fail without it."""
        passing = self.baseline.passing_ids
        required = (test for test, expectation in self.expected.items() if not expectation.may_fail)
        related = (test for test in required if test not in self.policy.unrelated_failures)
        return frozenset(
            test for test in related if test not in passing or id_aliases(test) & self.policy.earlier_fail_to_pass
        )

    def evidence(self, among: Container[str] | None = None) -> Evidence | None:
        """Return the strongest evidence that the expected tests can give, optionally only those in `among`."""
        if self.policy.is_new_work and not self.fail_to_pass:
            return "ran-only" if self.policy.clean_run else None
        tests = (test for test in self.fail_to_pass or self.expected if among is None or test in among)
        return strongest_evidence(self.expected[test].origin for test in tests)

    @cached_property
    def static_findings(self) -> tuple[Finding, ...]:
        """What the linters and type checkers report on the base."""
        names = {check.test for check in self.checks if isinstance(check, StaticCheck)}
        return tuple(finding for finding in self.baseline.findings if finding.test in names)

    @cached_property
    def test_edits(self) -> frozenset[TestEdit]:
        """The reasons for which an author may edit `editable_tests`. Lint is one only if the base has findings."""
        return self.policy.test_edits if self.static_findings else self.policy.test_edits - {"lint"}

    @cached_property
    def editable_tests(self) -> frozenset[str]:
        """The frozen files that an author may edit all the same, as far as `test_edit_rule` says.

        They are the source files of tests. The runner's settings, expected outputs, files that the setting `frozen`
        names, and the tests that a model wrote to show this work done are never among them.
        """
        if not self.test_edits:
            return frozenset()
        base, policy = self.base, self.policy
        tests = set(policy.language.find_test_files(base))
        if self.test_edits != {"behavior"}:
            tests |= {path for path in base if TEST_FOLDER.search(path) or path.rpartition("/")[2] == "conftest.py"}
        evidence = {test.partition("::")[0] for test in self.fail_to_pass if self.is_revisable(test)}
        return frozenset(
            path
            for path in tests.difference(evidence, base.matching(policy.settings.frozen))
            if path in self.frozen_files and policy.language.is_source(path) and base.is_text(path)
        )

    @property
    def test_edit_rule(self) -> str:
        """What an author may do to the tests, in words for a prompt."""
        rules = [rule for reason, rule in _TEST_EDIT_RULES.items() if reason in self.test_edits]
        return " ".join(rules) if self.editable_tests else "The tests cannot be changed."

    def with_edited_doctests(self, paths: Iterable[str]) -> "Contract":
        """Return the contract for a candidate whose edits to the doctests in `paths` are allowed."""
        edited = frozenset(paths)
        return replace(self, policy=replace(self.policy, edited_doctests=edited)) if edited else self

    def may_edit(self, path: str) -> bool:
        """Return whether an author may change a file: it is not frozen whole, or is one of `editable_tests`."""
        is_frozen = path in self.frozen_files and self.frozen_files[path] == self.base[path]
        return not is_frozen or path in self.editable_tests

    def is_revisable(self, test: str) -> bool:
        """Return whether a test was written by a model and may still be revised."""
        path = test.partition("::")[0]
        return path in self.frozen_files and self.policy.model_tests.get(path, False)
