"""What a candidate must do to pass. It is settled before any author writes, and no author can change it."""

import re
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial

from selfcorrect.core.config import PROJECT_FILE
from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import MODEL_TESTS_MARK, Evidence, Verdict, Violation, spellings, strongest
from selfcorrect.validator import checks
from selfcorrect.validator.check import Check
from selfcorrect.validator.checks.exclusion import Excluding
from selfcorrect.validator.frozen_tests import frozen_in_other_languages
from selfcorrect.validator.parsers.prompt import named_files
from selfcorrect.validator.toolchains import Toolchain

_ANSWERS = re.compile(r"(?:^|[/_.-])(?:expected|golden|fixtures?|snapshots?)[/_.-]|\.(?:expected|golden|snap)$", re.I)


@dataclass(frozen=True)
class Policy:
    """All that differs between commands."""

    settings: Settings
    toolchain: Toolchain
    goal: str = ""
    """The user's words, whose examples are checks."""
    prompt_file: str | None = None
    new_work: bool = False
    """Something is asked for, so checks that were green before cannot show it done."""
    model_tests: Mapping[str, bool] = field(default_factory=dict)
    """Test files that a model wrote, and whether the loop may still revise each."""
    planned: tuple[str, ...] = ()
    """Files that must exist."""
    witnesses: frozenset[str] = frozenset()
    """Checks that failed before an earlier run for the same goal."""
    unrelated: frozenset[str] = frozenset()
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
        return self.new_work

    @property
    def criteria(self) -> tuple[str, ...]:
        """Statements that must hold afterwards. The files and names in them count as those in `goal` do."""
        return ()

    def may_add(self, base: Tree, candidate: Tree) -> Collection[str]:
        """New files that are welcome although they have a say in what passing means."""
        return ()

    def objections(self, base: Tree, candidate: Tree) -> list[Violation]:
        """Against changes that leave the frozen files alone."""
        return [*self.toolchain.evasions(base, candidate, self.goal), *checks.evasions(base, candidate, self.settings)]

    def origin(self, tree: Tree, test: str) -> Evidence:
        path = test.partition("::")[0]
        is_new = path not in tree and self.toolchain.is_source(path) and "::" not in test
        # The mark travels with the file to places that the store does not, such as a fresh clone.
        is_marked = path in tree and MODEL_TESTS_MARK.encode() in tree[path].data[:200]
        return "model-tests" if path in self.model_tests or is_marked or is_new else "user-tests"

    def excluded(self, paths: Iterable[str]) -> Collection[str]:
        """Those of the paths that the setting `exclude` names."""
        return Tree.of_empty(paths).matching(self.settings.exclude) if self.settings.exclude else ()

    def checks(self, base: Tree) -> tuple[Check, ...]:
        chain = self.toolchain
        origin = partial(self.origin, base)
        suite = checks.command_suite(self.settings, chain, origin) or chain.suite(origin)
        possible = (
            self._excluding(suite, self.settings.test_command),
            *checks.configured(self.settings, chain),
            *checks.in_prompt(self.goal, self.settings, chain),
            chain.examples(self.goal),
            self._excluding(chain.clean_run(base, self.planned, self.settings)) if self.clean_run else None,
            chain.soundness(base),
        )
        return tuple(check for check in possible if check)

    def _excluding(self, check: Check | None, command: str | None = None) -> Check | None:
        globs = self.settings.exclude
        return Excluding(check, globs, self.toolchain, command) if check and globs else check

    def frozen(self, tree: Tree) -> dict[str, object]:
        settings = {path: tree[path] for path in (PROJECT_FILE, self.prompt_file) if path in tree and path}
        named = tree.matching(self.settings.frozen)
        answers = {
            path: file for path, file in tree.items() if _ANSWERS.search(path) and not self.toolchain.is_source(path)
        }
        answers = {path: file for path, file in answers.items() if path not in named_files(self.goal)}
        parts = dict(self.toolchain.frozen(tree))
        others = frozen_in_other_languages(tree, self.toolchain)
        for path, part in (*others.items(), *checks.frozen_by(self.settings, tree).items()):
            # Each may hold a part of one file, such as pyproject.toml.
            parts[path] = tree[path] if tree[path] in (part, parts.get(path)) else (parts.get(path), part)
        return {**parts, **answers, **named, **settings}


@dataclass(frozen=True)
class Expectation:
    origin: Evidence
    may_skip: bool = False
    may_fail: bool = False
    """It failed before, and the work is not about it. It must still run."""


@dataclass(frozen=True)
class Contract:
    base: Tree
    policy: Policy
    expected: Mapping[str, Expectation]
    """Tests that must be seen to pass. An id without parameters stands for all of its cases."""
    baseline: Verdict

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        return self.policy.checks(self.base)

    @cached_property
    def frozen(self) -> Mapping[str, object]:
        return self.policy.frozen(self.base)

    @cached_property
    def witnesses(self) -> frozenset[str]:
        """The expected tests that show the work done, because they fail without it."""
        green = self.baseline.green
        required = (test for test, expectation in self.expected.items() if not expectation.may_fail)
        due = (test for test in required if test not in self.policy.unrelated)
        return frozenset(test for test in due if test not in green or spellings(test) & self.policy.witnesses)

    def evidence(self, among: Container[str] | None = None) -> Evidence | None:
        if self.policy.new_work and not self.witnesses:
            return "ran-only" if self.policy.clean_run else None
        tests = (test for test in self.witnesses or self.expected if among is None or test in among)
        return strongest(self.expected[test].origin for test in tests)

    def is_revisable(self, test: str) -> bool:
        path = test.partition("::")[0]
        return path in self.frozen and self.policy.model_tests.get(path, False)
