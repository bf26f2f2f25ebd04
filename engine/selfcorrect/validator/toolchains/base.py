"""All that the validator and the authors know of a language."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from selfcorrect.core.outline import Outline
from selfcorrect.core.proposal import Target
from selfcorrect.core.settings import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.core.verdict import Evidence, Finding, Violation
from selfcorrect.validator.check import Check


@dataclass(frozen=True)
class DefinedTest:
    id: str
    may_skip: bool
    """Its author allowed for a skip, for a reason that the code under test has no say in."""


class Toolchain(Protocol):
    name: str
    fences: tuple[str, ...]
    """What Markdown calls it; the usual name first."""
    comment: str
    default_file: str

    def is_source(self, path: str) -> bool: ...

    def outline(self, text: str) -> Outline:
        """Never fails: what does not parse is marked `broken`."""

    def imports(self, tree: Tree, path: str) -> list[str]:
        """The project's files that `path` imports."""

    def wanted_files(self, tree: Tree, goal: str) -> list[str]:
        """Files that the tests or the goal's examples import, and that nobody has written yet."""

    def test_files(self, tree: Tree) -> list[str]: ...

    def defined_tests(self, tree: Tree, path: str) -> list[DefinedTest]:
        """Read from the source, for a file that cannot be loaded yet."""

    def frozen(self, tree: Tree) -> Mapping[str, object]:
        """Each file that has a say in what passing means, with the part of it that does."""

    def evasions(self, base: Tree, candidate: Tree, goal: str) -> list[Violation]:
        """Ways around the checks that leave the frozen files alone."""

    def suite(self, origin: Callable[[str], Evidence]) -> Check: ...

    def examples(self, tree: Tree, goal: str) -> Check | None: ...

    def soundness(self, base: Tree) -> Check:
        """Finds files that were changed and do not even load, whether or not a test looks at them."""

    def clean_run(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check:
        """The last resort: run or load the subjects and what was changed; with no subjects, every script."""

    def refine(self, finding: Finding, base: Tree, candidate: Tree) -> Finding:
        """Tell a missing package from a mistake in the code."""

    def missing(self, finding: Finding, tree: Tree) -> Target | None:
        """The file or definition that a finding asks for, if it does not exist yet."""

    def tidy(self, code: str, path: str, before: str, *, imported: bool) -> str:
        """A model's code without what belongs to the chat rather than the file, such as copies of the tests."""

    def new_test_file(self, tree: Tree, subjects: Sequence[str]) -> str: ...

    def import_name(self, path: str) -> str: ...

    def vet_tests(self, code: str, tree: Tree, subjects: Collection[str]) -> str | None:
        """A model's tests without those that could not show anything. None if that is all of them."""
