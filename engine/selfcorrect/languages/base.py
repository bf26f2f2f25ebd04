"""The `Language` interface: all that the validator and the authors know about a programming language."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from selfcorrect.config.schema import Settings
from selfcorrect.core.assertion import Assertion
from selfcorrect.core.errors import UsageError
from selfcorrect.core.outline import Outline
from selfcorrect.core.proposal import RepairTarget
from selfcorrect.core.text import split_lines_keepends
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence, Finding, Violation
from selfcorrect.dependencies.environment import EnvironmentRequest, EnvironmentSpec
from selfcorrect.execution.check import Check
from selfcorrect.languages.probes import ProbeSyntax
from selfcorrect.parsers.compiler_output import parse_diagnostics
from selfcorrect.parsers.prompt import find_file_names, parse_examples
from selfcorrect_sandboxes import Environment

EvidenceLookup = Callable[[str], Evidence]
"""Tells, from a test file's path, what kind of evidence its tests are: for example the user's or a model's."""

_TEST_FILE = re.compile(
    r"(?:^|/)(?:test_[^/]*|[^/]*(?:[._](?:test|spec)s?|[a-z]Tests?)\.\w+|(?:tests?|spec)(?:/.*|\.\w+))$"
)
TEST_FOLDER = re.compile(r"(?:^|/)(?:tests?|spec|testdata|__tests__|__snapshots__)/")


@dataclass(frozen=True)
class DefinedTest:
    """A test that was found by reading its file, without running it."""

    id: str
    """The file, `::` and the test's name. Test ids have this form wherever the file is known."""
    may_skip: bool
    """True if the test may skip itself, for a reason that does not depend on the code under test."""


