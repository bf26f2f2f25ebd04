"""JavaScript and TypeScript support, with Jest, Vitest, Mocha, AVA, tap, tape or `node --test` as the test runner.

The `JavaScript` class below is the index of this package: it names the module behind each `Language` method. `drivers/`
holds the scripts that run inside the sandbox.
"""

import re
from collections.abc import Sequence

from selfcorrect.config.schema import Settings
from selfcorrect.core.tree import Tree
from selfcorrect.execution.check import Check
from selfcorrect.languages.base import EvidenceLookup, Language
from selfcorrect.languages.javascript import (
    assertions,
    components,
    failures,
    frozen,
    model_code,
    model_tests,
    modules,
    outline,
    smoke_checks,
    tampering,
    test_discovery,
    test_script,
)
from selfcorrect.languages.javascript.dependencies.environment import resolve_node_environment
from selfcorrect.languages.javascript.examples import build_examples_check
from selfcorrect.languages.javascript.probes import PROBES
from selfcorrect.languages.javascript.test_runner import JavaScriptSuiteCheck
from selfcorrect.parsers.prompt import find_file_names

_FRAMEWORKS = {
    "jest": "Jest", "vitest": "Vitest", "node": "node:test and node:assert", "mocha": "Mocha and node:assert",
    "ava": "AVA", "tap": "node-tap", "tape": "tape", None: None,
}  # fmt: skip
_LANGUAGE_MENTION = re.compile(r"\b(?:(?i:javascript|typescript|node\.?js)|Jest|Vitest)\b")
_PYTHON_MENTION = re.compile(r"\b(?:Python|Flask|Django|FastAPI)\b")


class JavaScript(Language):
    """The `Language` for JavaScript projects. It also reads TypeScript files."""

    name = "JavaScript"
    suffixes = test_discovery.SUFFIXES
    fence_tags: tuple[str, ...] = ("javascript", "typescript", "jsx", "tsx", "cjs", "node")
    default_file = "main.js"
    manifests = ("package.json",)
    runs_nested_tests = True
    has_outline = True
    probes = PROBES

    component_roots = staticmethod(components.component_roots)
    is_source = staticmethod(test_discovery.is_source)
    outline = staticmethod(outline.parse_outline)
    imported_files = staticmethod(modules.imported_files)
    import_name = staticmethod(modules.import_name)
    find_missing_files = staticmethod(modules.find_missing_files)
    find_test_files = staticmethod(test_discovery.find_test_files)
    find_defined_tests = staticmethod(test_discovery.find_defined_tests)
    frozen_files = staticmethod(frozen.frozen_files)
    find_tampering = staticmethod(tampering.find_tampering)
    resolve_environment = staticmethod(resolve_node_environment)
    examples_check = staticmethod(build_examples_check)
    run_command = staticmethod(smoke_checks.run_command)
    parse_failure = staticmethod(failures.parse_failure)
    refine_finding = staticmethod(modules.refine_finding)
    find_missing_target = staticmethod(modules.find_missing_target)
    clean_model_code = staticmethod(model_code.clean_model_code)
    find_failed_assertion = staticmethod(assertions.find_failed_assertion)
    clean_model_tests = staticmethod(model_tests.clean_model_tests)

    def detection_score(self, tree: Tree, goal: str) -> tuple[int, ...]:
        """Return how strongly the project and the goal point to this language.

        JavaScript and TypeScript read the same files, so the one that does not suit the project scores zero.
        """
        files_in_goal, tests, sources, _ = super().detection_score(tree, goal)
        if _prefers_typescript(tree, goal) != isinstance(self, TypeScript):
            return 0, 0, 0, False
        if _PYTHON_MENTION.search(goal):  # a Python web project may name the scripts of its pages
            return 0, tests, sources, False
        return files_in_goal, tests, sources, bool(_LANGUAGE_MENTION.search(goal))

    def test_framework(self, tree: Tree) -> str | None:
        return _FRAMEWORKS[test_script.detect_test_runner(tree)]

    def suite_check(self, origin: EvidenceLookup) -> Check:
        return JavaScriptSuiteCheck(origin)

    def compile_check(self, base: Tree) -> Check:
        return smoke_checks.JavaScriptCompileCheck(base)

    def smoke_check(self, base: Tree, subjects: Sequence[str], settings: Settings) -> Check:
        return smoke_checks.JavaScriptSmokeCheck(base, tuple(subjects), settings.stdin)

    def new_test_path(self, tree: Tree, subjects: Sequence[str]) -> str | None:
        if not test_script.detect_test_runner(tree):
            return None
        return model_tests.new_test_path(tree, subjects, self.default_file)


class TypeScript(JavaScript):
    """The `Language` for projects that are mostly TypeScript. Only its names differ from `JavaScript`."""

    name = "TypeScript"
    fence_tags = ("typescript", "javascript", "jsx", "tsx", "cjs", "node")
    default_file = "main.ts"


def _prefers_typescript(tree: Tree, goal: str) -> bool:
    """Return whether at least half of the files that the goal names, or else of the project's, are TypeScript."""
    files = [path for path in find_file_names(goal) if test_discovery.is_source(path)]
    if not files:
        files = [path for path in tree if test_discovery.is_source(path)]
    if not files:
        return "typescript" in goal.lower()
    return 2 * sum(map(test_discovery.is_typescript, files)) >= len(files)
