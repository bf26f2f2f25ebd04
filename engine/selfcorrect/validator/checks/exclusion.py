"""A check without the tests that the setting `exclude` names."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from selfcorrect.core.tree import Tree
from selfcorrect.validator.bench import Bench
from selfcorrect.validator.check import Check, Focus, Observation
from selfcorrect.validator.languages import JAVASCRIPT, PYTHON, files_with_tests, named_like_tests
from selfcorrect.validator.toolchains import Toolchain
from selfcorrect.validator.toolchains.python.suite import Pytest
from selfcorrect_sandboxes import Job


@dataclass(frozen=True)
class Excluding:
    """Hides excluded test files from the runner. Those that must stay in place run, but do not count."""

    check: Check
    globs: Sequence[str]
    toolchain: Toolchain
    command: str | None
    """The user's test command. Its exit code stands for all that it ran, so its failures always count."""

    def run(self, tree: Tree, bench: Bench, focus: Focus) -> Observation:
        excluded = tree.matching(self.globs)
        seen = self.check.run(tree.without(self._hidden(tree, excluded)), bench, focus)
        if self.command or not seen.complete:
            return seen

        def counts(test: str | None) -> bool:
            return (test or "").partition("::")[0] not in excluded

        return replace(
            seen,
            cases=tuple(case for case in seen.cases if counts(case.id)),
            findings=tuple(found for found in seen.findings if counts(found.test)),
        )

    def batch(self, tree: Tree, bench: Bench, tests: Sequence[str], trials: Mapping[str, object]) -> Job | None:
        """A batch of the edit search runs only the tests that it is given."""
        return self.check.batch(tree, bench, tests, trials) if isinstance(self.check, Pytest) else None

    def _hidden(self, tree: Tree, excluded: Tree) -> set[str]:
        """Only where runners discover tests by name: in a compiled language, a missing file breaks the build."""
        tests = {path for path, language in files_with_tests(tree).items() if language in (PYTHON, JAVASCRIPT)}
        kept = [path for path in named_like_tests(tree) if path not in excluded]
        hidden = {path for path in excluded if path in tests}
        for path in (path for path in excluded if posixpath.basename(path) == "conftest.py"):
            if not any(test.startswith(path.removesuffix("conftest.py")) for test in kept):
                hidden.add(path)
        commands = f"{self.command or ''} {tree.text('package.json')}"
        hidden -= {path for path in hidden if path in commands}
        stems = {posixpath.splitext(posixpath.basename(path))[0].encode() for path in hidden}
        importers = (path for path in kept if any(stem in tree[path].data for stem in stems))
        return hidden.difference(*(self.toolchain.imports(tree, path) for path in importers))
