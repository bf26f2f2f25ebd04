"""A check without the tests that the setting `exclude` names."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree
from selfcorrect.execution.check import Check, CheckOptions, CheckResult
from selfcorrect.execution.sandbox_manager import SandboxManager
from selfcorrect.languages import Language
from selfcorrect.languages.conventions import JAVASCRIPT, PYTHON, find_files_with_tests, find_test_named_files
from selfcorrect.languages.python.test_runner import PytestCheck
from selfcorrect_sandboxes import Job


@dataclass(frozen=True)
class ExcludingCheck:
    """Hides excluded test files from the runner. Those that must stay in place run, but do not count."""

    check: Check
    globs: Sequence[str]
    language: Language
    command: str | None
    """The user's test command. Its exit code stands for all that it ran, so its failures always count."""

    def run(self, tree: Tree, sandboxes: SandboxManager, check_options: CheckOptions) -> CheckResult:
        excluded = tree.matching(self.globs)
        seen = self.check.run(tree.without(self._hidden(tree, excluded)), sandboxes, check_options)
        if self.command or not seen.complete:
            return seen

        def counts(test: str | None) -> bool:
            return (test or "").partition("::")[0] not in excluded

        return replace(
            seen,
            cases=tuple(case for case in seen.cases if counts(case.id)),
            findings=tuple(found for found in seen.findings if counts(found.test)),
        )

    def batch(
        self, tree: Tree, sandboxes: SandboxManager, tests: Sequence[str], trials: Mapping[str, object]
    ) -> Job | None:
        """A batch of the edit search runs only the tests that it is given."""
        return self.check.batch(tree, sandboxes, tests, trials) if isinstance(self.check, PytestCheck) else None

    def _hidden(self, tree: Tree, excluded: Tree) -> set[str]:
        """Only where runners discover tests by name: in a compiled language, a missing file breaks the build."""
        tests = {path for path, language in find_files_with_tests(tree).items() if language in (PYTHON, JAVASCRIPT)}
        kept = [path for path in find_test_named_files(tree) if path not in excluded]
        hidden = {path for path in excluded if path in tests}
        for path in (path for path in excluded if posixpath.basename(path) == "conftest.py"):
            if not any(test.startswith(path.removesuffix("conftest.py")) for test in kept):
                hidden.add(path)
        commands = f"{self.command or ''} {tree.text('package.json')}"
        hidden -= {path for path in hidden if path in commands}
        stems = {posixpath.splitext(posixpath.basename(path))[0].encode() for path in hidden}
        importers = (path for path in kept if any(stem in tree[path].data for stem in stems))
        return hidden.difference(*(self.language.imported_files(tree, path) for path in importers))
