"""All that the validator and the authors know of a language. The defaults hold for any language."""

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
from selfcorrect.parsers.compiler_output import parse_diagnostics
from selfcorrect.parsers.prompt import find_file_names, parse_examples
from selfcorrect_sandboxes import Environment

EvidenceLookup = Callable[[str], Evidence]

_TEST_FILE = re.compile(
    r"(?:^|/)(?:test_[^/]*|[^/]*(?:[._](?:test|spec)s?|[a-z]Tests?)\.\w+|(?:tests?|spec)(?:/.*|\.\w+))$"
)
_TEST_FOLDER = re.compile(r"(?:^|/)(?:tests?|spec|testdata|__tests__|__snapshots__)/")


@dataclass(frozen=True)
class DefinedTest:
    id: str
    may_skip: bool
    """Its author allowed for a skip, for a reason that the code under test has no say in."""


class Language:
    """A test's id is its file, `::` and its name, wherever the file is known."""

    name: str
    suffixes: tuple[str, ...]
    fence_tags: tuple[str, ...]
    """What Markdown calls it; the usual name first."""
    default_file: str
    comment_prefix = "//"
    has_outline = False
    """Whether single definitions can be replaced. If not, a reply replaces whole files."""

    def detection_score(self, tree: Tree, goal: str) -> tuple[int, ...]:
        """How much of the project is in this language. The greatest claim wins."""
        named = sum(map(self.is_source, find_file_names(goal)))
        spoken_of = bool(re.search(rf"\b(?:in|a|an|using|with) {re.escape(self.name)}(?!\w)", goal))
        return named, len(self.find_test_files(tree)), sum(map(self.is_source, tree)), spoken_of

    def is_source(self, path: str) -> bool:
        return path.endswith(self.suffixes)

    def test_framework(self, tree: Tree) -> str | None:
        """What a model should write tests for, in words. None if it cannot."""
        return None

    # Reading code

    def outline(self, text: str) -> Outline:
        """Never fails: what does not parse is marked `broken`."""
        return Outline(tuple(split_lines_keepends(text)), ())

    def imported_files(self, tree: Tree, path: str) -> list[str]:
        """The project's files that `path` imports."""
        words = set(re.findall(r"\w+", tree.text(path)))
        return [
            other for other in tree if other != path and self.is_source(other) and PurePosixPath(other).stem in words
        ]

    def import_name(self, path: str) -> str:
        return str(PurePosixPath(path).with_suffix(""))

    def find_missing_files(self, tree: Tree, goal: str) -> list[str]:
        """Files that the tests or the goal's examples import, and that nobody has written yet."""
        return []

    # What passing means

    def find_test_files(self, tree: Tree) -> list[str]:
        return [path for path in tree if self.is_source(path) and _TEST_FILE.search(path)]

    def find_defined_tests(self, tree: Tree, path: str) -> list[DefinedTest]:
        """Read from the source, for a file that cannot be loaded yet."""
        return []

    def frozen_files(self, tree: Tree) -> Mapping[str, object]:
        """Each file that has a say in what passing means, with the part of it that does."""
        tests = set(self.find_test_files(tree))
        return {path: file for path, file in tree.items() if path in tests or _TEST_FOLDER.search(path)}

    def find_tampering(self, base: Tree, candidate: Tree, goal: str) -> list[Violation]:
        """Ways around the checks that leave the frozen files alone."""
        return []

    # Checks

    def resolve_environment(self, tree: Tree, request: EnvironmentRequest) -> EnvironmentSpec:
        """The image and the packages that the checks need."""
        return EnvironmentSpec(Environment(request.image))

    def suite_check(self, origin: EvidenceLookup) -> Check | None:
        """The project's tests, where there is a usual way to run them."""
        return None

    def examples_check(self, goal: str) -> Check | None:
        """Examples in the prompt that are written in this language. Raises `UsageError` if they cannot be run."""
        if example := next((each for each in parse_examples(goal, plain=False) if each.looks_like_code), None):
            raise UsageError(
                f"The >>> example on line {example.line} of the prompt cannot be checked in {self.name}. "
                "Show it as a `$ command` with its output, or as a test."
            )
        return None

    def compile_check(self, base: Tree) -> Check | None:
        """Finds files that were changed and do not even load, whether or not a test looks at them."""
        return None

    def smoke_check(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check | None:
        """The last resort: run or load the subjects and what was changed; with no subjects, every script."""
        return None

    def run_command(self, path: str) -> tuple[str, ...] | None:
        """How a source file is started as a program."""
        return None

    # Reading failures

    def parse_failure(self, text: str, tree: Tree) -> Finding | None:
        """From a test's report or a program's stderr, with paths relative to the project."""
        return next(iter(parse_diagnostics(text, tree)), None)

    def refine_finding(self, finding: Finding, base: Tree, candidate: Tree) -> Finding:
        """Tell a missing package from a mistake in the code."""
        return finding

    def find_missing_target(self, finding: Finding, tree: Tree) -> RepairTarget | None:
        """The file or definition that a finding asks for, if it does not exist yet."""
        return None

    # A model's code

    def clean_model_code(self, code: str, path: str, before: str, *, imported: bool) -> str:
        """Without what belongs to the chat rather than the file, such as copies of the tests."""
        return code

    def find_missing_imports(self, tree: Tree, path: str) -> str:
        """Import lines for names that the file uses, and that can come from only one place."""
        return ""

    def find_failed_assertion(self, text: str, finding: Finding) -> Assertion | None:
        """The assertion of the test file `text` at which a test failed, if its expected value can be set apart."""
        return None

    def new_test_path(self, tree: Tree, subjects: Sequence[str]) -> str | None:
        return None

    def clean_model_tests(self, code: str, path: str, tree: Tree, subjects: Collection[str]) -> str | None:
        """A model's tests for the file `path`, without those that could not show anything. None if that is all."""
        return None