class Language:
    """Everything that the rest of the program knows about one programming language.

    A subclass sets the four attributes that have no default, overrides the methods that it can do better, and is
    listed in `languages.LANGUAGES`. Every default works for any language, given the user's `test_command`.

    A language sees one component: each `tree` holds the files below the component's root, with paths relative to that
    root, and jobs run there. Only `component_roots` and `resolve_environment` get the whole project.
    """

    name: str
    """The name used in messages and prompts."""
    suffixes: tuple[str, ...]
    """The endings of its source files, with the dot."""
    fence_tags: tuple[str, ...]
    """Its tags on Markdown code blocks, the usual one first."""
    default_file: str
    """The file that new code goes in when nothing names another."""
    comment_prefix = "//"
    """What starts a line comment."""
    manifests: tuple[str, ...] = ()
    """The names of the files that mark the root of a project, such as `go.mod`."""
    runs_nested_tests = False
    """True if its test runner also collects the tests of other projects below the root, unless they are hidden."""
    has_outline = False
    """True if `outline` finds definitions, so that a reply can replace one. Otherwise replies replace whole files."""
    probes: ProbeSyntax | None = None
    """How the gate finds out which new statements the tests run."""

    # Used everywhere: recognising the language and its files

    def detection_score(self, tree: Tree, goal: str) -> tuple[int, ...]:
        """Return how strongly the project and the goal point to this language. The highest score is chosen."""
        files_in_goal = sum(map(self.is_source, find_file_names(goal)))
        is_named_in_goal = bool(re.search(rf"\b(?:in|a|an|using|with) {re.escape(self.name)}(?!\w)", goal))
        return files_in_goal, len(self.find_test_files(tree)), sum(map(self.is_source, tree)), is_named_in_goal

    def component_roots(self, project: Tree) -> list[str]:
        """Return the folders in which its test runner should be started, where "" is the top.

        The default is every folder with a manifest. A language leaves out the members of a workspace that one command
        tests. Fixtures, examples and folders without tests are dropped later.
        """
        return sorted(
            {folder for folder, _, name in (path.rpartition("/") for path in project) if name in self.manifests}
        )

    def for_path(self, path: str) -> "Language":
        """Return the language of one file. It differs from this one only in a project with several components."""
        return self

    def is_source(self, path: str) -> bool:
        """Return whether a file is written in this language."""
        return path.endswith(self.suffixes)

    def find_test_files(self, tree: Tree) -> list[str]:
        """Return the test files that are written in this language."""
        return [path for path in tree if self.is_source(path) and _TEST_FILE.search(path)]

    def outline(self, text: str) -> Outline:
        """Split source text into statements and definitions. Code that does not parse is marked `broken`."""
        return Outline(tuple(split_lines_keepends(text)), ())

    def outline_file(self, tree: Tree, path: str) -> Outline:
        """Return the outline of a file in its own language. A file that is not source has no statements."""
        return self.for_path(path).outline(tree.text(path) if self.is_source(path) else "")

    def imported_files(self, tree: Tree, path: str) -> list[str]:
        """Return the project's files that `path` imports. The default takes any mention of a file's stem as one."""
        words = set(re.findall(r"\w+", tree.text(path)))
        return [
            other for other in tree if other != path and self.is_source(other) and PurePosixPath(other).stem in words
        ]

    def find_missing_files(self, tree: Tree, goal: str) -> list[str]:
        """Return the files that the tests or the goal's examples import, but that do not exist yet."""
        return []

    # Used by the validator: building the checks

    def resolve_environment(self, project: Tree, request: EnvironmentRequest) -> EnvironmentSpec:
        """Return the image, the packages and the build that the checks of the component at `request.root` need."""
        return EnvironmentSpec(Environment(request.image))

    def suite_check(self, origin: EvidenceLookup) -> Check | None:
        """Return a check that runs the project's tests, or None if the language has no standard way to run them."""
        return None

    def examples_check(self, goal: str) -> Check | None:
        """Return a check that runs the goal's `>>>` examples, or None if it has none.

        Raises:
            UsageError: The goal has an example that cannot be run in this language.
        """
        for example in parse_examples(goal, plain=False):
            if example.looks_like_code:
                raise UsageError(
                    f"The >>> example on line {example.line} of the prompt cannot be checked in {self.name}. "
                    "Show it as a `$ command` with its output, or as a test."
                )
        return None

    def compile_check(self, base: Tree) -> Check | None:
        """Return a check that every file changed since `base` compiles, whether or not a test covers it."""
        return None

    def unbuilt_code_check(self) -> Check | None:
        """Return a check that lists the code which a `test_command` does not compile, as `suite_check` does."""
        return None

    def smoke_check(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check | None:
        """Return the check of last resort, which runs or imports files to see that they do not crash.

        It covers the changed files and `subjects`, the files that the request is about. With no subjects, it covers
        every script.
        """
        return None

    def run_command(self, path: str) -> tuple[str, ...] | None:
        """Return the command that runs a source file as a program, or None if that is not known."""
        return None

    # Used by the validator and the gate: protecting the checks

    def frozen_files(self, tree: Tree) -> Mapping[str, object]:
        """Return the files that decide what passing means, which an author may not change.

        Each path maps to the part that is frozen: the whole file, or the test runner's section of a settings file.
        """
        tests = set(self.find_test_files(tree))
        return {path: file for path, file in tree.items() if path in tests or TEST_FOLDER.search(path)}

    def find_defined_tests(self, tree: Tree, path: str) -> list[DefinedTest]:
        """Return the tests in a file by reading its source, which works even if the file cannot be loaded yet."""
        return []

    def find_tampering(self, base: Tree, candidate: Tree, goal: str) -> list[Violation]:
        """Return the ways in which `candidate` cheats on the checks without changing a frozen file."""
        return []

    # Used by the checks: reading failures

    def parse_failure(self, text: str, tree: Tree) -> Finding | None:
        """Return the failure in a test's report or a program's stderr, with paths relative to the project."""
        return next(iter(parse_diagnostics(text, tree)), None)

    def refine_finding(self, finding: Finding, base: Tree, candidate: Tree) -> Finding:
        """Return the finding, with a new kind or a hint if its cause is a missing package rather than a bug."""
        return finding

    # Used by authors: writing code

    def import_name(self, path: str) -> str:
        """Return the name by which other code imports a file."""
        return str(PurePosixPath(path).with_suffix(""))

    def find_missing_target(self, finding: Finding, tree: Tree) -> RepairTarget | None:
        """Return the file or definition whose absence caused the finding, or None if it has another cause."""
        return None

    def clean_model_code(self, code: str, path: str, before: str, *, imported: bool) -> str:
        """Return a model's code without the parts that do not belong in the file, such as demos and copied tests.

        Args:
            code: What the model wrote for the file.
            path: The file's path.
            before: The file's current text.
            imported: True if the checks import the file, which makes it a library rather than a script.
        """
        return code

    def find_missing_imports(self, tree: Tree, path: str) -> str:
        """Return import lines for the file's undefined names that can come from only one place."""
        return ""

    def tidy_imports(self, text: str, before: str) -> str:
        """Return a file's text after an edit of `before`, without the imports that the compiler would now refuse."""
        return text

    def starter_files(self, base: Tree, tree: Tree) -> Mapping[str, str]:
        """Return the files, such as a manifest, that a new program in `tree` needs and that neither tree has."""
        return {}

    def find_failed_assertion(self, text: str, finding: Finding) -> Assertion | None:
        """Return the assertion that failed in the test file `text`, or None if its expected value is not clear."""
        return None

    # Used by authors: writing tests

    def test_framework(self, tree: Tree) -> str | None:
        """Return the name of the framework that a model should write tests for, or None if it cannot write any."""
        return None

    def new_test_path(self, tree: Tree, subjects: Sequence[str]) -> str | None:
        """Return an unused path for a test file about the files `subjects`, or None if tests cannot be added."""
        return None

    def clean_model_tests(self, code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
        """Return a model's code for the test file `path`, without tests that check nothing. None if none is left."""
        return None
